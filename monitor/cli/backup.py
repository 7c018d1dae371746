"""`monitor backup`."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.output import progress, say


def backup(folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A folder that does not exist yet.")]) -> None:
    """Copy everything that is kept, while monitors run."""
    from monitor.api.backup import back_up

    with progress() as show:
        show(str(folder), "copying")
        back_up(folder)
    say(f"Backed up to {folder}. To restore it, make that folder, or a copy of it, MONITOR_HOME.")

"""`monitor forget`."""

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from monitor.cli.output import JsonFlag, Name, print_json, printable, progress, say


def forget(
    name: Name,
    request_ids: Annotated[list[str] | None, typer.Argument(metavar="[REQUEST_ID]...", show_default=False)] = None,
    session: Annotated[list[str] | None, typer.Option(help="A conversation's session_id; may be repeated.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the requests.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="On a terminal, do not ask first.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Remove requests or conversations for good, and never store them again."""
    from monitor.api import forget as api

    chosen = name, request_ids or (), session or ()
    if sys.stdin.isatty() and not (yes or dry_run):
        typer.confirm(printable(f"{api.forget(*chosen, dry_run=True)}. Forget for good?"), abort=True, err=True)
    with progress() as show:
        show(name, "forgetting")
        report = api.forget(*chosen, dry_run=dry_run)
    if as_json:
        print_json(asdict(report))
    else:
        say(f"{'Would forget' if dry_run else 'Forgot'} in {report}.")

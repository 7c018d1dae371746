"""Commands on what is stored: `monitor sql`, `monitor backup` and `monitor forget`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.output import JsonFlag, Name, print_json, print_table, say
from monitor.common.terminal import printable, progress

MOST_ROWS_SHOWN = 1000


def sql(
    statement: Annotated[str, typer.Argument(metavar="SQL", help="DuckDB SQL, or - to read it from standard input.")],
    as_json: JsonFlag = False,
) -> None:
    """Query evaluated_traces, pass_rates and the other tables."""
    from monitor.registry.discovery import open_registry
    from monitor.warehouse.views.catalog import executed

    with executed(open_registry(), sys.stdin.read() if statement == "-" else statement) as result:
        names = result.columns
        if as_json:
            keys = [f"{name}_{names[:i].count(name)}" if name in names[:i] else name for i, name in enumerate(names)]
            print_json([dict(zip(keys, row, strict=True)) for row in result.fetchall()])
            return
        rows = result.limit(MOST_ROWS_SHOWN + 1).fetchall()
    print_table(names, rows[:MOST_ROWS_SHOWN])
    if len(rows) > MOST_ROWS_SHOWN:
        say(f"Only the first {MOST_ROWS_SHOWN:,} rows are shown; --json prints all.")


def backup(folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A folder that does not exist yet.")]) -> None:
    """Copy everything that is kept, while monitors run."""
    from monitor.api.backup import back_up

    with progress() as show:
        show(str(folder), "copying")
        back_up(folder)
    say(f"Backed up to {folder}. To restore it, make that folder, or a copy of it, MONITOR_HOME.")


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

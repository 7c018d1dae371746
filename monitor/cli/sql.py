"""`monitor sql`."""

import sys
from typing import Annotated

import typer

from monitor.cli.output import JsonFlag, print_json, print_table, say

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

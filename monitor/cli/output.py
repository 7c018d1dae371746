"""The commands' shared options and output. Logged text is never printed as markup or as control codes."""

import json
import logging
import math
import sys
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from time import gmtime
from typing import Annotated, Any

import typer

from monitor.common.terminal import printable

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The monitor's endpoint name.")]
OptionalName = Annotated[str | None, typer.Argument(metavar="[NAME]", help="One monitor; by default, all.")]

_WIDTH_WHEN_PIPED = 100_000


def comma_separated(options: list[str] | None) -> list[str] | None:
    return [word.strip() for word in ",".join(options).split(",")] if options else None


def say(text: object) -> None:
    print(printable(str(text)), flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(_plain(value), indent=2))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, date | time):
        return value.isoformat()
    return value if value is None or isinstance(value, int | str) else str(value)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(width=None if sys.stdout.isatty() else _WIDTH_WHEN_PIPED)
    cells = [[_cell(value) for value in row] for row in rows]
    if len(headings) * 12 > console.width:  # too many columns to read side by side
        for row in cells:
            print_table(["column", "value"], zip(headings, row, strict=True))
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(Text(printable(heading)), overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    console.print(table)


def _cell(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return "NULL" if value is None else f"{value:.10g}" if isinstance(value, float) else printable(str(value))


def log_to_stderr(level: int) -> None:
    logging.Formatter.converter = gmtime
    logging.basicConfig(
        level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%SZ"
    )
    logging.getLogger("monitor").setLevel(level)
    logging.getLogger("apscheduler.scheduler").setLevel(logging.ERROR)  # it warns of each turn that a long run skips

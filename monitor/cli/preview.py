"""`monitor preview`."""

from dataclasses import asdict
from typing import Annotated

import typer

import monitor as api
from monitor.cli.manage import Settings, parsed_settings
from monitor.cli.output import JsonFlag, print_json, say


def preview(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A path, a folder, a glob in quotes, or a URL.")],
    settings: Settings = None,
    table: Annotated[str | None, typer.Option(help="In a database; short for source.table=NAME.")] = None,
    sample: Annotated[float | None, typer.Option(help="The fraction judged; by default, 0.1.")] = None,
    rows: Annotated[int, typer.Option(min=0, help="How many rows to show.")] = 3,
    as_json: JsonFlag = False,
) -> None:
    """Show how a source would be read, and what it would cost."""
    config = parsed_settings([f"source={source}", *(settings or [])])
    place = config.pop("source")
    if table:
        place = (place if isinstance(place, dict) else {"url": place}) | {"table": table}
    found = api.preview(place, config | ({} if sample is None else {"sample": sample}), rows=rows)
    print_json(asdict(found)) if as_json else say(found)
    if found.problems:
        raise typer.Exit(1)

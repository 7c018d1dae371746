"""`monitor datasets`."""

from dataclasses import asdict, astuple
from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.output import JsonFlag, print_json, print_table, say

app = typer.Typer(help="Keep named sets of questions to evaluate on.", no_args_is_help=True, rich_markup_mode=None)

DatasetName = Annotated[str, typer.Argument(metavar="NAME", help="The dataset's name.")]
MOST_ITEMS_SHOWN = 100


@app.command()
def add(
    name: DatasetName,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="JSON, JSONL, CSV or Parquet.")] = None,
    sql: Annotated[str | None, typer.Option(help="A query over evaluated_traces that selects request_id.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace items whose id is known.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Add a file's items, or the requests that a query selects. The dataset is made if it is new."""
    from monitor.api.datasets import add_to_dataset

    added = add_to_dataset(name, file, sql=sql, overwrite=overwrite)
    print_json(asdict(added)) if as_json else say(added)


@app.command("list")
def list_all(as_json: JsonFlag = False) -> None:
    """List the datasets."""
    from monitor.api.datasets import list_datasets

    datasets = list_datasets()
    if as_json:
        print_json(list(map(asdict, datasets)))
    elif datasets:
        print_table(["name", "items", "with a reference", "changed (UTC)"], map(astuple, datasets))
    else:
        say("There are no datasets; `monitor datasets add` makes one.")


@app.command()
def show(name: DatasetName, as_json: JsonFlag = False) -> None:
    """Print a dataset's items."""
    from monitor.evaluation.rows import rows_of
    from monitor.registry import datasets
    from monitor.registry.database import Registry

    with Registry().read() as db:
        items = datasets.items_of(db, name, limit=None if as_json else MOST_ITEMS_SHOWN + 1)
    if as_json:
        print_json(rows_of(items))
        return
    print_table(["id", "question", "answer"], ((i.id, i.question, i.answer or "") for i in items[:MOST_ITEMS_SHOWN]))
    if len(items) > MOST_ITEMS_SHOWN:
        say(f"Only the first {MOST_ITEMS_SHOWN} items are shown; --json prints all.")


@app.command()
def export(
    name: DatasetName, file: Annotated[Path, typer.Argument(help="Ends in .json, .jsonl, .csv or .parquet.")]
) -> None:
    """Write a dataset to a file."""
    from monitor.api.datasets import export_dataset
    from monitor.evaluation.result import counted

    say(f"Wrote {counted(export_dataset(name, file), 'item')} to {file}.")


@app.command()
def remove(name: DatasetName, ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Items' ids.")]) -> None:
    """Take items out of a dataset."""
    from monitor.evaluation.datasets import remove_items
    from monitor.evaluation.result import counted
    from monitor.registry.database import Registry

    remove_items(Registry(), name, ids)
    say(f"Removed {counted(len(set(ids)), 'item')} from {name}.")


@app.command()
def delete(name: DatasetName) -> None:
    """Delete a dataset. Evaluations on it stay."""
    from monitor.api.datasets import delete_dataset

    delete_dataset(name)
    say(f"Deleted {name}.")

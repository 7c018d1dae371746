"""Named sets of questions to evaluate on."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from monitor.errors import ConfigError
from monitor.evaluation.data import dataset_bytes, frame_of, load_data, write_file
from monitor.evaluation.datasets import Added, add_items, add_query
from monitor.registry import datasets
from monitor.registry.database import Registry
from monitor.registry.datasets import Dataset

if TYPE_CHECKING:
    import polars as pl


def add_to_dataset(name: str, data: Any = None, *, sql: str | None = None, overwrite: bool = False) -> Added:
    """Add a file, a DataFrame or a list of items; or the requests whose `request_id` a query selects.

    The dataset is made if it is new. An item with a known id is filled in, or with `overwrite`, replaced.
    """
    if (data is None) == (sql is None):
        raise ConfigError("Give either a file or other data, or a SQL query.")
    registry = Registry()
    if sql is not None:
        return add_query(registry, name, sql)
    return add_items(registry, name, load_data(registry, data, {}).items, overwrite=overwrite)


def get_dataset(name: str) -> "pl.DataFrame":
    with Registry().read() as db:
        return frame_of(datasets.items_of(db, name))


def export_dataset(name: str, path: str | os.PathLike[str]) -> int:
    """Write a dataset as .json, .jsonl, .csv or .parquet, and return the number of items."""
    with Registry().read() as db:
        items = datasets.items_of(db, name, spans=True)
    file = Path(path).expanduser()
    write_file(file, dataset_bytes(items, file.suffix.lower().removeprefix(".")))
    return len(items)


def list_datasets() -> list[Dataset]:
    with Registry().read() as db:
        return datasets.all_datasets(db)


def delete_dataset(name: str) -> None:
    with Registry().write() as db:
        datasets.delete(db, name)

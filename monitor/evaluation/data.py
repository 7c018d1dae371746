"""What `data` may be: a dataset's name, a run's number, a file, a table or a list."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from monitor.config.evaluation import RUN_NUMBER, names_a_file
from monitor.errors import ConfigError
from monitor.evaluation.files import read_items
from monitor.evaluation.rows import MOST_ITEMS, TOO_MANY_ITEMS, items_from, row_reader
from monitor.registry import datasets, evaluations
from monitor.registry.database import Registry
from monitor.registry.items import Item
from monitor.traces.usage import Prices


class Data(NamedTuple):
    name: str
    items: list[Item]
    path: Path | None = None


def load_data(registry: Registry, data: Any, prices: Prices, *, spans: bool = True) -> Data:
    if isinstance(data, os.PathLike) or (isinstance(data, str) and names_a_file(data)):
        path = Path(data).expanduser()
        found = Data(path.name, read_items(path, prices), path)
    elif isinstance(data, str):
        with registry.read() as db:
            if RUN_NUMBER.fullmatch(data):
                found = Data(data, evaluations.items_of(db, evaluations.get(db, data), spans=spans))
            else:
                found = Data(data, datasets.items_of(db, data, spans=spans))
    else:
        rows = ((f"Item {number}", row) for number, row in enumerate(_rows_in(data), 1))
        found = Data("rows from Python", items_from(rows, row_reader(prices)))
    if not found.items:
        raise ConfigError(f"There are no items in {found.path or found.name}.")
    for item in found.items:
        item.scores = {}
    return found


def _rows_in(data: Any) -> Iterable[Any]:
    if hasattr(data, "columns") and hasattr(data, "shape") and data.shape[0] > MOST_ITEMS:
        raise ConfigError(TOO_MANY_ITEMS)
    if hasattr(data, "to_dicts"):  # polars
        return list(data.to_dicts())
    if hasattr(data, "to_pylist"):  # Arrow
        return list(data.to_pylist())
    if hasattr(data, "iloc") and hasattr(data, "columns"):  # pandas
        return list(data.astype(object).where(data.notna(), None).to_dict("records"))
    if isinstance(data, Iterable) and not isinstance(data, Mapping | bytes):
        return data
    raise ConfigError(f"data must be a dataset's name, a file, a DataFrame or a list of items, not {data!r:.60}.")

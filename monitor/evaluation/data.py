"""Loads the items to evaluate from whatever users give, and writes items as JSON, JSONL, CSV and Parquet files."""

import io
import os
import uuid
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from monitor.config.evaluation import RUN_NUMBER, names_a_file
from monitor.errors import ConfigError, SourceError, StorageError
from monitor.evaluation.rows import (
    MOST_ITEMS,
    TOO_MANY_ITEMS,
    columns_of,
    items_from,
    reference_column,
    row_reader,
    rows_of,
)
from monitor.registry import datasets, evaluations
from monitor.registry.database import Registry
from monitor.registry.items import Item
from monitor.traces.cells.spreadsheet import csv_lines, original_cell
from monitor.traces.cells.values import read_label
from monitor.traces.rows.reader import RowReader
from monitor.traces.usage import Prices

if TYPE_CHECKING:
    import polars as pl

FORMATS = ("json", "jsonl", "csv", "parquet")


class Data(NamedTuple):
    name: str
    items: list[Item]
    path: Path | None = None


def load_data(registry: Registry, data: Any, prices: Prices, *, spans: bool = True) -> Data:
    """`data` is a dataset's name, a run's number, a file, a DataFrame or a list."""
    if isinstance(data, os.PathLike) or (isinstance(data, str) and names_a_file(data)):
        path = Path(data).expanduser()
        found = Data(path.name, _read_items(path, prices), path)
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


def _read_items(path: Path, prices: Prices) -> list[Item]:
    from monitor.sources.base import UnknownColumnsError
    from monitor.sources.files.folders import UNREADABLE

    reader = row_reader(prices)
    try:
        with closing(_rows(path, reader)) as rows:
            return items_from(rows, reader)
    except UnknownColumnsError as error:
        raise ConfigError(f"Cannot read {path}: no column is named question among: {error.columns}.") from None
    except (SourceError, *UNREADABLE) as error:
        raise ConfigError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _rows(path: Path, reader: RowReader) -> Generator[tuple[str, Any], None, None]:
    from monitor.sources.files.cursors import MARK_BYTES
    from monitor.sources.files.folders import opened
    from monitor.sources.formats import extension_of, format_of
    from monitor.sources.formats.records import Position, ReadOptions

    extension = extension_of(path.name)
    with opened(str(path)) as stream:
        kind = format_of(path.name, stream.read(MARK_BYTES), stream)
        stream.seek(0)
        with closing(kind.read(stream, ReadOptions(Position(), reader, settled=True))) as records:
            for number, record in enumerate(records, 1):
                row = record.row
                if extension == "csv" and isinstance(row, dict):
                    row = _from_csv(row)
                yield f"{path}, line {record.line}" if kind.grows else f"{path}, item {number}", row


def _from_csv(row: dict[str, str]) -> dict[str, str]:
    """CSV has no null, so exports write NULL and the like for a missing reference. "None" is more often the answer."""
    cells = {name: original_cell(cell) for name, cell in row.items()}
    for name, cell in cells.items():
        if read_label(cell) is None and cell.strip() not in ("", "None") and name == reference_column(list(cells)):
            cells[name] = ""
    return cells


def frame_of(items: Sequence[Item]) -> "pl.DataFrame":
    import polars as pl
    import pyarrow as pa

    return pl.DataFrame(pa.table(columns_of(items))).cast(dict.fromkeys(("id", "question", "answer"), pl.String))


def dataset_bytes(items: Sequence[Item], file_format: str) -> bytes:
    if file_format not in FORMATS:
        raise ConfigError(f"A dataset is written as .json, .jsonl, .csv or .parquet, not as {file_format!r:.20}.")
    if file_format == "parquet":
        frame_of(items).write_parquet(file := io.BytesIO())
        return file.getvalue()
    if file_format == "csv":
        columns = columns_of(items)
        columns.pop("trace", None)  # too long for a spreadsheet's cell
        return "".join(csv_lines(list(columns), zip(*columns.values(), strict=True))).encode()
    rows = rows_of(items)
    if file_format == "json":
        return json_bytes(rows)
    return b"".join(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in rows)


def json_bytes(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def write_file(path: Path, content: bytes) -> None:
    """Write the file whole or not at all, so that a full disk does not destroy the one that was there."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise StorageError(f"Cannot write {path}: {os.strerror(error.errno or 0)}.") from None

"""What a Delta table's log says: its columns, its files, and which of those are new since a version.

The library can scan only a whole table, so the files are read by us, with the masks and names given here.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from monitor.common import s3
from monitor.errors import SourceError
from monitor.sources.files.folders import DELTA_LOG, opened

Fields = list[dict[str, Any]]  # as the table's schema has them, in JSON

_READABLE_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantType",
}


@dataclass(frozen=True, slots=True)
class DeltaFile:
    name: str  # in the log
    path: str
    size: int
    rows: int
    partition: dict[str, Any]
    least: dict[str, Any]  # by physical column name, where the log has statistics
    greatest: dict[str, Any]
    kept: pa.BooleanArray | None  # by row, if it has a deletion vector; rows past its end are kept


def physical_name(field: dict[str, Any]) -> str:
    return str(field["metadata"].get("delta.columnMapping.physicalName", field["name"]))


class DeltaSnapshot:
    def __init__(self, location: str) -> None:
        self._location = location.rstrip("/") if s3.is_s3(location) else str(Path(location).resolve())
        with _explained():
            self._table = self._open()
            self.id, self.version = str(self._table.metadata().id), self._table.version()
            self.fields: Fields = json.loads(self._table.schema().to_json())["fields"]
            features = {name.removesuffix("-preview") for name in self._table.protocol().reader_features or ()}
        if unknown := features - _READABLE_FEATURES:
            raise SourceError(f"the table needs the Delta feature {min(unknown)}, which cannot be read")
        self.physical_names = {field["name"]: physical_name(field) for field in self.fields}

    def files_since(self, version: int | None) -> list[DeltaFile]:
        """The files that may hold a row which that version did not, newest first; all, if its log is gone."""
        with _explained():
            now, before = _listing(self._table), self._listing_at(version)
            # Fewer deleted rows than before means a restore.
            new = {name for name, add in now.items() if name not in before or _deleted(add) < _deleted(before[name])}
            if version is not None and before.keys() - now.keys():
                new -= self._only_compacted(version, set(before))
            masks = self._masks() if any(_deleted(now[name]) for name in new) else {}
        adds = sorted((now[name] for name in new), key=lambda add: (-add["modification_time"], add["path"]))
        return [self._described(add, masks) for add in adds]

    def _open(self, version: int | None = None) -> DeltaTable:
        return DeltaTable(self._location, version, storage_options=s3.delta_options(self._location))

    def _listing_at(self, version: int | None) -> dict[str, dict[str, Any]]:
        try:
            return {} if version is None or version > self.version else _listing(self._open(version))
        except (DeltaError, FileNotFoundError):
            return {}

    def _only_compacted(self, version: int, read: set[str]) -> set[str]:
        """The files made since that version out of nothing but files that were read."""
        made: set[str] = set()
        for number in range(version + 1, self.version + 1):
            try:
                with opened(f"{self._location}/{DELTA_LOG}/{number:020}.json") as log:
                    actions = [json.loads(line) for line in log if line.strip()]
            except FileNotFoundError:
                return set()
            adds, removes = ([action[kind] for action in actions if kind in action] for kind in ("add", "remove"))
            names = {add["path"] for add in adds}
            if removes and not any(add["dataChange"] for add in adds) and all(r["path"] in read for r in removes):
                read, made = read | names, made | names
            else:
                read, made = read - names, made - names
        return made

    def _masks(self) -> dict[str, pa.BooleanArray]:
        vectors = pa.table(self._table.deletion_vectors())
        paths = (unquote(path).removeprefix("file://") for path in vectors["filepath"].to_pylist())
        return {path: mask.values for path, mask in zip(paths, vectors["selection_vector"], strict=True)}

    def _described(self, add: dict[str, Any], masks: dict[str, pa.BooleanArray]) -> DeltaFile:
        name = unquote(add["path"])
        # A shallow clone names its files in full.
        path = name.removeprefix("file://") if "://" in name else f"{self._location}/{name}"
        kept = masks.get(path)
        if _deleted(add) and kept is None:
            raise SourceError(f"the deletion vector of {name} cannot be found")
        rows = (add["num_records"] or 0) - _deleted(add)
        partition, least, greatest = (add.get(key) or {} for key in ("partition", "min", "max"))
        return DeltaFile(add["path"], path, add["size_bytes"], rows, partition, least, greatest, kept)


def _listing(table: DeltaTable) -> dict[str, dict[str, Any]]:
    adds = pa.table(table.get_add_actions())
    try:
        rows = adds.select([name for name in adds.column_names if name != "null_count"]).to_pylist()
    except (OverflowError, ValueError):  # a time after the year 9999
        rows = adds.select([name for name in adds.column_names if name not in ("null_count", "min", "max")]).to_pylist()
    return {add["path"]: add for add in rows}


def _deleted(add: dict[str, Any]) -> int:
    return int((add.get("deletion_vector") or {}).get("cardinality", 0))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (DeltaError, pa.ArrowException) as error:
        raise SourceError(f"not a readable Delta table ({' '.join(str(error).split())})") from None

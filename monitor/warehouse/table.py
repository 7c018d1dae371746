"""A Delta table partitioned by date, written through conflict-checked commits."""

import json
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from zlib import crc32

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable, Schema
from deltalake.exceptions import CommitFailedError, DeltaError
from deltalake.transaction import AddAction, CommitProperties, RemoveAction, Transaction
from filelock import FileLock
from pyarrow.fs import FileSelector

from monitor.common import s3
from monitor.common.home import sync_to_disk
from monitor.common.s3 import S3Path
from monitor.errors import StorageError

ROWS_PER_GROUP = 2048
READER_GRACE_HOURS = 24  # how long a file outlives its removal, for readers that listed it earlier
_COMMIT_TRIES = 10
_FIRST_DAY = "agent-monitor.first-day"
_WRITER = "agent-monitor"
_REPETITIVE = {b"encoding": b"dictionary"}
UNUSABLE_IN_PATHS = "[]*?^|"

DELTA_LOG_SETTINGS = {"delta.logRetentionDuration": "interval 7 days", "delta.checkpointInterval": "25"}


@dataclass(frozen=True, slots=True)
class DataFile:
    name: str  # relative to the table
    path: str
    day: date
    size: int
    rows: int
    written_in: int  # the latest table version that wrote one of its rows
    first_arrival: int = 0  # of its requests


@dataclass(slots=True)
class Change:
    """New files, each of one day's rows and made only when it is written, in place of some old ones."""

    parts: Iterable[tuple[date, pa.Table]]
    replaces: Sequence[DataFile] = field(default_factory=list)
    moves_rows_only: bool = False
    label: str | None = None  # by which `Table.version_labelled` finds the commit


class Table:
    """A snapshot of a table's version and files, which only `reload` and this handle's own writes move on.

    The days before `first_day` have expired. Their files are `stored_files` until a commit removes them, but are not
    among the `files` that readers see.
    """

    def __init__(self, folder: Path | S3Path, schema: pa.Schema) -> None:
        self.folder, self.schema = folder, schema
        self._uri, self._options = str(folder), s3.delta_options(folder)
        self._versions = [name for name in ("written_in", "arrival") if name in schema.names]
        self.version = 0
        self.first_day = date.min
        self.files: list[DataFile] = []
        self.stored_files: list[DataFile] = []
        self._delta: DeltaTable | None = None
        self.reload()

    def reload(self) -> None:
        with self._explained():
            if self._delta is not None:
                self._delta.update_incremental()
            elif self._exists():
                self._delta = DeltaTable(self._uri, storage_options=self._options)
            if self._delta is not None and self._delta.version() != self.version:
                first_day = self._delta.metadata().configuration.get(_FIRST_DAY)
                self.first_day = date.fromisoformat(first_day) if first_day else date.min
                self.version, self.stored_files = self._delta.version(), self._list(self._delta)
                self.files = [file for file in self.stored_files if file.day >= self.first_day]

    @property
    def expired_files(self) -> list[DataFile]:
        return [file for file in self.stored_files if file.day < self.first_day]

    def written_after(self, version: int, since: date = date.min) -> list[DataFile]:
        """The files, from the day `since` on, that hold a row which was written after this version."""
        return [file for file in self.files if file.written_in > version and file.day >= since]

    def start_at(self, first_day: date, fence: Callable[[], None]) -> None:
        """Hide the earlier days from readers, and show the later ones."""
        if first_day != self.first_day:
            with self._explained():
                delta = self._delta or self._create()
                fence()
                delta.alter.set_table_properties({_FIRST_DAY: str(first_day)}, raise_if_not_exists=False)
            self.reload()

    def version_labelled(self, label: str) -> int | None:
        """The version of the latest commit whose change had this label."""
        with self._explained():
            return self._delta.transaction_version(label) if self._delta else None

    def commit(self, plan: Callable[[], Change], fence: Callable[[], None]) -> None:
        """Commit what `plan` derives from the snapshot, as version + 1. If someone else commits first, plan again.

        `fence` runs just before the commit, and raises if this writer may no longer write.
        """
        self._add_missing_columns(fence)
        for _ in range(_COMMIT_TRIES):
            if self._try(plan(), fence):
                return
        raise StorageError(f"{self.folder} kept changing under this run; is another program writing to it?")

    def read(self, file: DataFile, columns: Sequence[str] | None = None) -> pa.Table:
        with self._explained():
            return self._completed(open_parquet(file.path).read(columns), columns)

    def unpacked_size(self, file: DataFile) -> int:
        with self._explained():
            return unpacked_size(open_parquet(file.path))

    def vacuum(self) -> None:
        """Delete the files that commits removed, and those that a killed run never committed."""
        if self._delta is not None:
            with self._explained():
                self._delta.vacuum(READER_GRACE_HOURS, dry_run=False, enforce_retention_duration=False, full=True)
                for day in self.folder.glob("date=*") if isinstance(self.folder, Path) else ():
                    if not any(day.iterdir()):
                        day.rmdir()
            self.reload()

    def delete_retired_files(self, before: date) -> None:
        """Delete earlier days' removed files now: the vacuum goes by the clock at their removal, right or wrong."""
        with self._explained():
            for path in self._retired(before):
                path.unlink()

    def rewrite_retired_files(self, columns: Sequence[str], keep: Callable[[pa.Table], pa.Table]) -> None:
        """Leave only what `keep` chooses, by these columns, in the files that await the vacuum.

        They are replaced and not deleted, because readers may have listed them.
        """
        with self._explained():
            for path in self._retired():
                try:
                    file = open_parquet(path)
                except pa.ArrowInvalid:  # its writer was killed
                    path.unlink()
                    continue
                if keep(file.read(columns)).num_rows < file.metadata.num_rows:
                    _replace_file(path, parquet_content(keep(file.read()), self.schema))

    def _retired(self, before: date = date.max) -> list[Path | S3Path]:
        filesystem, root = s3.locate(self.folder)
        listed = filesystem.get_file_info(FileSelector(root, recursive=True, allow_not_found=True))
        names = {found.path.removeprefix(f"{root}/") for found in listed if found.is_file}
        names -= {file.name for file in self.stored_files}
        return [self.folder / name for name in names if "date=" < name < f"date={before}"]

    def _add_missing_columns(self, fence: Callable[[], None]) -> None:
        if self._delta is not None:
            with self._explained():
                held = {column.name for column in self._delta.schema().fields}
                if missing := [column for column in self.schema if column.name not in held]:
                    fence()
                    self._delta.alter.add_columns(Schema.from_arrow(pa.schema(missing)).fields)
                    self.reload()

    def _completed(self, rows: pa.Table, columns: Sequence[str] | None) -> pa.Table:
        """The rows in the schema's order and types, with NULL in the columns added after their file was written."""
        schema = pa.schema(map(self.schema.field, columns)) if columns else self.schema
        held = set(rows.column_names)
        arrays = [rows[c.name] if c.name in held else pa.nulls(rows.num_rows, c.type) for c in schema]
        return pa.Table.from_arrays(arrays, schema=schema)

    def _exists(self) -> bool:
        if isinstance(self.folder, Path):  # asking deltalake would create the folder
            return any((self.folder / "_delta_log").glob("*.json"))
        return DeltaTable.is_deltatable(self._uri, self._options)

    def _try(self, change: Change, fence: Callable[[], None]) -> bool:
        changes_data = not change.moves_rows_only
        with self._explained():
            added = [self._write(day, rows, changes_data) for day, rows in change.parts]
            removed = [remove_action(file.name, file.day, file.size, changes_data) for file in change.replaces]
            if not added and not removed:
                return True
            delta = self._delta or self._create()
            try:
                fence()
                # Two commits that name one application id conflict, so a stale snapshot cannot be committed from.
                names = filter(None, (_WRITER, change.label))
                guard = CommitProperties(app_transactions=[Transaction(name, self.version + 1) for name in names])
                delta.create_write_transaction(
                    [*added, *removed], "append", delta.schema(), ["date"], commit_properties=guard
                )
            except CommitFailedError:
                self.reload()
                # The error can also come from the log's upkeep, after the commit itself went through.
                if added and any(file.name == added[0].path for file in self.stored_files):
                    return True
                for action in added:
                    (self.folder / action.path).unlink()
                return False
        self.reload()
        return True

    def _create(self) -> DeltaTable:
        # On S3 the lease keeps two writers apart, and the second of two first commits fails.
        with creation_lock(self.folder):
            if not self._exists():
                settings = {
                    # Statistics on text would copy customers' words into the log, where no delete reaches them.
                    "delta.dataSkippingStatsColumns": ",".join(self._versions),
                    "delta.deletedFileRetentionDuration": f"interval {READER_GRACE_HOURS} hours",
                    **DELTA_LOG_SETTINGS,
                }
                schema = self.schema.append(pa.field("date", pa.date32()))
                DeltaTable.create(
                    self._uri, schema, partition_by=["date"], configuration=settings, storage_options=self._options
                )
        # Version 0 is what the plan saw, even if a racing writer is already past it.
        self._delta = DeltaTable(self._uri, version=0, storage_options=self._options)
        return self._delta

    def _write(self, day: date, rows: pa.Table, changes_data: bool) -> AddAction:
        name, content = f"{uuid.uuid4().hex}{name_ending(rows.schema)}", parquet_content(rows, self.schema)
        return add_file(self.folder, day, name, content, rows.select(self._versions), changes_data)

    def _list(self, delta: DeltaTable) -> list[DataFile]:
        actions = pa.table(delta.get_add_actions(flatten=True))
        if not actions.num_rows:
            return []
        columns = ("path", "partition.date", "size_bytes", "num_records", "max.written_in", "min.arrival")
        rows = zip(*(actions[name].to_pylist() for name in columns if name in actions.column_names), strict=True)
        return [DataFile(name, f"{self._uri}/{name}", *rest) for name, *rest in rows]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        if odd := set(str(self.folder)) & set(UNUSABLE_IN_PATHS):
            raise StorageError(f"Delta tables cannot live under a path with {min(odd)!r} in it; move MONITOR_HOME.")
        try:
            yield
        except (DeltaError, OSError, pa.ArrowException) as error:
            raise StorageError(f"Cannot use the table in {self.folder}: {error}") from error


def name_ending(schema: pa.Schema) -> str:
    """The end of a file's name: a checksum of its columns, so that a scan knows them without opening the file."""
    return f"-{crc32(' '.join(schema.names).encode()):08x}.parquet"


def creation_lock(folder: Path | S3Path) -> AbstractContextManager[object]:
    return FileLock(folder / "_create.lock") if isinstance(folder, Path) else nullcontext()


def add_file(
    folder: Path | S3Path, day: date, name: str, content: pa.Buffer, indexed: pa.Table, changes_data: bool = True
) -> AddAction:
    """Save a file in a day's partition. The action that commits it has statistics on the columns of `indexed`."""
    path = f"date={day}/{name}"
    _save_file(folder / path, content)
    stats = {
        "numRecords": indexed.num_rows,
        "minValues": {column: pc.min(indexed[column]).as_py() for column in indexed.column_names},
        "maxValues": {column: pc.max(indexed[column]).as_py() for column in indexed.column_names},
        "nullCount": dict.fromkeys(indexed.column_names, 0),
    }
    return AddAction(path, content.size, {"date": str(day)}, int(time.time() * 1000), changes_data, json.dumps(stats))


def remove_action(name: str, day: date, size: int, changes_data: bool = True) -> RemoveAction:
    return RemoveAction(name, changes_data, int(time.time() * 1000), size, {"date": str(day)})


def open_parquet(path: str | Path | S3Path) -> pq.ParquetFile:
    filesystem, name = s3.locate(path)
    return pq.ParquetFile(name, filesystem=filesystem)


def unpacked_size(parquet: pq.ParquetFile) -> int:
    footer = parquet.metadata
    return sum(footer.row_group(number).total_byte_size for number in range(footer.num_row_groups))


def _save_file(path: Path | S3Path, content: pa.Buffer) -> None:
    if isinstance(path, Path) and not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        sync_to_disk(path.parent)
    path.write_bytes(content)
    if isinstance(path, Path):
        sync_to_disk(path)


def _replace_file(path: Path | S3Path, content: pa.Buffer) -> None:
    if isinstance(path, S3Path):
        path.write_bytes(content)
        return
    unfinished = path.with_name(f"{uuid.uuid4().hex}.tmp")
    _save_file(unfinished, content)
    unfinished.replace(path)
    sync_to_disk(path)


def parquet_content(rows: pa.Table, schema: pa.Schema, rows_per_group: int = ROWS_PER_GROUP) -> pa.Buffer:
    content = pa.BufferOutputStream()
    pq.write_table(
        rows,
        content,
        compression="zstd",
        compression_level=1,
        row_group_size=rows_per_group,
        use_dictionary=[column.name for column in schema if column.metadata == _REPETITIVE],
        write_statistics=[column.name for column in schema if pa.types.is_primitive(column.type)],
        store_schema=False,
    )
    return content.getvalue()


def repetitive(name: str) -> pa.Field:
    """A text column with few distinct values."""
    return pa.field(name, pa.string(), metadata=_REPETITIVE)


def by_day(files: Iterable[DataFile]) -> dict[date, list[DataFile]]:
    days: dict[date, list[DataFile]] = {}
    for file in files:
        days.setdefault(file.day, []).append(file)
    return days

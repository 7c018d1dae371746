"""A published Delta table: partitioned by date, and with no feature that an older reader lacks."""

import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime
from hashlib import sha256
from pathlib import Path
from random import uniform
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs as pafs
import pyarrow.parquet as pq
from deltalake import DeltaTable, Schema
from deltalake.exceptions import CommitFailedError, DeltaError
from deltalake.transaction import AddAction, CommitProperties, RemoveAction, Transaction

from monitor.common import s3
from monitor.publishing.target import Target, Unusable
from monitor.registry.leases import Lease
from monitor.warehouse import table as delta_files
from monitor.warehouse.schema import TIME
from monitor.warehouse.table import DELTA_LOG_SETTINGS, READER_GRACE_HOURS, UNUSABLE_IN_PATHS

_MARK = "agent-monitor.published"
_OURS = "-agent-monitor-"
_SETTINGS = {
    _MARK: "true",
    # Statistics on text would copy customers' words into the log, where no delete reaches them.
    "delta.dataSkippingStatsColumns": "endpoint_name",
    **DELTA_LOG_SETTINGS,
}
_KEYS = pa.schema([("endpoint_name", pa.string()), ("request_id", pa.string()), ("timestamp", TIME)])
_SMALL_FILE_BYTES = 4 * 2**20  # unpacked
_FILES_WORTH_MERGING = 12
_ROWS_PER_GROUP = 8192
_TRIES = 8


@contextmanager
def open_delta(location: str, lease: Lease, endpoint_name: str) -> Iterator[Target]:
    if odd := set(location) & set(UNUSABLE_IN_PATHS):
        raise Unusable(f"A Delta table cannot live under a path with {min(odd)!r} in it.")
    folder = s3.S3Path(location) if s3.is_s3(location) else Path(location).absolute()
    try:
        yield PublishedDelta(folder, endpoint_name, lease.renew)
    except (DeltaError, OSError, pa.ArrowException) as error:
        raise Unusable(f"{' '.join(str(error).split()).rstrip('.')}.") from None


@dataclass(frozen=True, slots=True)
class _File:
    name: str
    day: date
    size: int
    rows: int
    own: bool  # False where another program has merged it with other monitors' rows


@dataclass(frozen=True, slots=True)
class _Rewrite:
    old: Sequence[_File]
    new: Iterable[tuple[date, pa.Table]]  # made only when written


class PublishedDelta:
    def __init__(self, folder: Path | s3.S3Path, endpoint_name: str, fence: Callable[[], None]) -> None:
        self._folder, self._endpoint_name, self._fence = folder, endpoint_name, fence
        self._uri, self._options = str(folder), s3.delta_options(folder)
        self._filesystem, self._root = s3.locate(folder)
        self._tag = sha256(endpoint_name.encode()).hexdigest()[:16]
        self._own = pc.field("endpoint_name") == endpoint_name
        self._opened: DeltaTable | None = None

    def exists(self) -> bool:
        if self._opened is None:
            self._opened = self._open()
        return self._opened is not None

    def prepare(self, schema: pa.Schema) -> None:
        for _ in self._attempts():
            try:
                if not self.exists():
                    self._create(schema)
                held = {field.name.lower() for field in self._table.schema().fields}
                if lacking := [field for field in schema if field.name.lower() not in held]:
                    self._table.alter.add_columns(Schema.from_arrow(pa.schema(lacking)).fields)
                return
            except CommitFailedError:
                continue

    def rows_by_day(self, since: date) -> Mapping[date, int]:
        counts: Counter[date] = Counter()
        for file in self._files():
            if file.day >= since:
                counts[file.day] += file.rows if file.own else self._count(file, self._own)
        return counts

    def write(self, day: date, rows: pa.Table) -> None:
        def plan() -> _Rewrite:
            self.prepare(rows.schema)
            outdated, small = [], []
            replaced = self._own & pc.field("request_id").isin(rows["request_id"])
            for file in (file for file in self._files() if file.day == day):
                with self._parquet(file) as parquet:
                    if file.own and delta_files.unpacked_size(parquet) < _SMALL_FILE_BYTES:
                        small.append(file)
                    if _matches(parquet, replaced):
                        outdated.append(file)
            small = small[: 2 * _FILES_WORTH_MERGING]
            merged = small if len(small) >= _FILES_WORTH_MERGING else [file for file in small if file in outdated]

            def parts() -> Iterator[tuple[date, pa.Table]]:
                yield day, pa.concat_tables([*(self._without(file, replaced) for file in merged), self._fitted(rows)])
                yield from ((day, self._without(file, replaced)) for file in outdated if file not in merged)

            return _Rewrite(list({*outdated, *merged}), parts())

        self._commit(plan)

    def erase(self, request_ids: Sequence[str]) -> None:
        self._remove(pc.field("request_id").isin(pa.array(request_ids, pa.string())), date.min, date.max)
        self._vacuum(grace_hours=0)

    def remove_before(self, moment: datetime) -> None:
        day = moment.astimezone(UTC).date()
        self._remove(pc.field("timestamp") < moment.astimezone(UTC), day, day)

    def tidy(self) -> None:
        self._vacuum(READER_GRACE_HOURS)

    @property
    def _table(self) -> DeltaTable:
        assert self._opened is not None
        return self._opened

    def _open(self) -> DeltaTable | None:
        inside = [entry.base_name for entry in self._listing()]
        if "_delta_log" in inside and DeltaTable.is_deltatable(self._uri, self._options):
            table = DeltaTable(self._uri, storage_options=self._options)
            if _MARK not in table.metadata().configuration:
                raise Unusable("The Delta table there holds something else, so it was left alone.")
            protocol = table.protocol()
            if protocol.min_reader_version > 1 or table.metadata().partition_columns != ["date"]:
                raise Unusable(
                    "The table was given other partitions, or a feature such as deletion vectors or column mapping. "
                    "Delete its folder, and the next run fills it again."
                )
            return table
        if any(not name.startswith(("_", ".")) for name in inside):
            raise Unusable("The folder holds other files, so it was left alone. Name a new or an empty one.")
        return None

    def _create(self, schema: pa.Schema) -> None:
        # On S3, the second of two first commits fails. Were it tried again, it would replace the first's columns.
        with delta_files.creation_lock(self._folder):
            try:
                if not self.exists():
                    self._opened = DeltaTable.create(
                        self._uri,
                        schema,
                        partition_by=["date"],
                        configuration=_SETTINGS,
                        storage_options=self._options,
                        commit_properties=CommitProperties(max_commit_retries=0),
                        raise_if_key_not_exists=False,
                    )
            except DeltaError:
                if not self.exists():
                    raise

    def _files(self) -> list[_File]:
        """The files that may hold rows of this monitor."""
        files = []
        for action in pa.table(self._table.get_add_actions(flatten=True)).to_pylist():
            lowest, highest = action.get("min.endpoint_name"), action.get("max.endpoint_name")
            name = unquote(action["path"])
            # Other writers may cut their statistics short, so only ours can rule a file out.
            if _OURS in name and lowest is not None and lowest == highest != self._endpoint_name:
                continue
            own = lowest == highest == self._endpoint_name
            files.append(_File(name, action["partition.date"], action["size_bytes"], action["num_records"], own))
        return files

    def _parquet(self, file: _File) -> pq.ParquetFile:
        return pq.ParquetFile(f"{self._root}/{file.name}", filesystem=self._filesystem)

    def _count(self, file: _File, condition: pc.Expression) -> int:
        with self._parquet(file) as parquet:
            return _matches(parquet, condition)

    def _without(self, file: _File, unwanted: pc.Expression) -> pa.Table:
        with self._parquet(file) as parquet:
            return self._fitted(parquet.read()).filter(~unwanted)

    def _fitted(self, rows: pa.Table) -> pa.Table:
        """The rows with the table's columns, in its spelling. The date is left out, being in the file's path."""
        held = dict(zip(map(str.lower, rows.column_names), rows.columns, strict=True))
        fields = [field for field in pa.schema(self._table.schema().to_arrow()) if field.name != "date"]
        columns = [held.get(field.name.lower(), pa.nulls(rows.num_rows, field.type)) for field in fields]
        return pa.Table.from_arrays(columns, schema=pa.schema(fields))

    def _remove(self, condition: pc.Expression, first_day: date, last_day: date) -> None:
        """Remove the rows up to `last_day` that meet the condition, as all before `first_day` are known to."""
        unwanted = self._own & condition

        def plan() -> _Rewrite:
            files = [file for file in self._files() if file.day <= last_day]
            whole = {file for file in files if file.own and file.day < first_day}
            partly = [file for file in files if file not in whole and self._count(file, unwanted)]
            return _Rewrite([*whole, *partly], ((file.day, self._without(file, unwanted)) for file in partly))

        self._commit(plan)

    def _commit(self, plan: Callable[[], _Rewrite]) -> None:
        for _ in self._attempts():
            rewrite, now_ms = plan(), int(time.time() * 1000)
            actions: list[AddAction | RemoveAction] = [
                *(self._add(day, rows) for day, rows in rewrite.new if rows.num_rows),
                *(delta_files.remove_action(file.name, file.day, file.size) for file in rewrite.old),
            ]
            if not actions:
                return
            self._fence()
            # Two commits that name one application id conflict; those of different monitors do not.
            guard = CommitProperties(app_transactions=[Transaction(f"agent-monitor-{self._tag}", now_ms)])
            try:
                self._table.create_write_transaction(
                    actions, "append", self._table.schema(), ["date"], commit_properties=guard
                )
            except CommitFailedError:
                continue
            self._table.update_incremental()
            return

    def _attempts(self) -> Iterator[None]:
        for number in range(_TRIES):
            yield
            time.sleep(uniform(0, 0.05 * 2**number))
            if self._opened:
                self._opened.update_incremental()
        raise Unusable("The table kept changing under this run; is another program writing to it?")

    def _add(self, day: date, rows: pa.Table) -> AddAction:
        name = f"{self._tag}{_OURS}{uuid.uuid4().hex}.parquet"
        content = delta_files.parquet_content(rows, rows.schema, _ROWS_PER_GROUP)
        return delta_files.add_file(self._folder, day, name, content, rows.select(["endpoint_name"]))

    def _vacuum(self, grace_hours: int) -> None:
        """Delete unused files. A full vacuum would also take strangers', and other monitors' uncommitted ones."""
        self._table.vacuum(grace_hours, dry_run=False, enforce_retention_duration=False)
        self._table.update_incremental()
        removed_lately = self._table.vacuum(0, dry_run=True, enforce_retention_duration=False)
        live = pa.table(self._table.get_add_actions(flatten=True))["path"].to_pylist()
        kept = {name.rpartition("/")[2] for name in (*live, *(removed_lately if grace_hours else ()))}
        for entry in self._listing(recursive=True):
            in_a_partition = entry.path.rpartition("/date=")[0] == self._root
            if in_a_partition and entry.base_name.startswith(self._tag) and entry.base_name not in kept:
                self._filesystem.delete_file(entry.path)

    def _listing(self, *, recursive: bool = False) -> list[pafs.FileInfo]:
        return list(self._filesystem.get_file_info(pafs.FileSelector(self._root, True, recursive)))


def _matches(parquet: pq.ParquetFile, condition: pc.Expression) -> int:
    return int(parquet.read(_KEYS.names).cast(_KEYS).filter(condition).num_rows)

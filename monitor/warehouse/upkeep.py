"""Merging the small files that frequent commits leave, and dropping the days that have expired."""

from collections.abc import Callable, Iterator
from datetime import date, timedelta

import pyarrow as pa

from monitor.common import clock
from monitor.warehouse.engine import scan
from monitor.warehouse.rows import REQUESTS
from monitor.warehouse.store import Store
from monitor.warehouse.table import Change, DataFile, Table, by_day

SMALL_FILE_BYTES = 8 * 2**20
FILES_WORTH_MERGING = 12  # on a day that is still being written; on an older one, two
MERGED_MEMORY_BYTES = 96 * 2**20


def compact(table: Table, fence: Callable[[], None]) -> None:
    def plan() -> tuple[Change, None]:
        groups = list(_groups(table))
        parts = ((group[0].day, _merge(table, group)) for group in groups)
        return Change(parts, [file for group in groups for file in group], moves_rows_only=True), None

    table.commit(plan, fence)


def drop_days_before(table: Table, first_day: date, fence: Callable[[], None]) -> int:
    """The number of files that were dropped."""

    def plan() -> tuple[Change, int]:
        expired = [file for file in table.stored_files if file.day < first_day]
        return Change([], expired), len(expired)

    return table.commit(plan, fence)


def first_arrival(store: Store) -> int:
    return min((file.first_arrival for file in store.requests.stored_files), default=store.requests.version + 1)


def missing(store: Store, id_hashes: set[int]) -> set[int]:
    """Those of no stored request."""
    if not id_hashes:
        return set()
    files = store.ids.files_to_search(list(id_hashes))
    sql = f"SELECT id_hash FROM {scan(files, REQUESTS)} WHERE id_hash IN (FROM wanted)"
    return id_hashes - set(store.select(sql, wanted={"id_hash": list(id_hashes)})["id_hash"].to_pylist())


def expired_among(store: Store, request_ids: list[str]) -> set[str]:
    sql = f"SELECT request_id FROM {scan(store.requests.expired_files, REQUESTS)} WHERE request_id IN (FROM wanted)"
    return set(store.select(sql, wanted={"id": pa.array(request_ids, pa.string())})["request_id"].to_pylist())


def _groups(table: Table) -> Iterator[list[DataFile]]:
    for day, files in by_day(file for file in table.files if file.size < SMALL_FILE_BYTES).items():
        if len(files) < _worth_merging(day):
            continue
        group: list[DataFile] = []
        memory = 0
        for file in sorted(files, key=lambda file: file.size):
            memory += table.unpacked_size(file)
            if memory > MERGED_MEMORY_BYTES:
                break
            group.append(file)
        if len(group) >= _worth_merging(day):
            yield group


def _worth_merging(day: date) -> int:
    return FILES_WORTH_MERGING if day >= (clock.now() - timedelta(days=1)).date() else 2


def _merge(table: Table, files: list[DataFile]) -> pa.Table:
    rows = pa.concat_tables([table.read(file) for file in files])
    return rows.sort_by("id_hash" if "id_hash" in rows.column_names else "timestamp")

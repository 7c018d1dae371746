"""Rewriting a monitor's tables: merging small files, dropping expired days and erasing forgotten requests."""

from collections.abc import Callable, Collection, Iterator
from datetime import date, timedelta
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from monitor.common import clock
from monitor.warehouse.duckdb import scan
from monitor.warehouse.schema import REQUESTS
from monitor.warehouse.store import Store
from monitor.warehouse.table import Change, DataFile, Table, by_day

SMALL_FILE_BYTES = 8 * 2**20
FILES_WORTH_MERGING = 12  # on a day that is still being written; on an older one, two
MERGED_MEMORY_BYTES = 96 * 2**20


def compact(table: Table, fence: Callable[[], None]) -> None:
    """Merge each day's small files into one."""

    def plan() -> Change:
        groups = list(_files_to_merge(table))
        parts = ((group[0].day, _merge(table, group)) for group in groups)
        return Change(parts, [file for group in groups for file in group], moves_rows_only=True)

    table.commit(plan, fence)


def _files_to_merge(table: Table) -> Iterator[list[DataFile]]:
    yesterday = (clock.now() - timedelta(days=1)).date()
    for day, files in by_day(file for file in table.files if file.size < SMALL_FILE_BYTES).items():
        fewest = FILES_WORTH_MERGING if day >= yesterday else 2
        if len(files) < fewest:
            continue
        group: list[DataFile] = []
        memory = 0
        for file in sorted(files, key=lambda file: file.size):
            memory += table.unpacked_size(file)
            if memory > MERGED_MEMORY_BYTES:
                break
            group.append(file)
        if len(group) >= fewest:
            yield group


def _merge(table: Table, files: list[DataFile]) -> pa.Table:
    rows = pa.concat_tables([table.read(file) for file in files])
    return rows.sort_by("id_hash" if "id_hash" in rows.column_names else "timestamp")


def drop_days_before(table: Table, first_day: date, fence: Callable[[], None]) -> None:
    table.commit(lambda: Change([], [file for file in table.stored_files if file.day < first_day]), fence)


def first_arrival(store: Store) -> int:
    return min((file.first_arrival for file in store.requests.stored_files), default=store.requests.version + 1)


def missing(store: Store, id_hashes: set[int]) -> set[int]:
    """Those of these id hashes that belong to no stored request."""
    if not id_hashes:
        return set()
    files = store.ids.files_to_search(list(id_hashes))
    sql = f"SELECT id_hash FROM {scan(files, REQUESTS)} WHERE id_hash IN (FROM wanted)"
    return id_hashes - set(store.select(sql, wanted={"id_hash": list(id_hashes)})["id_hash"].to_pylist())


def expired_among(store: Store, request_ids: list[str]) -> set[str]:
    sql = f"SELECT request_id FROM {scan(store.requests.expired_files, REQUESTS)} WHERE request_id IN (FROM wanted)"
    return set(store.select(sql, wanted={"id": _array(request_ids)})["request_id"].to_pylist())


def stored_ids(store: Store, request_ids: Collection[str], session_ids: Collection[str]) -> dict[str, str | None]:
    """The id and session of each stored request that has one of these ids or belongs to one of these sessions."""
    sql = f"""SELECT request_id, session_id FROM {scan(store.requests.stored_files, REQUESTS)}
        WHERE request_id IN (FROM requests) OR session_id IN (FROM sessions)"""
    return dict(store.rows(sql, requests={"id": _array(request_ids)}, sessions={"id": _array(session_ids)}))


def stored_texts(store: Store, request_ids: Collection[str]) -> Iterator[str]:
    """Every text in these requests and in their assessments."""
    for table, columns in (
        (store.requests, ["request", "response", "error", "request_raw", "conversation", "trace", "retrieved_context"]),
        (store.assessments, ["rationale", "error_message", "chunk_rationales", "chunk_error_messages"]),
    ):
        for file in _files_with(store, table, request_ids):
            rows = table.read(file)
            for row in rows.filter(_chosen(rows, request_ids, ())).select(columns).to_pylist():
                for cell in row.values():
                    parts = cell if isinstance(cell, list) else [cell]
                    yield from (part["content"] if isinstance(part, dict) else part for part in parts if part)


def erase(store: Store, request_ids: Collection[str], session_ids: Collection[str], fence: Callable[[], None]) -> None:
    def others(rows: pa.Table) -> pa.Table:
        return rows.filter(pc.invert(_chosen(rows, request_ids, session_ids)))

    def plan(table: Table) -> Change:
        files = _files_with(store, table, request_ids)
        return Change(((file.day, kept) for file in files if (kept := others(table.read(file))).num_rows), files)

    # Requests first: one that had lost only its verdicts would be sent to the judge again.
    for table in store.tables:
        table.commit(partial(plan, table), fence)
        table.rewrite_retired_files(["request_id", "session_id"], others)


def _files_with(store: Store, table: Table, request_ids: Collection[str]) -> list[DataFile]:
    files = table.stored_files
    sql = f"SELECT DISTINCT filename FROM {scan(files, table.schema)} WHERE request_id IN (FROM wanted)"
    paths = set(store.select(sql, wanted={"id": _array(request_ids)})["filename"].to_pylist())
    return [file for file in files if file.path in paths]


def _chosen(rows: pa.Table, request_ids: Collection[str], session_ids: Collection[str]) -> pa.ChunkedArray:
    chosen = pc.is_in(rows["request_id"], _array(request_ids))
    if "session_id" in rows.column_names:
        chosen = pc.or_(chosen, pc.is_in(rows["session_id"], _array(session_ids)))
    return chosen


def _array(ids: Collection[str]) -> pa.Array:
    return pa.array(list(ids), pa.string())

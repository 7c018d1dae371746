"""Taking requests out of every file of a monitor's tables."""

from collections.abc import Callable, Collection, Iterator
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from monitor.warehouse.engine import scan
from monitor.warehouse.rows import REQUESTS
from monitor.warehouse.store import Store
from monitor.warehouse.table import Change, DataFile, Table


def stored_ids(store: Store, request_ids: Collection[str], session_ids: Collection[str]) -> dict[str, str | None]:
    """Those of these requests and conversations that the table holds, each with its session."""
    rows = store.select(
        f"""SELECT request_id, session_id FROM {scan(store.requests.stored_files, REQUESTS)}
        WHERE request_id IN (FROM requests) OR session_id IN (FROM sessions)""",
        requests={"id": _array(request_ids)},
        sessions={"id": _array(session_ids)},
    )
    return dict(zip(*rows.to_pydict().values(), strict=True))


def stored_texts(store: Store, request_ids: Collection[str]) -> Iterator[str]:
    """All that they said, and that judges said of them."""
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

    # Requests first: one that had lost only its verdicts would be sent to the judge again.
    for table in (store.requests, store.assessments):
        _remove(store, table, request_ids, others, fence)
        table.rewrite_retired_files(["request_id", "session_id"], others)


def _remove(
    store: Store,
    table: Table,
    request_ids: Collection[str],
    others: Callable[[pa.Table], pa.Table],
    fence: Callable[[], None],
) -> None:
    def parts(files: list[DataFile]) -> Iterator[tuple[date, pa.Table]]:
        return ((file.day, kept) for file in files if (kept := others(table.read(file))).num_rows)

    def plan() -> tuple[Change, None]:
        files = _files_with(store, table, request_ids)
        return Change(parts(files), files), None

    table.commit(plan, fence)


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

"""Storing requests, each exactly once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from monitor import clock
from monitor.errors import BadRowError
from monitor.repeats import checksum, judges_see_a_change, merged
from monitor.risk import risk_of
from monitor.sampling import id_hash
from monitor.traces.model import Trace
from monitor.warehouse.engine import scan
from monitor.warehouse.rows import REQUESTS, Request, request_from_row, requests_to_arrow
from monitor.warehouse.store import Store
from monitor.warehouse.table import Change, DataFile


@dataclass(slots=True)
class Intake:
    """What became of the traces."""

    added: int = 0
    replaced: int = 0
    duplicates: int = 0
    refused: dict[int, str] = field(default_factory=dict)  # the reason, by position


def add_requests(
    store: Store,
    traces: Sequence[Trace],
    fence: Callable[[], None],
    *,
    screen: bool = False,
    mask: Callable[[Trace], Trace] = lambda trace: trace,
) -> Intake:
    """Each trace must have its id and its time. With `screen`, its risk is stored too.

    `mask` is what `redact` did to the traces; a row from before it was set gets the same before it is compared.
    """
    risks = [risk_of(trace) if screen else None for trace in traces]
    return store.requests.commit(lambda: _plan(store, traces, risks, mask), fence)


def stored_traces(store: Store, request_ids: Sequence[str]) -> dict[str, Trace]:
    _, homes = _look_up(store, list(map(id_hash, request_ids)))
    found = _load(store, [request_id for request_id in request_ids if request_id in homes], homes)
    return {request_id: request.trace for request_id, request in found.items()}


def have_ended(store: Store, request_ids: Sequence[str]) -> dict[str, bool]:
    """For those that are stored: whether with a reply or an error."""
    return _by_id(store, request_ids, "has_reply OR error IS NOT NULL")


def stored_times(store: Store, request_ids: Sequence[str]) -> dict[str, datetime]:
    return _by_id(store, request_ids, "timestamp")


def _by_id(store: Store, request_ids: Sequence[str], expression: str) -> dict[str, Any]:
    by_hash = {id_hash(request_id): request_id for request_id in request_ids}
    if not (request_ids and (files := store.ids.files_to_search(list(by_hash)))):
        return {}
    sql = f"SELECT id_hash, {expression} FROM {scan(files, REQUESTS)} WHERE id_hash IN (SELECT id_hash FROM wanted)"
    hashes, values = store.select(sql, wanted={"id_hash": list(by_hash)}).to_pydict().values()
    return dict(zip(map(by_hash.__getitem__, hashes), values, strict=True))


def _plan(
    store: Store, traces: Sequence[Trace], risks: Sequence[int | None], mask: Callable[[Trace], Trace]
) -> tuple[Change, Intake]:
    version, now, intake = store.requests.version + 1, clock.now(), Intake()
    arrivals = [
        Request(t, id_hash(t.request_id or ""), checksum(t), version, now, version, 0, risk)
        for t, risk in zip(traces, risks, strict=True)
    ]
    checksums, homes = _look_up(store, [request.id_hash for request in arrivals])
    differing = [r.request_id for r in arrivals if checksums.get(r.request_id, r.checksum) != r.checksum]
    known = {key: replace(row, trace=mask(row.trace)) for key, row in _load(store, differing, homes).items()}
    changed: dict[str, Request] = {}
    for position, arrival in enumerate(arrivals):
        request_id = arrival.request_id
        if request_id not in checksums:
            checksums[request_id] = arrival.checksum
            changed[request_id] = known[request_id] = arrival
            intake.added += 1
            continue
        try:
            fuller = None if checksums[request_id] == arrival.checksum else _with_more(known[request_id], arrival)
        except BadRowError as error:
            intake.refused[position] = str(error)
            continue
        if fuller:
            changed[request_id] = known[request_id] = fuller
        if fuller and request_id in homes:
            intake.replaced += 1
        else:
            intake.duplicates += 1
    return _change(store, changed, homes), intake


def _with_more(known: Request, arrival: Request) -> Request | None:
    trace = merged(known.trace, arrival.trace)
    if trace == known.trace:
        return None
    revision = known.revision + judges_see_a_change(known.trace, trace)
    # Once a request could be judged, its chance stays what it was.
    risk = known.risk if known.trace.has_reply else arrival.risk
    return replace(
        known, trace=trace, checksum=checksum(trace), written_in=arrival.written_in, revision=revision, risk=risk
    )


def _look_up(store: Store, hashes: list[int]) -> tuple[dict[str, int], dict[str, DataFile]]:
    """The checksum and the file of those that are stored. Every day is searched: a resend may carry another time."""
    files = store.ids.files_to_search(hashes)
    if not files or not hashes:
        return {}, {}
    wanted = {"id_hash": hashes}
    matching = "WHERE id_hash IN (SELECT id_hash FROM wanted)"
    # Mostly nothing matches, and finding that out needs only the one narrow column.
    hits = store.select(f"SELECT DISTINCT filename FROM {scan(files, REQUESTS)} {matching}", wanted=wanted)
    paths = set(hits["filename"].to_pylist())
    by_path = {file.path: file for file in files if file.path in paths}
    if not by_path:
        return {}, {}
    sql = f"SELECT request_id, checksum, filename FROM {scan(list(by_path.values()), REQUESTS)} {matching}"
    ids, checksums, found_in = store.select(sql, wanted=wanted).to_pydict().values()
    return dict(zip(ids, checksums, strict=True)), {i: by_path[path] for i, path in zip(ids, found_in, strict=True)}


def _load(store: Store, wanted: Sequence[str], homes: dict[str, DataFile]) -> dict[str, Request]:
    if not wanted:
        return {}
    files = list({homes[request_id] for request_id in wanted})
    sql = f"SELECT * FROM {scan(files, REQUESTS)} WHERE id_hash IN (SELECT id_hash FROM wanted)"
    rows = store.select(sql, wanted={"id_hash": list(map(id_hash, wanted))})
    return {row["request_id"]: request_from_row(row) for row in rows.to_pylist()}


def _change(store: Store, changed: dict[str, Request], homes: dict[str, DataFile]) -> Change:
    """A stored row is replaced by writing its file again, in the same commit."""
    days: dict[date, list[Request]] = {}
    outdated: dict[DataFile, list[str]] = {}
    for request_id, request in changed.items():
        days.setdefault(request.day, []).append(request)
        if request_id in homes:
            outdated.setdefault(homes[request_id], []).append(request_id)

    def parts() -> Iterator[tuple[date, pa.Table]]:
        for day, requests in days.items():
            yield day, requests_to_arrow(requests)
        for file, ids in outdated.items():
            rows = store.requests.read(file)
            if (kept := rows.filter(pc.invert(pc.is_in(rows["request_id"], pa.array(ids))))).num_rows:
                yield file.day, kept

    return Change(parts(), list(outdated))

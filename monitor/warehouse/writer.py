"""Storing requests, each exactly once, and finding them again by id."""

from bisect import bisect, insort
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from itertools import repeat
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from monitor.common import clock
from monitor.metrics import judges_see_a_change
from monitor.sampling.risk import risk_of
from monitor.sampling.selection import id_hash
from monitor.traces.cells.times import EPOCH
from monitor.traces.merge import DERIVED_SUFFIX, checksum, derived_ids, merged, same_request
from monitor.traces.model import Trace
from monitor.warehouse.duckdb import literal, scan
from monitor.warehouse.schema import REQUESTS, StoredRequest, request_from_row, requests_to_arrow
from monitor.warehouse.store import Store
from monitor.warehouse.table import Change, DataFile

_MICROSECOND, _MILLISECOND = timedelta(microseconds=1), timedelta(milliseconds=1)
_NAMESAKES_WITHIN = timedelta(hours=1)
_LATE_SPANS_WITHIN = timedelta(days=1)
_NAMESAKES_COMPARED = 2  # on each side in time, so that an id which every row shares costs no more than another


@dataclass(slots=True)
class WriteCounts:
    """What became of the traces: each was added, replaced its stored request, or is a duplicate."""

    added: list[datetime] = field(default_factory=list)  # their times
    replaced: int = 0
    duplicates: int = 0
    renamed: int = 0  # of those added: their id belonged to another request


class _Entry(NamedTuple):
    """The narrow columns of a stored request, which settle most questions without a look at its text."""

    request_id: str
    timestamp: datetime
    logged_over_ms: int
    checksum: int
    has_ended: bool
    file: DataFile

    def was_logged_at(self, moment: datetime) -> bool:
        return moment == self.timestamp or timedelta() < moment - self.timestamp <= self.logged_over_ms * _MILLISECOND


def add_requests(
    store: Store,
    traces: Sequence[Trace],
    fence: Callable[[], None],
    *,
    undated: Collection[int] = (),
    logs: Sequence[int] = (),
    screen: bool = False,
    mask: Callable[[Trace], Trace] = lambda trace: trace,
) -> WriteCounts:
    """Store traces, each with an id and a time. `undated` holds the positions of those whose time is not their own.

    `logs` tells each trace's log from others. With `screen`, each trace's risk is stored too. `mask` is what `redact`
    did to the traces; a row from before it was set gets the same before it is compared.
    """
    risks = [risk_of(trace) if screen else None for trace in traces]

    counts = WriteCounts()

    def plan() -> Change:
        nonlocal counts
        version, now = store.requests.version + 1, clock.now()
        arrivals = [
            StoredRequest(
                trace, id_hash(trace.request_id or ""), checksum(trace), version, now, version, 0, risk, 0, log
            )
            for trace, risk, log in zip(traces, risks, logs or repeat(None), strict=False)
        ]
        deduplication = _Deduplication(store, arrivals, undated)
        deduplication.place_all(mask)
        counts = deduplication.counts
        return deduplication.change()

    store.requests.commit(plan, fence)
    return counts


def stored_traces(store: Store, request_ids: Iterable[str]) -> dict[str, Trace]:
    found = _load(store, _look_up(store, list(map(id_hash, request_ids))).values())
    return {request_id: request.trace for request_id, request in found.items()}


def stored_times(store: Store, request_ids: Iterable[str]) -> dict[str, datetime]:
    return {key: entry.timestamp for key, entry in _look_up(store, list(map(id_hash, request_ids))).items()}


def traces_logged_as(store: Store, ids: Sequence[str], times: Sequence[datetime]) -> dict[str, list[Trace]]:
    """For each id: the request that has it, and those near these times that came with it too."""
    entries = _logged_as(store, ids, times, _LATE_SPANS_WITHIN)
    found = _load(store, [entry for own in entries.values() for entry in own])
    return {key: [found[entry.request_id].trace for entry in own] for key, own in entries.items()}


def have_ended(store: Store, rows: Sequence[tuple[str, datetime | None]]) -> list[bool | None]:
    """For each id and time: whether its request is stored with a reply or an error; None if it is not stored."""
    times = [moment for _, moment in rows if moment]
    entries = _logged_as(store, [request_id for request_id, _ in rows], times, _NAMESAKES_WITHIN)
    by_time: dict[tuple[str, datetime | None], list[_Entry]] = {}
    for request_id, own in entries.items():
        for entry in own:
            by_time.setdefault((request_id, entry.timestamp), []).append(entry)
    states: list[bool | None] = []
    for request_id, moment in rows:
        if (request_id, moment) in by_time:  # each stored request stands for one row with its id and time
            alike = by_time[request_id, moment]
            states.append(alike.pop().has_ended if alike else None)
        elif (own := entries.get(request_id, [])) and (moment is None or own[0].was_logged_at(moment)):
            states.append(own[0].has_ended)
        else:
            states.append(None)
    return states


def namesake_ids(store: Store, ids: Sequence[str]) -> list[str]:
    """The ids that were derived for other requests which came with these."""
    return [entry.request_id for own in _namesakes(store, ids, store.requests.stored_files).values() for entry in own]


class _IdCollision(NamedTuple):
    """An arrival whose id is in use, and that is no plain resend."""

    arrival: StoredRequest
    dated: bool
    possible_ids: tuple[str, ...]  # the one that it came with, and those derived from that


class _Deduplication:
    """Decides for each arrival whether it is a new request, more of a stored one, or another request with its id."""

    def __init__(self, store: Store, arrivals: Sequence[StoredRequest], undated: Collection[int]) -> None:
        self.counts = WriteCounts()
        self._store, self._arrivals, self._undated = store, arrivals, undated
        self._ids = [arrival.request_id for arrival in arrivals]
        self._known: dict[str, StoredRequest] = {}  # with their text
        self._changed: dict[str, StoredRequest] = {}
        self._stored = _look_up(store, [arrival.id_hash for arrival in arrivals])
        namesakes = _namesakes_near(store, self._ids, [arrival.timestamp for arrival in arrivals], _NAMESAKES_WITHIN)
        if shared := {self._ids[position] for position in undated} & self._stored.keys():
            namesakes |= _namesakes(store, list(shared), store.requests.stored_files)  # no time says where
        self._stored |= {entry.request_id: entry for own in namesakes.values() for entry in own}
        self._checksums = {(key, entry.checksum) for key, own in namesakes.items() for entry in own}
        self._namesakes = {key: sorted((e.timestamp, e.request_id) for e in own) for key, own in namesakes.items()}

    def place_all(self, mask: Callable[[Trace], Trace]) -> None:
        collisions = []
        for position, (key, arrival) in enumerate(zip(self._ids, self._arrivals, strict=True)):
            if not (key in self._stored or key in self._known or key in self._namesakes):
                self._add(arrival)
            elif self._is_resend(arrival, dated=(dated := position not in self._undated)):
                self.counts.duplicates += 1
            else:
                collisions.append(_IdCollision(arrival, dated, (key, *derived_ids(arrival.trace, dated=dated))))
        wanted = {key for each in collisions for key in (*each.possible_ids, *self._nearest_namesakes(each.arrival))}
        unsought = [id_hash(key) for key in wanted if key not in self._stored and key not in self._known]
        self._stored |= _look_up(self._store, unsought)
        loaded = _load(self._store, [self._stored[key] for key in wanted if key in self._stored])
        self._known |= {key: replace(row, trace=mask(row.trace)) for key, row in loaded.items()}
        for each in collisions:
            self._place(*each)

    def _place(self, arrival: StoredRequest, dated: bool, possible_ids: tuple[str, ...]) -> None:
        again = arrival.trace if dated else replace(arrival.trace, timestamp=None)
        keys = dict.fromkeys((*possible_ids, *self._nearest_namesakes(arrival)))
        candidates = [self._known[key] for key in keys if key in self._known]
        for known in sorted(candidates, key=lambda known: abs(known.timestamp - arrival.timestamp)):
            one_log = known.log in (None, arrival.log) or not dated
            if same_request(known.trace, again, known.logged_over_ms * _MILLISECOND, one_log=one_log):
                self._merge(known, arrival, dated=dated)
                return
        free = next((key for key in possible_ids if key not in self._known), None)
        if free is None:  # the last of those ids stands for its time and all of its text
            self.counts.duplicates += 1
            return
        self._add(replace(arrival, trace=replace(arrival.trace, request_id=free), id_hash=id_hash(free)))
        if free != arrival.request_id:
            insort(self._namesakes.setdefault(arrival.request_id, []), (arrival.timestamp, free), key=itemgetter(0))
            self.counts.renamed += 1

    def change(self) -> Change:
        """The change to commit. A stored row is replaced by writing its file again, in the same commit."""
        days: dict[date, list[StoredRequest]] = {}
        outdated: dict[DataFile, list[str]] = {}
        for request_id, request in self._changed.items():
            days.setdefault(request.day, []).append(request)
            if entry := self._stored.get(request_id):
                outdated.setdefault(entry.file, []).append(request_id)

        def parts() -> Iterator[tuple[date, pa.Table]]:
            for day, requests in days.items():
                yield day, requests_to_arrow(requests)
            for file, ids in outdated.items():
                rows = self._store.requests.read(file)
                if (kept := rows.filter(pc.invert(pc.is_in(rows["request_id"], pa.array(ids))))).num_rows:
                    yield file.day, kept

        return Change(parts(), list(outdated))

    def _is_resend(self, arrival: StoredRequest, *, dated: bool) -> bool:
        if not dated and (arrival.request_id, arrival.checksum) in self._checksums:
            return True
        for key in (arrival.request_id, *self._nearest_namesakes(arrival)):
            entry = self._stored.get(key)
            if entry and entry.checksum == arrival.checksum and (not dated or entry.was_logged_at(arrival.timestamp)):
                return True
        return False

    def _nearest_namesakes(self, arrival: StoredRequest) -> list[str]:
        if not (by_time := self._namesakes.get(arrival.request_id)):
            return []
        at = bisect(by_time, arrival.timestamp, key=itemgetter(0))
        return [key for _, key in by_time[max(0, at - _NAMESAKES_COMPARED) : at + _NAMESAKES_COMPARED]]

    def _add(self, request: StoredRequest) -> None:
        self._changed[request.request_id] = self._known[request.request_id] = request
        self.counts.added.append(request.timestamp)

    def _merge(self, known: StoredRequest, arrival: StoredRequest, *, dated: bool) -> None:
        trace = merged(known.trace, arrival.trace)
        if trace != known.trace:
            later_by = -((known.timestamp - arrival.timestamp) // _MILLISECOND) if dated else 0
            self._changed[known.request_id] = self._known[known.request_id] = replace(
                known,
                trace=trace,
                checksum=checksum(trace),
                written_in=arrival.written_in,
                revision=known.revision + judges_see_a_change(known.trace, trace),
                risk=known.risk if known.trace.has_reply else arrival.risk,  # a chance of being judged stays as it was
                logged_over_ms=max(known.logged_over_ms, later_by),
            )
        if trace != known.trace and known.request_id in self._stored:
            self.counts.replaced += 1
        else:
            self.counts.duplicates += 1


def _logged_as(
    store: Store, ids: Sequence[str], times: Sequence[datetime], within: timedelta
) -> dict[str, list[_Entry]]:
    found = {key: [entry] for key, entry in _look_up(store, list(map(id_hash, ids))).items()}
    for key, namesakes in _namesakes_near(store, ids, times, within).items():
        found.setdefault(key, []).extend(namesakes)
    return found


def _look_up(store: Store, hashes: list[int]) -> dict[str, _Entry]:
    """The stored requests with these id hashes, by id. Every day is searched: a resend may carry another time."""
    files = store.ids.files_to_search(hashes) if hashes else []
    entries = _entries(store, files, "id_hash IN (SELECT id_hash FROM wanted)", {"id_hash": hashes})
    return {entry.request_id: entry for entry in entries}


def _namesakes_near(
    store: Store, ids: Sequence[str], times: Sequence[datetime], within: timedelta
) -> dict[str, list[_Entry]]:
    if not times:
        return {}
    first, last = min(times) - within, max(times) + within
    files = [file for file in store.requests.stored_files if first.date() <= file.day <= last.date()]
    return _namesakes(store, ids, files, f"timestamp BETWEEN {literal(first)} AND {literal(last)}")


def _namesakes(
    store: Store, ids: Sequence[str], files: Sequence[DataFile], condition: str = "true"
) -> dict[str, list[_Entry]]:
    """The stored requests that have a derived id, by the id that they were logged with."""
    logged_as = f"regexp_replace(request_id, '{DERIVED_SUFFIX.pattern}', '')"
    derived = f"contains(request_id, '~') AND {logged_as} != request_id"
    found: dict[str, list[_Entry]] = {}
    wanted = {"id": pa.array(ids, pa.string())}
    for entry in _entries(store, files, f"{condition} AND {derived} AND {logged_as} IN (FROM wanted)", wanted):
        found.setdefault(DERIVED_SUFFIX.sub("", entry.request_id), []).append(entry)
    return found


def _entries(store: Store, files: Sequence[DataFile], condition: str, wanted: dict[str, object]) -> list[_Entry]:
    if not files:
        return []
    # Mostly nothing matches, and finding that out needs only the columns of the condition.
    hits = store.select(f"SELECT DISTINCT filename FROM {scan(files, REQUESTS)} WHERE {condition}", wanted=wanted)
    paths = set(hits["filename"].to_pylist())
    if not (by_path := {file.path: file for file in files if file.path in paths}):
        return []
    has_ended = "has_reply OR error IS NOT NULL"
    columns = f"request_id, epoch_us(timestamp), coalesce(logged_over_ms, 0), checksum, {has_ended}, filename"
    rows = store.select(f"SELECT {columns} FROM {scan([*by_path.values()], REQUESTS)} WHERE {condition}", wanted=wanted)
    ids, microseconds, *cells, filenames = (column.to_pylist() for column in rows.columns)
    times = (EPOCH + _MICROSECOND * count for count in microseconds)  # ten times as quick as Arrow's conversion
    return list(map(_Entry, ids, times, *cells, map(by_path.__getitem__, filenames)))


def _load(store: Store, entries: Collection[_Entry]) -> dict[str, StoredRequest]:
    if not entries:
        return {}
    files = list({entry.file for entry in entries})
    sql = f"SELECT * FROM {scan(files, REQUESTS)} WHERE id_hash IN (SELECT id_hash FROM wanted)"
    rows = store.select(sql, wanted={"id_hash": [id_hash(entry.request_id) for entry in entries]})
    return {row["request_id"]: request_from_row(row) for row in rows.to_pylist()}

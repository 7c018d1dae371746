"""Changing how a source's columns or times are read: the change is tried before it is saved, and applied by a run.

A stored row keeps its id and its text. Its time can be corrected.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from monitor.common import clock, secrets
from monitor.config.source import SourceConfig
from monitor.errors import Cause, ConfigError, SourceError
from monitor.pipeline.context import MOVE_UNDER_WAY, Run
from monitor.privacy.redact import redactor_for
from monitor.registry import forgotten, leases, publishing
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.sampling.selection import id_hash
from monitor.sources.base import CLOCK_SKEW, Context, Found
from monitor.sources.kinds import read_source
from monitor.traces.merge import MADE_ID, names_to_bar, other_names, same_request
from monitor.traces.model import Trace
from monitor.warehouse.duckdb import scan
from monitor.warehouse.retiming import Retiming, RetimingPlan, bounded_engine, follow_requests, has_moved
from monitor.warehouse.schema import REQUESTS
from monitor.warehouse.store import Store
from monitor.warehouse.writer import stored_traces

_READING = ("columns", "timezone", "date_order")
_WAY_OUT = "create a monitor with a new name for these settings, and delete this one, whose table stays"
_LONG_AGO, _AFTER_EVERY_ROW = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
_CANNOT_MOVE = Cause("source", "The stored rows cannot be moved to their corrected times until the source can be read.")


def refuse_unsafe_remapping(registry: Registry, monitor: StoredMonitor, source: SourceConfig) -> None:
    """Raise ConfigError if stored rows cannot follow the change. It reads the source, so hold no transaction."""
    before = _last_read(monitor)
    changed = [key for key in _READING if before and getattr(before, key) != getattr(source, key)]
    if not (before and changed) or source == monitor.config.source:
        return
    refusal = f"Cannot change {' and '.join(f'source.{key}' for key in changed)} of {monitor.endpoint_name!r}"
    with registry.read() as db:
        running = leases.is_held(registry, db, monitor.id)
    store = Store(registry.home, monitor.folder, finds_expired=True)
    if not store.requests.stored_files:
        if running:
            raise ConfigError(f"{refusal} while a run may be storing its first rows; try again when that has ended.")
        return
    remapping = _Remapping(registry, monitor, store, before, source)
    if reason := remapping.why_requests_would_change() or remapping.why_times_cannot_follow():
        raise ConfigError(f"{refusal}{reason}")


def follow_remapping(run: Run) -> None:
    """Move the stored rows to the times that the source's settings give them. It must precede any reading of it."""
    finish_move(run)
    registry, monitor, source = run.lease.registry, run.monitor, run.monitor.config.source
    before = _last_read(monitor)
    if not (monitor.active and source and before and _may_move_times(before, source)):
        return
    remapping = _Remapping(registry, monitor, run.store, before, source)
    with bounded_engine(registry.home) as engine:
        retiming = Retiming(engine, run.store)
        outcome, problem = remapping.plan(retiming)
        if problem and (outcome.lost or (outcome.unknown and not outcome.settled)):
            raise SourceError(f"{_CANNOT_MOVE.summary} {problem}", cause=_CANNOT_MOVE)
        corrected = _timed_as(before, source).model_dump(mode="json", include=set(_READING))
        move = {"to": corrected, "after_version": run.store.requests.version, "rows": outcome.moving}
        with run.lease.write() as db:
            forgotten.bar(db, monitor.id, "request", remapping.names_to_bar)
            run.note(db, cursors_for={**(monitor.cursors_for or {}), MOVE_UNDER_WAY: move})
        retiming.move_requests(run.lease.renew)
    finish_move(run)
    if outcome.unknown and remapping.same_place:
        note = f"Stored rows that keep their time, since the source does not show it: {outcome.unknown:,}."
        run.report.add_note(note)


def finish_move(run: Run) -> None:
    """Finish a move whose requests were committed, even by a run that was then killed; forget any other move."""
    settings = dict(run.monitor.cursors_for or {})
    if not (move := settings.pop(MOVE_UNDER_WAY, None)):
        return
    if moved := has_moved(run.store, move["after_version"]):
        with bounded_engine(run.lease.registry.home) as engine:
            follow_requests(engine, run.store, run.lease.renew)
        run.report.add_note(f"Stored rows moved to their corrected times: {move['rows']:,}.")
    if moved or not move["rows"]:
        settings |= {**move["to"], "moved": True}  # no source's settings equal these, so the source is read again
    with run.lease.write() as db:
        run.note(db, cursors_for=settings, judged_through=0)
        if moved:  # a published row is replaced only within its day
            publishing.note(db, run.monitor.id, progress=None, remove_before=_AFTER_EVERY_ROW)


def is_forgotten(row: Found, id_hashes: set[int]) -> bool:
    """Whether the row, under any of its names, is one of the forgotten requests with these id hashes."""
    names = (row.trace.request_id or "", *other_names(row.trace, dated=row.dated))
    return not id_hashes.isdisjoint(map(id_hash, names))


def _last_read(monitor: StoredMonitor) -> SourceConfig | None:
    settings = {key: value for key, value in (monitor.cursors_for or {}).items() if key in SourceConfig.model_fields}
    return SourceConfig.model_validate(settings) if settings else monitor.config.source


def _may_move_times(before: SourceConfig, after: SourceConfig) -> bool:
    return (
        before.timezone != after.timezone
        or before.date_order not in (None, after.date_order)  # with none, only unambiguous dates were stored
        or before.columns.get("timestamp", "") != after.columns.get("timestamp", "")
    )


def _timed_as(source: SourceConfig, other: SourceConfig) -> SourceConfig:
    """The source, with the other's settings for times."""
    columns = {ours: theirs for ours, theirs in source.columns.items() if ours != "timestamp"}
    columns |= {ours: theirs for ours, theirs in other.columns.items() if ours == "timestamp"}
    return source.model_copy(update={"columns": columns, "timezone": other.timezone, "date_order": other.date_order})


def _content(row: Found) -> int:
    """A row's hash, equal in two readings by this process. It omits a made id, which may follow from the time."""
    trace = row.trace
    own_id = None if MADE_ID.fullmatch(trace.request_id or "") else trace.request_id
    return hash((row.file, row.line, own_id, trace.request_raw, trace.response, trace.error, trace.session_id))


class _Reading:
    """One pass over a source with given settings, which remembers the first problem that it meets."""

    def __init__(self, source: SourceConfig, context: Context) -> None:
        self._source, self._context = source, context
        self.problem: str | None = None

    def pages(self) -> Iterator[list[Found]]:
        for piece in read_source(self._source, self._context):
            if piece.problems and not self.problem:
                self.problem = secrets.scrub(str(piece.problems[0]), self._source.url)
            yield piece.found

    def beside_stored(self, store: Store) -> Iterator[tuple[str, Trace, Trace | None]]:
        """Each row's id, the row, and the stored request with that id."""
        for page in self.pages():
            ids = [row.trace.request_id or "" for row in page]
            stored = stored_traces(store, ids)
            yield from ((key, row.trace, stored.get(key)) for key, row in zip(ids, page, strict=True))


class _Remapping:
    """A trial of new source settings on the stored rows. Each `why_` method gives the end of a refusal, or None."""

    def __init__(
        self, registry: Registry, monitor: StoredMonitor, store: Store, before: SourceConfig, after: SourceConfig
    ) -> None:
        self._home, self._store, self._before, self._after = registry.home, store, before, after
        self._redactor = redactor_for(monitor.config.redact)
        self.same_place = (before.url, before.table) == (after.url, after.table)
        with registry.read() as db:
            self._forgotten = forgotten.load(db, monitor.id).requests
        self.names_to_bar: list[str] = []  # those of the forgotten requests at their corrected times, after `plan`
        first_day = min((file.day for file in store.requests.stored_files), default=clock.now().date())
        earliest = clock.start_of(first_day) - timedelta(days=2)  # further than any two zones are apart
        self._context = Context(registry.home, {}, monitor.config.prices, earliest)

    def why_requests_would_change(self) -> str | None:
        """Apart from its settings for times, the change must leave each stored request its id and its text."""
        before, with_old_times = self._before, _timed_as(self._after, self._before)
        if with_old_times.columns == before.columns:
            return None
        old = _Reading(with_old_times.model_copy(update={"columns": before.columns}), self._context)
        old_times, others = self._stored_rows(old)
        # Where the old columns are gone, the old column of times may be too.
        new = _Reading(self._after if old.problem else with_old_times, self._context)
        met, kept = set(old_times), set[str]()
        for key, trace, stored in new.beside_stored(self._store):
            if stored and key not in others:
                met.add(key)
            # A resend may have another time than the stored row, so the old reading's time counts too.
            times = [old_times.get(key), stored and stored.timestamp]
            if key in met and trace.timestamp in times and (not stored or same_request(stored, trace)):
                kept.add(key)
        if altered := met - kept:
            return _untried(new.problem) if new.problem and not kept else _altered(len(altered), min(altered))
        return None if kept else self._none_found(new.problem, doubtful=bool(old.problem))

    def why_times_cannot_follow(self) -> str | None:
        if not _may_move_times(self._before, self._after):
            return None
        with bounded_engine(self._home) as engine:
            outcome, problem = self.plan(Retiming(engine, self._store))
        if outcome.lost and (outcome.settled or not problem):
            return _altered(outcome.lost, outcome.a_lost_id)
        return None if outcome.settled else self._none_found(problem, doubtful=True)

    def plan(self, retiming: Retiming) -> tuple[RetimingPlan, str | None]:
        """What would become of the stored rows, and what kept the new reading from being whole."""
        before, after = self._before, self._after
        only_the_zone = not _may_move_times(before, after.model_copy(update={"timezone": before.timezone}))
        only_stored_days = only_the_zone and not self._forgotten
        context = self._context if only_stored_days else replace(self._context, earliest=_LONG_AGO)
        old, new = _Reading(_timed_as(after, before), context), _Reading(after, context)
        forgotten_contents: set[int] = set()
        for page in map(self._as_stored, old.pages()):
            retiming.add([(_content(row), row.trace) for row in page], corrected=False)
            if self._forgotten:
                forgotten_contents.update(_content(row) for row in page if is_forgotten(row, self._forgotten))
        for page in map(self._as_stored, new.pages()):
            retiming.add([(_content(row), row.trace) for row in page], corrected=True)
            for row in page if forgotten_contents else ():
                if _content(row) in forgotten_contents:
                    self.names_to_bar += names_to_bar(row.trace)
        zones = (before.timezone, after.timezone) if only_the_zone and self.same_place else None
        return retiming.plan(zones, latest=clock.now() + CLOCK_SKEW), new.problem

    def _as_stored(self, page: list[Found]) -> list[Found]:
        return [row._replace(trace=self._redactor.trace(row.trace)) for row in page] if self._redactor else page

    def _stored_rows(self, reading: _Reading) -> tuple[dict[str, datetime | None], set[str]]:
        """The time of each row that is stored, by its id; and the ids that only other requests are read under."""
        files = self._store.requests.stored_files
        [(first, last)] = self._store.rows(f"SELECT min(timestamp), max(timestamp) FROM {scan(files, REQUESTS)}")
        times, others = dict[str, datetime | None](), set[str]()
        for key, trace, stored in reading.beside_stored(self._store):
            if stored and not same_request(stored, trace):
                others.add(key)
            elif stored:
                times[key] = trace.timestamp
            elif self.same_place and trace.timestamp and first <= trace.timestamp <= last and MADE_ID.fullmatch(key):
                times[key] = trace.timestamp  # stored under the id that it had before its time was corrected
        return times, others - times.keys()

    def _none_found(self, problem: str | None, *, doubtful: bool) -> str | None:
        if problem:
            return _untried(problem)
        if self.same_place and doubtful:
            return f": none of its stored rows is found in the source to try that on; {_WAY_OUT}."
        return None


def _untried(problem: str) -> str:
    return f" until it can be tried on the stored rows. {problem}"


def _altered(count: int, example: str | None) -> str:
    rows = f"{count:,} of its stored rows, such as {example!r:.80},"
    return f": {rows} would be stored twice or keep a wrong time; {_WAY_OUT}."

"""What has arrived since alerts were last evaluated, and how far the source's own time has got. Times are seconds.

Logs may come late, or be dated in another zone. So rules go by the source's time, which is the clock less the logs'
usual delay, and never earlier than the newest request.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from math import inf
from statistics import median_high, median_low
from typing import NamedTuple, Self

from monitor.common import clock
from monitor.registry import alerts
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.warehouse.duckdb import scan
from monitor.warehouse.store import Store
from monitor.warehouse.table import Table

DAY = 86400.0
REACH = 8 * DAY  # no rule goes further back, however long the monitor was down
_LONGEST_DELAY = 3 * DAY
_LONGEST_FIRST_DELAY = 14 * 3600.0  # enough for any zone; a log that ends earlier has stopped
_KEYS_THAT_DATE_ROWS = ("timezone", "date_order", "columns")
_DELAYS_KEPT = 9
_SHARE_AHEAD = 0.1  # of a day's new rows; fewer are one host's wrong clock, and are seen when their time comes


class Minute(NamedTuple):
    """The new rows that are dated in one minute."""

    first: float
    last: float
    rows: int


@dataclass(frozen=True, slots=True)
class SourceProgress:
    """What is known of the source's time and delay, saved from one evaluation of the alerts for the next."""

    checked_at: float = 0.0
    requests_version: int = 0
    assessments_version: int = 0
    newest: float = 0.0  # the time of the newest request
    delays: Sequence[float] = ()  # of the latest arrivals: how old a row already was in the last run that lacked it
    advanced_at: float = 0.0  # the last check that found a newer request
    caught_up: bool = False  # the latest delay was that of a backlog, which came in pieces
    lead: float = 0.0  # how far ahead of the clock the latest rows were dated
    early: Sequence[float] = ()  # the times of rows that came before their time
    reading: Sequence[object] = ()  # the source's settings by which all of these times were read

    @property
    def usual_delay(self) -> float:
        """The median delay. Two shorter ones in a row end a long one at once; a single one may be a stray row."""
        delays = self.delays or [0.0]
        median = median_low if self.caught_up else median_high  # a backlog is a habit only once it has come twice
        return min(median(delays), max(delays[-2:]))

    @property
    def source_time(self) -> float:
        return max(self.newest, self.checked_at + (self.lead or -self.usual_delay))


@dataclass(frozen=True, slots=True)
class Arrivals:
    """The times at which rows have arrived since the last evaluation, which SQL rules test their windows on."""

    checked_at: float  # by the clock
    source_time: float
    times: Sequence[float] = ()  # ascending: the last in each minute that has gained rows
    history_until: float = -inf  # trouble up to here came with an import of old logs, and is no news
    progress: SourceProgress = field(default_factory=SourceProgress)

    @classmethod
    def none(cls) -> Self:
        return cls(now := clock.now().timestamp(), now)

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self.source_time, UTC)


def arrivals_since_last_check(registry: Registry, monitor: StoredMonitor, store: Store) -> Arrivals:
    with registry.read() as db:
        saved = alerts.check_memory(db, monitor.id).get("arrivals")
        checked_at = alerts.checks(db).get(monitor.id, monitor.created_at)
    now, reading = clock.now().timestamp(), [(monitor.cursors_for or {}).get(key) for key in _KEYS_THAT_DATE_ROWS]
    before = SourceProgress(**saved or {})
    if before.reading != reading:  # nothing is known yet, or the stored rows may have moved
        before = SourceProgress(checked_at.timestamp(), reading=reading)
    before = replace(before, checked_at=min(before.checked_at, now))  # the clock may have been set back
    arrivals = _follow(before, _new_minutes(store, store.requests, before.requests_version, now), now)
    # Verdicts can come long after their requests. Those on requests from before the monitor are its first backlog.
    judged = _new_minutes(store, store.assessments, before.assessments_version, now)
    since = max(monitor.created_at.timestamp(), before.source_time - DAY)
    times = {*arrivals.times, *(minute.last for minute in judged if since < minute.last <= arrivals.source_time)}
    requests, assessments = store.requests.version, store.assessments.version
    progress = replace(arrivals.progress, requests_version=requests, assessments_version=assessments)
    return replace(arrivals, times=sorted(times), progress=progress)


def _follow(before: SourceProgress, new: Sequence[Minute], now: float) -> Arrivals:
    """Advance the source's progress by the new rows, which are in time order, and find the times that are due."""

    def rows_after(time: float) -> int:
        return sum(minute.rows for minute in new if minute.last > time)

    # Behind the newest row, an hour's delay is late logs, and a day's is an import of old ones.
    oldest = before.checked_at - _LONGEST_DELAY
    too_late = max(oldest, min(before.newest, before.source_time - DAY))
    is_import = rows_after(too_late) < rows_after(-inf) / 2
    is_ahead = rows_after(now) > _SHARE_AHEAD * rows_after(now - DAY)
    after = replace(before, checked_at=now)
    if credible := [minute for minute in new if minute.last > oldest and (is_ahead or minute.last <= now)]:
        after = _with_delay(before, credible, now, is_import=is_import)
    if not before.newest:  # these are the first rows, and news only as far as they were due after the last check
        history_until = before.checked_at + (after.source_time - now)
    else:
        history_until = before.source_time if is_import else too_late
    times = [*before.early, *(minute.last for minute in new)]
    due = sorted({time for time in times if min(history_until, after.source_time) - DAY < time <= after.source_time})
    after = replace(after, early=sorted({time for time in times if time > after.source_time}))
    return Arrivals(now, after.source_time, due, history_until, after)


def _with_delay(before: SourceProgress, new: Sequence[Minute], now: float, *, is_import: bool) -> SourceProgress:
    """The progress, with what these rows show of the source's delay."""
    after, newest = replace(before, checked_at=now), new[-1].last
    if newest > now:
        return replace(after, newest=newest, delays=(), lead=newest - now)
    known = before.newest if before.newest <= now else 0.0  # rows are not dated ahead any more
    after = replace(after, newest=max(known, newest), lead=0.0)
    if not known:  # a guess, since a quiet spell cannot yet be told from a delay
        return replace(after, delays=[now - newest if now - newest < _LONGEST_FIRST_DELAY else 0.0])
    if is_import:
        return after
    after = replace(after, advanced_at=now) if newest > known else after
    # The first row past the newest one waited longest; with none, a typical row.
    first = next((minute.first for minute in new if minute.first > known), new[len(new) // 2].first)
    delay, interval = max(0.0, before.checked_at - first), now - before.checked_at
    if before.advanced_at == before.checked_at and delay > interval and newest - known > 2 * interval:
        return replace(after, caught_up=True)  # the log gains on the clock, and its first piece gave the delay
    earlier = [min(before.delays[0], delay)] if len(before.delays) == 1 else before.delays  # corrects the guess
    return replace(after, delays=[*earlier, delay][-_DELAYS_KEPT:], caught_up=False)


def _new_minutes(store: Store, table: Table, version: int, now: float) -> list[Minute]:
    first_day = datetime.fromtimestamp(now - REACH, UTC).date()
    if not (files := table.written_after(version, first_day)):
        return []
    found = store.rows(f"""
        SELECT epoch(min(timestamp)), epoch(max(timestamp)), count(*) FROM {scan(files, table.schema)}
        WHERE written_in > {version} GROUP BY epoch_us(timestamp) // 60000000 ORDER BY 1""")
    return list(map(Minute._make, found))

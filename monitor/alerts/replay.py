"""A rule run over stored history, at each time that the schedule would have run it."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import groupby, pairwise
from typing import Any

from monitor.alerts import quality_rule, sql_rule
from monitor.alerts.arrivals import Arrivals
from monitor.alerts.evaluate import try_rules
from monitor.alerts.states import Observation, State
from monitor.alerts.verdict_history import LEAD_IN, stored_verdicts
from monitor.config.alerts import AlertRule, QualityRule
from monitor.config.schedule import trigger_for
from monitor.errors import ConfigError
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.warehouse.engine import scan
from monitor.warehouse.guarded import guarding
from monitor.warehouse.rows import REQUESTS
from monitor.warehouse.store import Store

MOST_RUNS = 100_000

Change = tuple[datetime, Observation]


def changes_of_state(
    registry: Registry, monitor: StoredMonitor, rule: AlertRule, since: datetime | None, until: datetime, schedule: str
) -> list[Change]:
    """A rule starts as NO_DATA. Each verdict counts from its request's time, as if it had been judged at once."""
    try_rules(registry, replace(monitor, config=monitor.config.model_copy(update={"alerts": [rule]})))
    first_request = _first_request(registry, monitor)
    if first_request is None or first_request > until:
        return []
    since = max(first_request, since or first_request)
    times = _runs(schedule, since, until)
    by_state = groupby(_observations(registry, monitor, rule, since, times), lambda change: change[1].state)
    changes = [next(same) for _, same in by_state]
    return changes[1:] if changes and changes[0][1].state is State.NO_DATA else changes


def _observations(
    registry: Registry, monitor: StoredMonitor, rule: AlertRule, since: datetime, times: list[datetime]
) -> Iterator[Change]:
    if isinstance(rule, QualityRule):
        with stored_verdicts(registry, monitor, times[0] - LEAD_IN, times[-1]) as verdicts:
            yield from quality_rule.replay(verdicts.of(rule), rule, times)
    else:
        logged, memory = _request_times(registry, monitor, since), dict[str, Any]()
        with guarding(registry, [monitor], rule.query, replaying=True) as guard:
            for before, time in pairwise([since, *times]):
                start, stop = (bisect_right(logged, moment.timestamp()) for moment in (before, time))
                arrivals = Arrivals(time.timestamp(), time.timestamp(), logged[start:stop])
                seen = sql_rule.observe(guard, rule, arrivals, memory, replaying=True)
                memory = seen.memory or memory
                yield time, seen


def _request_times(registry: Registry, monitor: StoredMonitor, since: datetime) -> list[float]:
    """That of the last request in each minute, ascending."""
    store = Store(registry.home, monitor.folder)
    rows = scan([file for file in store.requests.files if file.day >= since.date()], REQUESTS)
    found = store.select(f"SELECT epoch(max(timestamp)) FROM {rows} GROUP BY epoch_us(timestamp) // 60000000")
    return sorted(found[0].to_pylist())


def _first_request(registry: Registry, monitor: StoredMonitor) -> datetime | None:
    store = Store(registry.home, monitor.folder)
    first_day = min((file.day for file in store.requests.files), default=None)
    files = [file for file in store.requests.files if file.day == first_day]
    first: datetime | None = store.select(f"SELECT min(timestamp) FROM {scan(files, REQUESTS)}")[0][0].as_py()
    return first and first.astimezone(UTC)


def _runs(schedule: str, since: datetime, until: datetime) -> list[datetime]:
    """The last is at `until`, so that a replay ends where the live rule stands."""
    trigger, times = trigger_for(schedule), list[datetime]()
    time = since.replace(minute=0, second=0, microsecond=0) - timedelta(hours=1)
    while (time := trigger.get_next_fire_time(time, time)) and time < until:
        times += [time] if time >= since else []
        if len(times) > MOST_RUNS:
            raise ConfigError(f"That is over {MOST_RUNS:,} runs to replay; give a later `since` or a longer `every`.")
    return [*times, until]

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
from monitor.alerts.verdict_history import History, evidence_period
from monitor.common import clock
from monitor.config.alerts import AlertRule, QualityRule
from monitor.config.schedule import trigger_for
from monitor.errors import ConfigError
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.warehouse.reader import Period, Reader
from monitor.warehouse.sandbox import guarding

MOST_RUNS = 100_000

StateChange = tuple[datetime, Observation]


def changes_of_state(
    registry: Registry, monitor: StoredMonitor, rule: AlertRule, since: datetime | None, until: datetime, schedule: str
) -> list[StateChange]:
    """The times at which the rule would have changed its state, each with what it saw.

    A rule starts as NO_DATA. Each verdict counts from its request's time, as if it had been judged at once.
    """
    try_rules(registry, replace(monitor, config=monitor.config.model_copy(update={"alerts": [rule]})))
    with Reader(registry, monitor) as reader:
        first_request = _first_request(reader)
        if first_request is None or first_request > until:
            return []
        since = max(first_request, since or first_request)
        times = _run_times(schedule, since, until)
        by_state = groupby(_observations(reader, rule, since, times), lambda change: change[1].state)
        changes = [next(same) for _, same in by_state]
    return changes[1:] if changes and changes[0][1].state is State.NO_DATA else changes


def _observations(reader: Reader, rule: AlertRule, since: datetime, times: list[datetime]) -> Iterator[StateChange]:
    if isinstance(rule, QualityRule):
        yield from quality_rule.replay(History(reader, evidence_period(times[0], times[-1]), rule), rule, times)
    else:
        logged, memory = _request_times(reader, since), dict[str, Any]()
        with guarding(reader.registry, [reader.monitor], rule.query, replaying=True) as guard:
            for before, time in pairwise([since, *times]):
                start, stop = (bisect_right(logged, moment.timestamp()) for moment in (before, time))
                arrivals = Arrivals(time.timestamp(), time.timestamp(), logged[start:stop])
                seen = sql_rule.observe(guard, rule, arrivals, memory, replaying=True)
                memory = seen.memory or memory
                yield time, seen


def _request_times(reader: Reader, since: datetime) -> list[float]:
    """The time of the last request in each minute, ascending."""
    sql = "SELECT epoch(max(timestamp)) FROM requests GROUP BY epoch_us(timestamp) // 60000000"
    return sorted(reader.arrow(sql, Period(clock.start_of_day(since), None))[0].to_pylist())


def _first_request(reader: Reader) -> datetime | None:
    if not reader.days:
        return None
    first_day = Period.of_day(reader.days[0])
    first: datetime | None = reader.arrow("SELECT min(timestamp) FROM requests", first_day)[0][0].as_py()
    return first and first.astimezone(UTC)


def _run_times(schedule: str, since: datetime, until: datetime) -> list[datetime]:
    """The times of the scheduled runs. The last is `until`, so that a replay ends where the live rule stands."""
    trigger, times = trigger_for(schedule), list[datetime]()
    time = since.replace(minute=0, second=0, microsecond=0) - timedelta(hours=1)
    while (time := trigger.get_next_fire_time(time, time)) and time < until:
        times += [time] if time >= since else []
        if len(times) > MOST_RUNS:
            raise ConfigError(f"That is over {MOST_RUNS:,} runs to replay; give a later `since` or a longer `every`.")
    return [*times, until]

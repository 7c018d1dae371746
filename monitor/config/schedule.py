"""A schedule is an interval, or a five-field cron expression read in UTC."""

import re
from datetime import UTC, timedelta
from itertools import pairwise
from typing import Any

from monitor.common import clock
from monitor.config.base import parse_duration

_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_WEEKDAY_RANGE = re.compile(r"(?:\*|([0-7])(?:-([0-7]))?)(?:/([1-7]))?")


def trigger_for(schedule: str) -> Any:
    """The APScheduler trigger that fires on this schedule."""
    from apscheduler.triggers.combining import OrTrigger
    from apscheduler.triggers.cron import CronTrigger
    from apscheduler.triggers.interval import IntervalTrigger

    fields = schedule.split()
    if len(fields) != 5:
        return IntervalTrigger(seconds=parse_duration(schedule).total_seconds(), timezone=UTC)
    minute, hour, day, month, weekday = fields
    weekdays = _weekday_names(weekday)
    # Given both a day and a weekday, cron fires on either; APScheduler would need both.
    either = not day.startswith("*") and not weekday.startswith("*")
    pairs = [(day, "*"), ("*", weekdays)] if either else [(day, weekdays)]
    return OrTrigger(
        [CronTrigger(minute=minute, hour=hour, day=d, month=month, day_of_week=w, timezone=UTC) for d, w in pairs]
    )


def longest_pause(schedule: str) -> timedelta:
    """The longest time between two of the schedule's next few runs."""
    if len(schedule.split()) != 5:
        return parse_duration(schedule)
    trigger, times = trigger_for(schedule), [clock.now()]
    for _ in range(3):
        times.append(trigger.get_next_fire_time(None, times[-1] + timedelta(seconds=1)))
    return max(later - earlier for earlier, later in pairwise(times))


def _weekday_names(field: str) -> str:
    """Spell the days out, because APScheduler counts from Monday and cron from Sunday."""
    numbered = field.lower().replace("-sun", "-7")
    for number, name in enumerate(_WEEKDAYS):
        numbered = numbered.replace(name, str(number))
    days: list[int] = []
    for part in numbered.split(","):
        match = _WEEKDAY_RANGE.fullmatch(part)
        if not match:
            raise ValueError(f"{field!r} is not a day of the week")
        first, last, step = match.groups()
        days += range(int(first or 0), int(last or (first if first and not step else 6)) + 1, int(step or 1))
    return ",".join(_WEEKDAYS[day % 7] for day in days)


def checked_schedule(schedule: str) -> str:
    try:
        if len(schedule.split()) == 5:
            if not trigger_for(schedule).get_next_fire_time(None, clock.now()):
                raise ValueError("there is no such day, so it would never run")
        else:
            parse_duration(schedule)
    except ValueError as error:
        raise ValueError(
            f"expected an interval such as 15m or a cron expression such as '0 * * * *' ({error})"
        ) from None
    return schedule

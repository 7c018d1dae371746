"""The time, always in UTC. Callers use `clock.now()`, so that a test can move it."""

from datetime import UTC, date, datetime, timedelta

JUMP_DOUBTED_FOR = timedelta(days=14)

# The times that it may be, the earliest first and the clock's own last. Each is in epoch seconds, and is paired with
# the seconds of running since the clock jumped away from it.
Readings = list[tuple[int, int]]


def now() -> datetime:
    return datetime.now(UTC)


def start_of_day(moment: datetime) -> datetime:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)


def start_of(day: date) -> datetime:
    return datetime(day.year, day.month, day.day, tzinfo=UTC)


def until_midnight(moment: datetime) -> timedelta:
    return start_of_day(moment) + timedelta(days=1) - moment


def with_reading(earlier: Readings, moment: datetime, longest_step: timedelta) -> Readings:
    """The times that it may be, once what the clock says at this run is taken in.

    A step longer than `longest_step` may be downtime or a wrong clock, and nothing on the machine tells which. So the
    time from before such a jump is kept, and advanced by the ordinary steps, until runs have gone on for
    JUMP_DOUBTED_FOR. However far a clock jumps, it cannot bring that about sooner than by one step.
    """
    latest, longest = int(moment.timestamp()), int(longest_step.total_seconds())
    step = max(0, latest - earlier[-1][0])
    carried = [(time + (step if step <= longest else 0), age + min(step, longest)) for time, age in earlier]
    doubts = [(time, age) for time, age in carried if time < latest and age <= JUMP_DOUBTED_FOR.total_seconds()]
    return [*doubts, (latest, 0)]

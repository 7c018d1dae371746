"""The time, always in UTC. Callers use `clock.now()`, so that a test can move it."""

from datetime import UTC, datetime, timedelta


def now() -> datetime:
    return datetime.now(UTC)


def start_of_day(moment: datetime) -> datetime:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)


def until_midnight(moment: datetime) -> timedelta:
    return start_of_day(moment) + timedelta(days=1) - moment

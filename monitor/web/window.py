"""The stretch of time that a page shows, and its division into bars."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from math import ceil

from monitor.common import clock
from monitor.config.base import parse_duration
from monitor.errors import BadRowError, ConfigError
from monitor.traces.cells.times import EPOCH, read_time
from monitor.warehouse.reader import TICK, Period
from monitor.web.formats import iso, moment

ALL = "all"
PRESETS = {
    "1h": "Last hour",
    "6h": "Last 6 hours",
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
    "90d": "Last 90 days",
    ALL: "All time",
}
MOST_BARS = 48
_STEPS = [timedelta(minutes=minutes) for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)]
_LAST_YEAR = 2999


@dataclass(frozen=True)
class Window(Period):
    """A period with both bounds. `preset` is the `range` in the address that gave them, if any."""

    since: datetime
    until: datetime
    preset: str | None = None

    @property
    def title(self) -> str:
        if self.preset:
            return PRESETS.get(self.preset, f"Last {self.preset}")
        return f"{moment(self.since)} to {moment(self.until)}"

    @property
    def query(self) -> dict[str, str]:
        return {"range": self.preset} if self.preset else {"since": iso(self.since), "until": iso(self.until)}

    @cached_property
    def step(self) -> timedelta:
        least = (self.until - self.since) / MOST_BARS
        return next((step for step in _STEPS if step >= least), timedelta(days=ceil(least / timedelta(days=1))))

    @property
    def bar_sql(self) -> str:
        """The number of the bar that a row's timestamp falls in."""
        return f"epoch_us(timestamp) // {self.step // TICK}"

    @cached_property
    def bars(self) -> dict[int, "Window"]:
        """By the number of steps since 1970. The first and the last are cut to the window."""
        numbers = range((self.since - EPOCH) // self.step, -((EPOCH - self.until) // self.step))
        return {n: self.within(self.start_of(n), self.start_of(n + 1)) for n in numbers}

    def start_of(self, bar: int) -> datetime:
        return EPOCH + bar * self.step

    def within(self, since: datetime, until: datetime) -> "Window":
        return Window(max(since, self.since), min(until, self.until))


def day_of(day: date) -> Window:
    start = EPOCH + (day - EPOCH.date())
    return Window(start, start + timedelta(days=1))


def window_of(params: Mapping[str, str], stored_days: list[date], default: str | None = None) -> Window:
    """From `since` and `until` if either is given, and otherwise from `range`."""
    now = clock.now()
    since, until = (_time_in(params, name) for name in ("since", "until"))
    starts = [day_of(day).since for day in stored_days] or [clock.start_of_day(now)]
    everything = Window(min(*starts, clock.start_of_day(now)), max(now, max(starts) + timedelta(days=1)), ALL)
    if since or until:
        until = until or now
        since = since or min(everything.since, until - timedelta(days=1))
        if since >= until:
            raise ConfigError(f"The time range must start before it ends, and {iso(since)} is not before {iso(until)}.")
        return Window(since, until)
    preset = params.get("range") or default or _fitting(starts, now)
    try:
        return everything if preset == ALL else Window(now - parse_duration(preset), now, preset)
    except ValueError as error:
        raise ConfigError(f"range: {error}.") from None


def _fitting(days: list[datetime], now: datetime) -> str:
    """A range that neither squeezes a young monitor into one bar nor leaves a quiet one empty."""
    if not any(now - timedelta(days=30) <= day <= now for day in days):
        return ALL
    return next((preset for preset in ("24h", "7d") if min(days) >= now - parse_duration(preset)), "30d")


def _time_in(params: Mapping[str, str], name: str) -> datetime | None:
    text = params.get(name, "")[:64]
    try:
        # An offset's "+" that was not encoded arrives as a space.
        time = read_time(f"{text[:-6]}+{text[-5:]}" if "T" in text and text[-6:-5] == " " else text)
    except BadRowError:
        time = None
    if text and not (time and EPOCH.year <= time.year <= _LAST_YEAR):
        raise ConfigError(f"{name} must be a time such as 2026-03-14T09:30:00Z, not {text!r}.")
    return time

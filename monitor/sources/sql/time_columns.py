"""Comparing a moment with a column, in whichever way the column holds times."""

import math
import re
from collections.abc import Callable, Sequence
from datetime import MAXYEAR, MINYEAR, UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from monitor.errors import BadRowError
from monitor.traces.cells.times import read_time

# Gives a value that every row from that moment on is at or above. It may let in some earlier rows.
Floor = Callable[[datetime], Any]

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_BEYOND_PYTHON = re.compile(r"\d{5,}-\d\d-\d\d|.*\bBC\b")
_WIDEST_OFFSET = timedelta(hours=14)
_CLOCK_CHANGE = timedelta(hours=1)
_EARLIEST_EPOCH_SECONDS = 1e9  # smaller numbers are counters


def floor_for(values: Sequence[Any], timezone: str) -> Floor | None:
    """Going by some of the column's values. None if they are no times, or do not sort as times."""
    zone, ways = ZoneInfo(timezone), {_way(value) for value in values} - {"unreadable"}
    floors: dict[str, Floor] = {
        "aware": lambda moment: moment,
        "naive": lambda moment: (moment.astimezone(zone) - _CLOCK_CHANGE * (timezone != "UTC")).replace(tzinfo=None),
        "date": lambda moment: moment.astimezone(zone).date(),
        "text": lambda moment: (moment.astimezone(UTC) - _WIDEST_OFFSET).date().isoformat(),
    }
    floors |= {unit: partial(_since_epoch, count) for unit, count in _PER_SECOND.items()}
    return floors.get(ways.pop()) if len(ways) == 1 else None


def _since_epoch(per_second: int, moment: datetime) -> int:
    return int(moment.timestamp()) * per_second


def _way(value: Any) -> str:
    if isinstance(value, date) and value.year in (MINYEAR, MAXYEAR):  # DuckDB's infinity, which has no zone
        return "unreadable"
    if isinstance(value, str) and _BEYOND_PYTHON.match(value):
        return "unreadable"
    if isinstance(value, datetime):
        return "aware" if value.tzinfo else "naive"
    if isinstance(value, date):
        return "date"
    if isinstance(value, str):
        return "text" if _ISO_DATE.match(value) else "other" if re.search(r"\d", value) else "unreadable"
    try:
        moment = read_time(value) if isinstance(value, int | float | Decimal) else None
    except BadRowError:
        return "unreadable"
    if moment is None or moment.timestamp() < _EARLIEST_EPOCH_SECONDS:
        return "other"
    return next((unit for unit, n in _PER_SECOND.items() if math.isclose(value, moment.timestamp() * n)), "other")

"""Timestamps in their many spellings. Nothing is guessed, or taken from today's date or the host's zone."""

import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any, Literal

from monitor.errors import BadRowError, Cause
from monitor.traces.cells.jsontext import as_text
from monitor.traces.cells.values import half_width

DateOrder = Literal["day_first", "month_first"]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")
_SPREADSHEET_DAYS = (36526, 73051)  # the years 2000 to 2099
_UNREADABLE = "is not a date and time; write it as ISO 8601, such as 2027-01-31T14:05:00Z, or as epoch time"
_NOT_A_TIME = Cause("source", "Their times cannot be read; write them as ISO 8601, or set source.columns.timestamp.")
_LOST_DIGITS = Cause("source", "Their times were rounded by a spreadsheet; export that column as text.")
_AMBIGUOUS_DATE = Cause("source", "Their dates can be read two ways; set source.date_order.")
_OTHER_DATE_ORDER = Cause("source", "Their dates have day and month in the other order; check source.date_order.")
_UNKNOWN_ZONE = Cause("source", "Their times name a zone that is unknown or ambiguous; set source.timezone.")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?(e\+?\d+)?", re.I)
_COMPACT = re.compile(r"20\d\d[01]\d[0-3]\d(?:\d{4}|\d{6})?")
_NUMERIC_DATE = re.compile(r"(?<![\d:.])(\d{1,4})([-/.]) ?(\d{1,2})\2 ?(\d{4}|\d\d?)(?![\d])\.?,?")
_CJK_DATE = re.compile(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일] ?")
_ACCESS_LOG = re.compile(r"^\[?(\d\d?/[A-Za-z]{3}/\d{4}):([^\]]*)\]?$")
_MONTH_NAME = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.I)
# dateutil reads "GMT+2" the POSIX way, as two hours behind. No logger means that.
_BESIDE_OFFSET = re.compile(
    r"(?:GMT|UTC) ?(?=[+-]\d)|(?<=[+-]\d{4}) (?:\(.*\)|[A-Z]{3,5}\b.*)$|(?<=[\dZ])\[[\w/+-]+\]$"
)
_ZONE_HOURS = (
    {"UT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}  # Europe
    | {"JST": 9, "KST": 9, "AEST": 10, "AEDT": 11}  # Asia and Australia
    | {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}  # North America
)
# A part that the text lacks comes out differently under these two.
_DEFAULTS = (datetime.fromisoformat("2000-01-01"), datetime.fromisoformat("2004-03-02"))


def read_time(value: Any, zone: tzinfo = UTC, date_order: DateOrder | None = None) -> datetime | None:
    """The moment in UTC, or None for an empty cell. The error's message continues a sentence about the value."""
    try:
        if isinstance(value, str):
            moment = _from_text(half_width(value).strip(), zone, date_order)
        elif isinstance(value, datetime):
            moment = value
        elif type(value) in (int, float):
            moment = _from_number(value) if value == value else None
        elif isinstance(value, date):
            moment = datetime.combine(value, datetime.min.time())
        else:
            moment = _from_text(as_text(value), zone, date_order)
        if moment is None or moment.tzinfo is UTC:
            return moment
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    except (ValueError, ArithmeticError):
        raise BadRowError(_UNREADABLE, cause=_NOT_A_TIME) from None


def time_or_none(value: Any, zone: tzinfo = UTC, date_order: DateOrder | None = None) -> datetime | None:
    """Like `read_time`, but None if unreadable: for a time that is not worth losing the request for."""
    try:
        return read_time(value, zone, date_order)
    except BadRowError:
        return None


def _from_number(number: float) -> datetime:
    if _SPREADSHEET_DAYS[0] <= number < _SPREADSHEET_DAYS[1]:
        return _SPREADSHEET_EPOCH + timedelta(milliseconds=round(number * 86_400_000))
    if (number < 1e8 or 2e11 < number < 2.1e11 or 2e13 < number < 2.1e13) and number == int(number):
        digits = str(int(number))
        if _COMPACT.fullmatch(digits):
            return datetime.fromisoformat(f"{digits[:8]}T{digits[8:] or '00'}")
    if number < 1e8:
        raise ValueError
    if number < 3e11:
        return EPOCH + timedelta(0, number)
    if number < 3e14:
        return EPOCH + timedelta(milliseconds=number)
    return EPOCH + timedelta(microseconds=number if number < 3e17 else int(number) // 1000)


def _from_text(text: str, zone: tzinfo, date_order: DateOrder | None) -> datetime | None:
    if not text:
        return None
    if len(text) > 100:
        raise ValueError
    if text[4:5] != "-" and (number := _NUMBER.fullmatch(text)):
        text = text.replace(",", ".")
        if number[1] and len(Decimal(text).as_tuple().digits) < 9:
            raise BadRowError(
                "has lost its last digits, as in a spreadsheet; export the column as text", cause=_LOST_DIGITS
            )
        return _from_number(int(text) if text.isdecimal() else float(text))
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        pass
    text = _BESIDE_OFFSET.sub("", _ACCESS_LOG.sub(r"\1 \2", _CJK_DATE.sub(r"\1-\2-\3 ", " ".join(text.split()))))
    if not _MONTH_NAME.search(text):
        found = _NUMERIC_DATE.search(text)
        if not found:
            raise ValueError
        day = _numeric_date(found[1], found[3], found[4], date_order)
        clock = f"{text[: found.start()]} {text[found.end() :]}".strip().removeprefix("T")
        if clock and ":" not in clock and not clock.lower().endswith("m"):
            clock = clock.replace(".", ":", 2)
        text = f"{day} {clock}".strip()
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
    return _from_words(text, zone)


def _numeric_date(first: str, second: str, third: str, date_order: DateOrder | None) -> date:
    a, b, c = int(first), int(second), int(third)
    if len(first) == 4:
        return date(a, b, c)
    year = c if len(third) == 4 else 2000 + c
    readings = {"day_first": (year, b, a), "month_first": (year, a, b)}
    if date_order:
        if readings[date_order][1] > 12:
            raise BadRowError(
                f"is not a date when read {date_order}; check the source's date_order", cause=_OTHER_DATE_ORDER
            )
        return date(*readings[date_order])
    if len(third) < 4 and len(first) == 2:
        readings["year_first"] = (2000 + a, b, c)
    possible = {parts for parts in readings.values() if 1 <= parts[1] <= 12 and 1 <= parts[2] <= 31}
    if len(possible) > 1:
        raise BadRowError(
            "is an ambiguous date; set the source's date_order to day_first or month_first", cause=_AMBIGUOUS_DATE
        )
    if not possible:
        raise ValueError
    return date(*possible.pop())


def _from_words(text: str, zone: tzinfo) -> datetime:
    from dateutil import parser  # slow to import, and most logs never need it

    def zone_named(name: str | None, offset: int | None) -> tzinfo | None:
        if offset is not None:
            return timezone(timedelta(seconds=offset))
        if name is None:
            return None
        for month in (1, 7):
            sample = datetime(2025, month, 1, tzinfo=zone)
            if sample.tzname() == name:
                return timezone(sample.utcoffset() or timedelta())
        if name not in _ZONE_HOURS:
            raise BadRowError(
                f"names the zone {name}, which is ambiguous; set the source's timezone to that zone",
                cause=_UNKNOWN_ZONE,
            )
        return timezone(timedelta(hours=_ZONE_HOURS[name]))

    one, other = (parser.parse(text, default=default, tzinfos=zone_named) for default in _DEFAULTS)
    if one != other:
        raise BadRowError("lacks its year, month or day; write the whole date", cause=_NOT_A_TIME)
    if f"{one.year}" not in text:  # dateutil would pick the century by today's date
        return one.replace(year=2000 + one.year % 100)
    return one

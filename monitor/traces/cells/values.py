"""Ids, numbers, statuses and errors, from cells that may hold them as text."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from monitor.traces.cells.jsontext import as_dict, as_text, decoded, first_of

_INT64 = 2**63
_PLAIN = re.compile(r"\+?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.I)
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.' \u00a0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,](\d+))?")
_DECIMAL_COMMA = re.compile(r"\d+,\d+")
_DOTTED_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:\.\d{3})+(?![\d.])")
_WITH_UNIT = re.compile(r"([\d.,' ]*\d) ?([a-zµμ]+)")
_DOLLARS = re.compile(r"(?:US)?\$|USD")
_WHOLE_FLOAT = re.compile(r"-?(?:0|[1-9]\d*)\.0")
_HTTP_STATUS = re.compile(r"(?:http\S* ?)?([1-5]\d\d)\b(?!,)", re.I)
_FAILURE = re.compile(
    r"(?<!no.)error|fail|exception|time.?out|timed.out|cancel|abort|unavailable|exceeded|exhausted|rate.?limit|fatal"
    r"|^(?:err|false)$",
    re.I,
)
_STATUS_KEYS = ("status_code", "statusCode", "code", "status", "state", "value")
_NO_ERROR = frozenset(
    {"0", "0.0", "false", "f", "no", "n", "ok", "success"}
    | {"", "none", "null", "nil", "nan", "n/a", "#n/a", "na", "-", "\\n"}  # an empty cell
)
_MISSING = frozenset(("", "NULL", "null", "None", "NaN", "nan", "\\N", "N/A", "#N/A"))  # as exports write an empty cell
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)} | {0x3000: ord(" ")}
MILLISECONDS_IN = {
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1.0),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1e3),
    **dict.fromkeys(("us", "µs", "μs", "micros"), 1e-3),
    "ns": 1e-6,
    "min": 6e4,
}


def half_width(text: str) -> str:
    """The text with ASCII for each digit, sign and letter that an East Asian keyboard typed in full width."""
    return text if text.isascii() else text.translate(_FULL_WIDTH)


def read_label(value: Any) -> str | None:
    text = (value if type(value) is str else as_text(value)).strip()
    return None if text in _MISSING else text


def read_id(value: Any) -> str | None:
    """The cell as an id. 1, 1.0, "1" and "1.0" are one: a column of integers with a gap is often saved as floats."""
    if type(value) is not str:
        if isinstance(value, float | Decimal) and Decimal(value).is_finite() and value == int(value):
            value = int(value)
        elif isinstance(value, bytes) and len(value) == 16 and not value.isascii():
            value = UUID(bytes=value)
        value = as_text(value)
    text: str = value.strip()
    if text in _MISSING:
        return None
    return text[:-2] if text.endswith(".0") and _WHOLE_FLOAT.fullmatch(text) else text


def with_decimal_point(text: str) -> str:
    """A number from a file with decimal commas, rewritten with a point. One that plainly has a point stays."""
    text = half_width(text)
    if len(text) > 40 or 0 <= text.find(",") < text.find("."):
        return text
    return _DOTTED_THOUSANDS.sub(lambda found: found[0].replace(".", ""), text).replace(",", ".")


def read_number(value: Any, *, whole: bool = False) -> float | None:
    """A number that is not negative, or None. "1,234" has two readings, unless it must be `whole`."""
    if isinstance(value, str):
        value = _number_in(half_width(value).strip(), whole)
    elif isinstance(value, Decimal):
        value = float(value) if value.is_finite() else None
    return value if type(value) in (int, float) and 0 <= value < _INT64 else None


def _number_in(text: str, whole: bool) -> float | None:
    if len(text) > 40:
        return None
    if text.isdecimal():
        return int(text)
    grouped = _GROUPED.fullmatch(text)
    if _PLAIN.fullmatch(text) and not (grouped and whole):
        return float(text)
    if grouped:
        if not whole and _DECIMAL_COMMA.fullmatch(text):
            return None
        units = text[: grouped.start(2) - 1] if grouped[2] else text
        return float(f"{units.replace(grouped[1], '')}.{grouped[2] or 0}")
    return float(text.replace(",", ".")) if _DECIMAL_COMMA.fullmatch(text) else None


def read_count(value: Any) -> int | None:
    if type(value) is int:
        return value if 0 <= value < _INT64 else None
    number = None if value is None else read_number(value, whole=True)
    return int(number) if number is not None and number == int(number) else None


def read_cost(value: Any) -> float | None:
    number = read_number(_DOLLARS.sub("", half_width(value)) if isinstance(value, str) else value)
    return None if number is None else float(number)


def read_milliseconds(value: Any, scale: float | None = 1.0) -> int | None:
    """A duration. `scale` is the milliseconds in the column's unit; if None, the value must name its own unit."""
    if isinstance(value, timedelta):
        value, scale = value.total_seconds(), 1e3
    elif (
        isinstance(value, str)
        and len(value) <= 40
        and (found := _WITH_UNIT.fullmatch(half_width(value).strip().lower()))
    ):
        value, scale = found[1], MILLISECONDS_IN.get(found[2])
    number = read_number(value)
    if number is None or scale is None or number * scale >= _INT64:
        return None
    return round(number * scale)


def read_status(value: Any) -> tuple[int | None, str | None]:
    """The status code, and the error that the status stands for."""
    code = read_count(value)
    if code is None:
        if isinstance(held := decoded(value), dict | list):  # its keys may be named `error` whatever happened
            inner = first_of(as_dict(held), _STATUS_KEYS)
            code, failure = (None, None) if inner is None or isinstance(inner, dict | list) else read_status(inner)
            return code, read_error(as_dict(held).get("error")) or failure
        text = as_text(value).strip()
        found = _HTTP_STATUS.match(start := half_width(text[:80]))
        if not found:
            return None, f"status {text}" if _FAILURE.search(start) else None
        code = int(found[1])
    return code if code < 2**31 else None, f"status {code}" if code >= 400 else None


def says_no(value: Any) -> bool:
    return half_width(as_text(value)).strip().lower() in ("false", "0", "0.0", "no", "f", "n")


def read_error(value: Any) -> str | None:
    """The message in an error cell or object; None for the many ways of writing "no error"."""
    value = decoded(value)
    if not value:
        return None
    if isinstance(value, dict):
        if all(not held or as_text(held).strip().lower() in _NO_ERROR for held in value.values()):
            return None
        details = as_dict(value.get("error")) or value
        kind = as_text(first_of(details, ("error_code", "type", "code")))
        message = as_text(first_of(details, ("message", "detail", "error")))
        return ": ".join(filter(None, (kind, message))) or as_text(value)
    text = as_text(value).strip()
    word = half_width(text).lower()
    if word in ("true", "1", "1.0", "yes", "t", "y"):
        return "the request failed"
    return None if word in _NO_ERROR else text

"""JSON in and out, as loggers really write it, and safe ways into a value of unknown shape."""

import base64
import json
import math
import re
from collections.abc import Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any

import orjson

from monitor.errors import BadRowError, Cause

MAX_NESTING = 1024  # orjson's own limit
_MAX_WRITTEN_NESTING = 200
_TOO_DEEP = f"the JSON is nested too deeply (the limit is {MAX_NESTING:,} levels)"
MISENCODED = "the text is in another encoding; save it as UTF-8, or name its encoding in source.encoding"
WRONG_ENCODING = Cause("source", "Their text is in another encoding, such as Excel's cp1252; set source.encoding.")
_NOT_JSON = Cause("source", "They are not valid JSON; check what else writes to the log, and whether lines are cut.")
_SURROGATE = re.compile("[\ud800-\udfff]")
_EXACT_INTS = 2.0**63
opens_json = re.compile(r'\s*+(?:\{\s*+["}]|\[\s*+(?:["\[\]]|\{\s*+["}]))').match


def parse_json(data: bytes | str) -> Any:
    """The value in a JSON text. NaN and Infinity are read as null, and half a surrogate pair as U+FFFD."""
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg or "recursion" in error.msg:
            raise BadRowError(_TOO_DEEP, cause=_NOT_JSON) from None
        return _parse_leniently(data)
    # orjson rounds integers past 64 bits, which would change a row's id.
    for row in value if type(value) is list else (value,):
        if type(row) is dict:
            for cell in row.values():
                if type(cell) is float and abs(cell) >= _EXACT_INTS:
                    return _parse_leniently(data)
    return value


def _parse_leniently(data: bytes | str) -> Any:
    try:
        text = data if isinstance(data, str) else str(data, "utf-8")
        value = json.loads(text.removeprefix("\ufeff"), parse_constant=lambda _: None, parse_int=_integer)
        written = json.dumps(value, ensure_ascii=False)
        return json.loads(clean(written)) if _SURROGATE.search(written) else value
    except UnicodeDecodeError:
        raise BadRowError(MISENCODED, cause=WRONG_ENCODING) from None
    except json.JSONDecodeError as error:
        raise BadRowError(
            f"not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1:,}", cause=_NOT_JSON
        ) from None
    except RecursionError:
        raise BadRowError(_TOO_DEEP, cause=_NOT_JSON) from None


def _integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= 600 else digits  # converting more digits takes quadratic time


def to_json(value: Any) -> str:
    """Compact JSON text for anything that a file or database can yield."""
    try:
        return orjson.dumps(value, default=_stand_in).decode()
    except orjson.JSONEncodeError:
        return orjson.dumps(_writable(value, _MAX_WRITTEN_NESTING)).decode()


def _stand_in(value: Any) -> Any:
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            return str(value, "utf-8")
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    if isinstance(value, Decimal):
        return orjson.Fragment(str(value)) if value.is_finite() else None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, tuple):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _writable(value: Any, depth: int) -> Any:
    if value is None or type(value) in (bool, float, orjson.Fragment):
        return value
    if isinstance(value, str):
        return clean(str(value))
    if isinstance(value, int):
        return orjson.Fragment(str(Decimal(value)))
    if not depth:
        return "[cut: nested too deeply]"
    if isinstance(value, dict):
        return {clean(as_text(key)): _writable(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_writable(item, depth - 1) for item in value]
    return _writable(_stand_in(value), depth - 1)


def clean(text: str) -> str:
    """The text with no lone surrogate, which UTF-8 cannot hold."""
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text)
    return text


def as_text(value: Any) -> str:
    """Text as it is, nothing as the empty string, and any other value as JSON."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    text = to_json(value)
    return str(orjson.loads(text)) if text[0] == '"' else text


def decoded(value: Any) -> Any:
    """The object or list that a JSON text holds. Any other value comes back as it is."""
    if isinstance(value, bytes):
        value = as_text(value)
    if isinstance(value, str) and opens_json(value):
        try:
            return parse_json(value)
        except BadRowError:
            return value
    return value


def as_dict(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_str(value: Any) -> str:
    return value if isinstance(value, str) else ""


def dicts_in(value: Any) -> list[dict[Any, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_mapping(value: Any) -> dict[Any, Any]:
    """An object, whether it is stored as one, as JSON text, or as a Parquet map's list of pairs."""
    value = decoded(value)
    if isinstance(value, list):
        return {pair[0]: pair[1] for pair in value if type(pair) is tuple and len(pair) == 2 and type(pair[0]) is str}
    return as_dict(value)


def first_of(mapping: Mapping[Any, Any], keys: tuple[str, ...]) -> Any:
    """The first value under these keys that is neither null nor the empty string."""
    for key in keys:
        value = mapping.get(key)
        if value is not None and value != "":
            return value
    return None


def shown(value: Any) -> str:
    """A value as an error message quotes it."""
    text = clean(as_text(value))
    return repr(text if len(text) <= 60 else text[:60] + "…")


def listed(names: Sequence[Any]) -> str:
    """Names of columns or tables as an error message lists them."""
    return clean(", ".join(as_text(name)[:60] for name in names[:40])) + (", …" if len(names) > 40 else "")

"""Copies an application's values into JSON data of bounded size, before the application can change them."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain, islice
from pathlib import PurePath
from typing import Any
from uuid import UUID

from monitor.traces.cells.jsontext import decoded, to_json

LONGEST_VALUE = 1_000_000  # characters
HIDDEN = "[hidden]"
_ITEM_COST = 16
_DEEPEST = 32
_LONGEST_PARSED = 16 * LONGEST_VALUE
# The longest text and the most items in a collection, tried in turn until the whole fits.
_SIZE_LIMITS = ((LONGEST_VALUE, 60_000), (200_000, 2_000), (20_000, 400), (2_000, 100), (200, 20), (50, 4))
_SECRET_ENDINGS = (
    *("api_key", "api-key", "apikey", "access_key", "secret_key", "private_key", "password", "secret"),
    *("authorization", "credentials", "cookie", "access_token", "auth_token", "api_token", "refresh_token"),
)
_RECORDED_AS_TEXT = (date, time, timedelta, Decimal, UUID, PurePath)


class _TooLargeError(Exception):
    pass


def plain(value: Any, *, open_objects: bool = True, room: int = LONGEST_VALUE) -> Any:
    """Data that JSON can hold. No iterator is consumed and no `repr` is called: either may have effects.

    Pydantic models and dataclasses give their fields. Other objects give their public attributes if `open_objects`,
    and otherwise only their class: among a function's arguments they are clients and connections.
    """
    if type(value) is str:
        return shortened(value, room)
    for longest, most in _SIZE_LIMITS:
        try:
            return _Copier(min(longest, room), most, room, open_objects).copy(value)
        except _TooLargeError:
            continue
    return "[cut: too large]"


def text_of(value: Any, *, open_objects: bool = True) -> str:
    copied = plain(value, open_objects=open_objects)
    return copied if isinstance(copied, str) else to_json(copied)


def is_secret(name: str) -> bool:
    return name.lower().endswith(_SECRET_ENDINGS)


def shortened(text: str, longest: int = LONGEST_VALUE) -> str:
    """JSON is shortened value by value, so that it stays JSON."""
    if len(text) <= longest:
        return text
    if len(text) <= _LONGEST_PARSED and (parsed := decoded(text)) is not text:
        return to_json(plain(parsed, room=longest))
    return _without_middle(text, longest)


def _without_middle(text: str, longest: int) -> str:
    if len(text) <= longest:
        return text
    half = longest // 2
    return f"{text[:half]}[cut: {len(text) - 2 * half:,} characters]{text[-half:]}"


class _Copier:
    def __init__(self, longest: int, most: int, room: int, open_objects: bool) -> None:
        self._longest, self._most, self._room, self._open_objects = longest, most, room, open_objects
        self._above: list[int] = []

    def copy(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            value = _without_middle(value, self._longest)
            self._room -= len(value)
        self._room -= _ITEM_COST
        if self._room < 0:
            raise _TooLargeError
        if kind is str or kind is float or kind is bool or value is None:
            return value
        if kind is int:
            return value if value.bit_length() < 1024 else "[cut: too large]"
        if id(value) in self._above or len(self._above) >= _DEEPEST:
            return "[cut: nested too deeply]"
        self._above.append(id(value))
        try:
            return self._fields(value) if kind is dict else self._other(value)
        except _TooLargeError:
            raise
        except Exception:  # the object's own code failed, or another thread changed it
            return f"<{kind.__name__} object>"
        finally:
            self._above.pop()

    def _other(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, (list, tuple, set, frozenset, deque)):
            return self._items(value)
        if issubclass(kind, Enum):
            return self.copy(value.value)
        if issubclass(kind, (str, *_RECORDED_AS_TEXT)):
            return self.copy(str.__str__(str(value)))
        if issubclass(kind, (int, float)):
            return self.copy(int(value) if issubclass(kind, int) else float(value))
        if issubclass(kind, (bytes, bytearray)):
            return f"<bytes object of length {len(value)}>"
        if issubclass(kind, Mapping):
            return self._fields(value)
        if kind.__module__ == "numpy" and value.size <= self._most:
            return self.copy(value.tolist())
        if fields := self._attributes(value):
            return self._fields({name: item for name, item in fields.items() if item is not None and name[0] != "_"})
        return f"<{kind.__name__} object>"

    def _attributes(self, value: Any) -> Mapping[str, Any] | None:
        kind = type(value)
        if hasattr(kind, "__pydantic_fields__"):
            declared = kind.__pydantic_fields__
            shown = {name: item for name, item in vars(value).items() if name not in declared or declared[name].repr}
            return shown | (getattr(value, "__pydantic_extra__", None) or {})
        if dataclasses.is_dataclass(kind):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind) if field.repr}
        # What an object holds in turn may be anything, up to the whole application.
        is_near = len(self._above) <= 3
        return getattr(value, "__dict__", None) if self._open_objects and is_near and not callable(value) else None

    def _items(self, items: Any) -> list[Any]:
        if (extra := len(items) - self._most) > 0:
            # The end matters as much as the start: it holds a conversation's latest message.
            half = self._most // 2
            last = items[-half:] if isinstance(items, list | tuple) else islice(items, half + extra, None)
            items = chain(islice(items, half), [f"[cut: {extra:,} items]"], last)
        return [self.copy(item) for item in items]

    def _fields(self, fields: Mapping[Any, Any]) -> dict[str, Any]:
        copied = {}
        for key, item in islice(fields.items(), self._most):
            if type(key) is not str or len(key) > _ITEM_COST:
                key = self.copy(key)
                key = key if type(key) is str else to_json(key)
            copied[key] = self.copy(HIDDEN if is_secret(key) else item)
        if (extra := len(fields) - self._most) > 0:
            copied["[cut]"] = f"{extra:,} items"
        return copied

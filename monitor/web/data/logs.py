"""Pages of requests, newest first. A page starts at a key, not an offset, so the last costs what the second does."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from monitor.errors import ConfigError
from monitor.traces.span import EPOCH
from monitor.web.data.filters import Filters, with_hashes
from monitor.web.data.reader import Reader, Row
from monitor.web.data.window import Window

PAGE_ROWS = 50
SHOWN_CHARACTERS = 400
_TICK = timedelta(microseconds=1)
_WIDENING = 8


class Key(NamedTuple):
    """A request's place in the order. The hash settles equal times."""

    time_us: int
    id_hash: int

    @property
    def time(self) -> datetime:
        return EPOCH + self.time_us * _TICK

    def __str__(self) -> str:
        return f"{self.time_us}_{self.id_hash}"


def parse_key(text: str | None) -> Key | None:
    if text and not re.fullmatch("[0-9]{1,16}_[0-9]{1,19}", text):
        raise ConfigError(f"{text!r:.60} is not a place in the list; go back to its first page.")
    return Key(*map(int, text.split("_"))) if text else None


@dataclass(frozen=True, slots=True)
class Page:
    rows: list[Row]
    total: int | None  # counted on the first page alone, which has to look at the whole window for it
    newer: Key | None
    older: Key | None


def page_of(reader: Reader, window: Window, filters: Filters, before: Key | None, after: Key | None) -> Page:
    total = None
    if after and len(keys := keys_past(reader, window, filters, after, PAGE_ROWS + 1, newer=True)) > PAGE_ROWS:
        keys, more = keys[PAGE_ROWS - 1 :: -1], True
    else:
        if before:
            keys = keys_past(reader, window, filters, before, PAGE_ROWS + 1, newer=False)
        else:
            total, keys = _first_keys(reader, window, filters.where(), filters, PAGE_ROWS + 1, 1)
        keys, more = keys[:PAGE_ROWS], len(keys) > PAGE_ROWS
    newer = None if total is not None else keys[0] if keys else before
    return Page(_with_verdicts(reader, keys), total, newer, keys[-1] if more else None)


def keys_past(reader: Reader, window: Window, filters: Filters, start: Key, most: int, *, newer: bool) -> list[Key]:
    """The nearest keys on one side of `start`, looked for in ever longer stretches of time."""
    sign, beyond = (-1, ">") if newer else (1, "<")
    where = f"{filters.where()} AND (epoch_us(timestamp), id_hash) {beyond} ({start.time_us}, {start.id_hash})"
    keys: list[Key] = []
    for stretch in _stretches(window, start.time, newer):
        keys += _first_keys(reader, stretch, where, filters, most - len(keys), sign)[1]
        if len(keys) == most:
            break
    return keys


def _stretches(window: Window, start: datetime, newer: bool) -> Iterator[Window]:
    rest = window.within(start, window.until) if newer else window.within(window.since, start + _TICK)
    length = timedelta(hours=6)
    while rest.since < rest.until:
        length = min(length, rest.until - rest.since)
        cut = rest.since + length if newer else rest.until - length
        earlier, later = Window(rest.since, cut), Window(cut, rest.until)
        stretch, rest = (earlier, later) if newer else (later, earlier)
        yield stretch
        length *= _WIDENING


def _first_keys(
    reader: Reader, window: Window, where: str, filters: Filters, most: int, sign: int
) -> tuple[int, list[Key]]:
    [found] = reader.rows("log_keys", window, where, most=most, sign=sign, **filters.query)
    return found["total"], [Key(sign * time_us, sign * hashed) for time_us, hashed in found["keys"] or ()]


def span_of(first: datetime, last: datetime) -> Window:
    return Window(first, last + _TICK)


def rows_at(reader: Reader, keys: list[Key]) -> list[Row]:
    if not keys:
        return []
    where = with_hashes([key.id_hash for key in keys])
    return reader.rows("log_rows", span_of(min(keys).time, max(keys).time), where, characters=SHOWN_CHARACTERS)


def _with_verdicts(reader: Reader, keys: list[Key]) -> list[Row]:
    rows: dict[str, Row] = {row["request_id"]: row | {"verdicts": {}} for row in rows_at(reader, keys)}
    if rows:
        span = span_of(min(keys).time, max(keys).time)
        for verdict in reader.rows("log_verdicts", span, ids=list(rows)):
            rows[verdict["request_id"]]["verdicts"][verdict["metric"]] = verdict
        if unjudged := [request_id for request_id, row in rows.items() if not row["verdicts"]]:
            for status in reader.rows("log_statuses", span, ids=unjudged):
                rows[status["request_id"]] |= status
    return list(rows.values())

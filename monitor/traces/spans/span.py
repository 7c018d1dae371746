"""One step of a request, in the same form whichever library recorded it."""

import base64
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

from monitor.traces.cells.jsontext import as_dict, as_mapping, as_str, as_text, dicts_in, first_of, to_json
from monitor.traces.cells.times import EPOCH, time_or_none
from monitor.traces.cells.values import read_count

_BASE64_ID = re.compile(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==")
_NO_ID = ("", "root", b"root".hex())  # "root" is NeMo Agent Toolkit's word for no parent


@dataclass(slots=True)
class Span:
    """Plain data: `to_json(spans)` writes a list of them, and `spans_of` reads it back."""

    trace_id: str
    span_id: str
    parent_id: str | None = None
    name: str = ""
    start_ns: int = 0
    end_ns: int = 0
    error: str | None = None  # set if the span's status is an error
    attributes: dict[str, Any] = field(default_factory=dict)
    events: list[dict[str, Any]] = field(default_factory=list)  # each has name, time_ns and attributes
    resource: dict[str, Any] = field(default_factory=dict)
    remote_parent: bool = False  # the parent is in another process, and may never be sent here
    fragment: bool = False  # log records: only events, which belong to the span with this id


def time_of(epoch_ns: int) -> datetime:
    return EPOCH + timedelta(microseconds=epoch_ns // 1000)


def span_id_of(value: Any) -> str | None:
    """Lower-case hex from hex, `0x` hex or base64; None for the ways of writing "no span"."""
    text = as_text(value)
    if text.endswith("=") and _BASE64_ID.fullmatch(text):
        text = base64.b64decode(text).hex()
    text = text.lower().removeprefix("0x")
    return None if text in _NO_ID or (len(text) >= 16 and not text.strip("0")) else text


def event_of(name: Any, time_ns: int, attributes: dict[str, Any]) -> dict[str, Any]:
    return {"name": as_str(name), "time_ns": time_ns, "attributes": attributes}


def failure_of(message: Any, events: list[dict[str, Any]]) -> str:
    """The text for a span whose status is an error."""
    if as_str(message):
        return as_str(message)
    for event in reversed(events):
        parts = [as_str(event["attributes"].get(key)) for key in ("exception.type", "exception.message")]
        if any(parts):
            return ": ".join(filter(None, parts))
    return "the span has an error status"


def span_from_dict(item: dict[Any, Any]) -> Span | None:
    """A span from our own stored form, MLflow's, or that of the OpenTelemetry SDK's `to_json`."""
    ids = as_dict(item.get("context")) or item
    span_id = span_id_of(ids.get("span_id"))
    if span_id is None:
        return None
    events = [
        event_of(e.get("name"), _ns(e, ("time_ns", "time_unix_nano", "timestamp")), as_mapping(e.get("attributes")))
        for e in dicts_in(item.get("events"))
    ]
    status = as_dict(item.get("status")) or item
    error = as_str(item.get("error")) or None
    if as_str(first_of(status, ("code", "status_code", "status"))).endswith("ERROR"):
        error = failure_of(first_of(status, ("message", "status_message", "description")), events)
    resource = as_dict(item.get("resource"))
    return Span(
        span_id_of(ids.get("trace_id")) or "",
        span_id,
        span_id_of(first_of(item, ("parent_id", "parent_span_id"))),
        as_str(item.get("name")),
        _ns(item, ("start_ns", "start_time_unix_nano", "start_time")),
        _ns(item, ("end_ns", "end_time_unix_nano", "end_time")),
        error,
        as_mapping(item.get("attributes")),
        events,
        as_dict(resource.get("attributes")) or resource,
        item.get("remote_parent") is True,
        item.get("fragment") is True,
    )


def _ns(item: dict[Any, Any], keys: tuple[str, ...]) -> int:
    value = first_of(item, keys)
    count = read_count(value)
    if count is None and (moment := time_or_none(value)):
        count = read_count((moment - EPOCH) // timedelta(microseconds=1) * 1000)
    return count or 0


def merged(spans: list[Span]) -> list[Span]:
    """Each span once, with its log records among its events, in order of start. The arguments are not changed."""
    by_id: dict[str, Span] = {}
    repeats: dict[str, list[Span]] = {}
    for span in spans:
        first = by_id.setdefault(span.span_id, span)
        if first is not span:
            repeats.setdefault(span.span_id, [first]).append(span)
    for span_id, copies in repeats.items():
        fullest = max(copies, key=lambda copy: (not copy.fragment, copy.end_ns, len(copy.attributes)))
        by_id[span_id] = replace(fullest, events=_all_events(copies))
    return sorted(by_id.values(), key=lambda span: (span.start_ns, -span.end_ns, span.span_id))


def _all_events(copies: list[Span]) -> list[dict[str, Any]]:
    """The events of a span's copies. Equal events in one copy are real repeats; across copies they were resent."""
    events: dict[tuple[str, int], dict[str, Any]] = {}
    for copy in copies:
        seen: Counter[str] = Counter()
        for event in copy.events:
            key = to_json(event)
            seen[key] += 1
            events.setdefault((key, seen[key]), event)
    return sorted(events.values(), key=lambda event: event["time_ns"])

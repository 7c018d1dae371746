"""The spans of one request. They are held until its root ends, since only then is its endpoint known."""

import os
import random
import threading
import time
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any

from monitor.traces.spans.span import Span
from monitor.tracing.attributes import KIND, OUTPUT_MESSAGES, RETRIEVED, SUPPORTING, Attributes
from monitor.tracing.diagnostics import drop, warn
from monitor.tracing.export import PROJECT, SpanGroup, enqueue
from monitor.tracing.settings import Settings, usable_name
from monitor.tracing.values import shortened

MOST_SPANS = 10_000
FULL_TEXT_UNTIL = 10_000_000  # characters in a request; later steps keep their figures and the ends of their text
LARGEST_REQUEST = 16_000_000
_ABRIDGED = 1_000
_SPAN_COST, _ATTRIBUTE_COST = 400, 80
_FAILED_UNNAMED = (
    "A request failed before track() named its endpoint, so its error counts under 'default'. "
    "Call configure(endpoint_name=...), or track(event_name=...) at the start of the block."
)

# Not the `random` module's own: an application that seeds it would repeat its ids, and find its numbers changed.
_ids = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ids.seed)


def new_id(bits: int) -> int:
    return _ids.getrandbits(bits) or 1


class Request:
    def __init__(self, trace_id: int, settings: Settings, capture: list[Span] | None, *, exportable: bool) -> None:
        self.use_id(trace_id)
        self.process = os.getpid()
        self.capture = capture
        self.exportable = exportable  # false until it is known to be traffic, unlike building an index
        self.root: Span | None = None  # once it has ended
        self.ended_at = 0.0
        self.tracked: Attributes | None = None
        self.handler: CodeType | None = None  # the code that opened its outermost step
        self._settings = settings
        self._event_name: str | None = None
        self._held: list[Span] = []
        self._count = self._size = self._held_size = self._left_out = 0
        self._resource: dict[str, Any] | None = None  # fixed when its first spans are exported
        self._lock = threading.RLock()

    def use_id(self, trace_id: int) -> None:
        self.trace_id, self.id = trace_id, trace_id.to_bytes(16).hex()

    def add(self, span: Span) -> None:
        """Add a span that has ended. Once the root has ended, the spans are queued for export."""
        with self._lock:
            if span.parent_id is None:
                self.root, self.ended_at = span, time.monotonic()
                if self.tracked:
                    span.attributes = _merged(span.attributes, self.tracked)
                if self._left_out:
                    span.attributes["monitor.dropped_spans"] = self._left_out
            elif self._count >= MOST_SPANS or self._size >= LARGEST_REQUEST:
                self._left_out += 1
                if self.exportable:
                    drop(1, "their request is too large", "Does one block enclose many requests?")
                return
            elif self._size >= FULL_TEXT_UNTIL:
                span.attributes = {name: _abridged(name, value) for name, value in span.attributes.items()}
            size = _size_of(span)
            self._count += 1
            self._size += size
            if self.capture is not None:
                self.capture.append(span)
                return
            self._held.append(span)
            self._held_size += size
            if self.root is None or not self.exportable:
                return
            spans, size, self._held, self._held_size = self._held, self._held_size, [], 0
        self._enqueue(spans, size)

    def track(self, event_name: str | None, attributes: Attributes) -> None:
        """Apply a `track` call. Its attributes override those of the root span."""
        with self._lock:
            earlier = (self.tracked or {}).get("input.value")
            if earlier is not None and attributes.get("input.value", earlier) != earlier:
                warn("track() was given two inputs in one request, and the last stands. A request is one outer block.")
            self.tracked, self.exportable = _merged(self.tracked or {}, attributes), True
            self._event_name = event_name or self._event_name
            if event_name and self.handler:
                self._settings.handlers.note(self.handler, event_name)
            if self._resource and self._resource[PROJECT] != self._endpoint_name():
                warn("track() came too long after its request to name the endpoint; call it inside the block.")
            root = self.root
        if root:
            self.amend(root, {})

    def amend(self, span: Span, attributes: Attributes) -> None:
        """Change a span that has ended. If it was exported already it is sent again, and readers keep the new copy."""
        with self._lock:
            changed = _merged(span.attributes, attributes)
            span.attributes = _merged(changed, self.tracked) if self.tracked and span is self.root else changed
            if self._resource is None:
                return
            # Readers keep the copy that ends later. Size cannot decide, since a change may remove attributes.
            span.end_ns += 1
        self._enqueue([replace(span)], _size_of(span))

    def _endpoint_name(self) -> str:
        return self._settings.endpoint_for(self._event_name)

    def _enqueue(self, spans: list[Span], size: int) -> None:
        enqueue(
            SpanGroup(lambda: self._with_resource(spans), len(spans), size, time.monotonic()), self._settings.exporters
        )

    def _name_a_failure(self) -> None:
        if name := self.handler and self._settings.handlers.usual(self.handler):
            self._event_name = self._event_name or usable_name(name)
        elif self.tracked is None and self._settings.names_by_event:
            warn(_FAILED_UNNAMED)

    def _with_resource(self, spans: list[Span]) -> list[Span]:
        if self.root and self.root.error and not (self._resource or self._event_name or self._settings.endpoint_name):
            self._name_a_failure()  # outside the lock, since it may read a file
        with self._lock:
            if self._resource is None:
                self._resource = dict.fromkeys((PROJECT, "service.name"), self._endpoint_name())
                if self._settings.app_version:
                    self._resource["service.version"] = self._settings.app_version
        for span in spans:
            span.resource = self._resource
        return spans


@dataclass(slots=True, eq=False)
class SpanNode:
    """A span's position in its request's tree."""

    request: Request
    span_id: str
    parent: "SpanNode | None"
    is_open: bool = True

    def is_within(self, other: "SpanNode") -> bool:
        node: SpanNode | None = self
        while node and node is not other:
            node = node.parent
        return node is not None


def _merged(attributes: Attributes, changes: Attributes) -> Attributes:
    """A new dict, since an export thread may be reading the old one. A new value removes what described the old."""
    stale: tuple[str, ...] = ()
    if "input.value" in changes:
        stale += ("input.mime_type",)
    if "output.value" in changes:
        stale += ("output.mime_type", OUTPUT_MESSAGES)
    if f"{RETRIEVED}.0.document.content" in changes:
        stale += (RETRIEVED,)
    merged = {name: value for name, value in attributes.items() if not name.startswith(stale)} | changes
    if "monitor.tracked" in changes and "output.value" in changes and merged.get(KIND) in SUPPORTING:
        merged[KIND] = "CHAIN"  # the application says that this step answered a request
    return merged


def _abridged(name: str, value: Any) -> Any:
    return shortened(value, _ABRIDGED) if type(value) is str and not name.startswith(RETRIEVED) else value


def _size_of(span: Span) -> int:
    size = _SPAN_COST + _size_of_attributes(span.attributes)
    for event in span.events:
        size += _size_of_attributes(event["attributes"])
    return size


def _size_of_attributes(attributes: Attributes) -> int:
    size = _ATTRIBUTE_COST * len(attributes)
    for value in attributes.values():
        size += len(str(value))
    return size

"""One run of a `with Tracer` block or of a traced function. Nothing here raises."""

import time
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace.propagation import _SPAN_KEY

from monitor.errors import ConfigError
from monitor.traces.span import Span
from monitor.tracing import places
from monitor.tracing.attributes import Attributes, failure
from monitor.tracing.kinds import KIND, SUPPORTING
from monitor.tracing.problems import drop, failed
from monitor.tracing.provider import add_details, start_span
from monitor.tracing.request import Place, Request

last_ended: ContextVar["weakref.ref[Request] | None"] = ContextVar("last_ended", default=None)


class Block:
    __slots__ = ("_before", "_span", "kind", "outer", "owner", "place", "record")

    def __init__(self, span: trace.Span, place: Place, record: Span, kind: str, before: context.Context) -> None:
        self._span, self.place, self.record, self.kind = span, place, record, kind
        self._before: context.Context | None = before
        self.outer = places.block_in(before)
        self.owner: object = None

    def scope(self) -> context.Context:
        """The context for the code inside it."""
        return context.Context({**(self._before or {}), _SPAN_KEY: self._span, places.BLOCK: self})

    def enter(self) -> None:
        try:
            self._before = context.get_current()
            context.attach(self.scope())
        except Exception as trouble:
            failed("enter a block", trouble)

    def describe(self, attributes_of: Callable[..., Attributes], *values: Any) -> None:
        try:
            attributes = attributes_of(*values)
            if self.place.is_open:
                self.record.attributes.update(attributes)
            else:
                self.place.request.amend(self.record, attributes)
        except Exception as trouble:
            failed("record a value", trouble)

    def leave(self, error: BaseException | None = None) -> None:
        """Put back the context from before it.

        No token is reset, because a generator may be closed from another task or thread, in the middle of another
        request. That one's context is left alone.
        """
        try:
            block = places.block_in(context.get_current())
            while block and block is not self and not isinstance(error, GeneratorExit):
                block = block.outer  # an unfinished generator inside it left its own block behind
            if block is self and self._before is not None:
                context.attach(self._before)
        except Exception as trouble:
            failed("leave a block", trouble)

    def end(self, error: BaseException | None = None) -> None:
        if not self.place.is_open:
            return
        try:
            self._end(error)
        except Exception as trouble:
            failed("end a span", trouble, spans_lost=1)

    def _end(self, error: BaseException | None) -> None:
        span, record, request = self._span, self.record, self.place.request
        self.place.is_open, self._before = False, None
        while self.outer and not self.outer.place.is_open:  # a chain of ended blocks would never be freed
            self.outer = self.outer.outer
        record.end_ns = time.time_ns()
        if isinstance(error, GeneratorExit):
            record.attributes["monitor.closed_early"] = True
        elif error is not None and not (isinstance(error, SystemExit) and not error.code):
            record.error, event = failure(error, record.end_ns)
            record.events.append(event)
        if isinstance(span, ReadableSpan):
            add_details(record, span)
        if record.error and span.is_recording():
            span.set_status(trace.StatusCode.ERROR, type(error).__name__ if error else None)
        if record.parent_id is None:
            last_ended.set(weakref.ref(request))
        request.add(record)
        if span.is_recording():
            span.end(record.end_ns)


def begin(name: str, kind: str, code: CodeType | None = None, *, start_ns: int | None = None) -> Block | None:
    """None if tracing is off or has failed. The block is not yet the current one."""
    try:
        return _begin(name, kind, code, start_ns)
    except ConfigError as trouble:
        drop(1, "the settings are not valid", trouble)
    except Exception as trouble:
        failed("start a span", trouble, spans_lost=1)
    return None


def _begin(name: str, kind: str, code: CodeType | None, start_ns: int | None) -> Block | None:
    before = context.get_current()
    above = trace.get_current_span(before).get_span_context()
    parent = places.enclosing(above.span_id, before, even_ended=kind in SUPPORTING)
    capture = parent.request.capture if parent else places.capture_in(before)
    request = parent.request if parent else places.new_request(None, capture, wanted=True)
    if request is None:
        return None
    request.wanted = True
    start_ns = start_ns or time.time_ns()  # only now: reading new settings is no part of the request
    span, is_ours = start_span(name, before, above, start_ns, captured=capture is not None)
    attributes = {KIND: kind}
    if parent is None:
        request.handler = code
        ids = span.get_span_context()
        if is_ours and not above.is_valid:
            request.use_id(ids.trace_id)
        attributes |= places.origin(ids, request)
    place = places.settle(span, request, parent)
    record = Span(request.id, place.span_id, parent.span_id if parent else None, name, start_ns, attributes=attributes)
    return Block(span, place, record, kind, before)


def enter(name: str, kind: str, code: CodeType | None) -> Block | None:
    if block := begin(name, kind, code):
        block.enter()
    return block

"""One recorded step: a run of a `with Tracer` block or of a traced function. Nothing here raises."""

import time
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk.trace import ReadableSpan

from monitor.errors import ConfigError
from monitor.traces.spans.span import Span
from monitor.tracing import active
from monitor.tracing.attributes import KIND, SUPPORTING, Attributes, failure
from monitor.tracing.diagnostics import drop, failed
from monitor.tracing.provider import add_details, start_span
from monitor.tracing.request import Request, SpanNode

# The request that this thread or task last ended, for a `track` call that comes just after it.
last_ended: ContextVar["weakref.ref[Request] | None"] = ContextVar("last_ended", default=None)


class Step:
    """Pairs an OpenTelemetry span, which carries the context, with `record`, the span that is exported."""

    __slots__ = ("_before", "_span", "kind", "node", "outer", "owner", "record")

    def __init__(self, span: trace.Span, node: SpanNode, record: Span, kind: str, before: context.Context) -> None:
        self._span, self.node, self.record, self.kind = span, node, record, kind
        self._before: context.Context | None = before
        self.outer = step_in(before)
        self.owner: object = None

    def scope(self) -> context.Context:
        """The context for the code inside the step."""
        inside = context.Context({**(self._before or {}), active.STEP: self, active.STEP_NODE: self.node})
        return trace.set_span_in_context(self._span, inside)

    def enter(self) -> None:
        try:
            self._before = context.get_current()
            context.attach(self.scope())
        except Exception as fault:
            failed("enter a block", fault)

    def describe(self, attributes_of: Callable[..., Attributes], *values: Any) -> None:
        """Add the attributes that `attributes_of(*values)` returns, even if the step has ended."""
        try:
            attributes = attributes_of(*values)
            if self.node.is_open:
                self.record.attributes.update(attributes)
            else:
                self.node.request.amend(self.record, attributes)
        except Exception as fault:
            failed("record a value", fault)

    def leave(self, error: BaseException | None = None) -> None:
        """Restore the context from before the step.

        No token is reset, because a generator may be closed from another task or thread, in the middle of another
        request, whose context must be left alone.
        """
        try:
            step = step_in(context.get_current())
            while step and step is not self and not isinstance(error, GeneratorExit):
                step = step.outer  # an unfinished generator inside it left its own step behind
            if step is self and self._before is not None:
                context.attach(self._before)
        except Exception as fault:
            failed("leave a block", fault)

    def end(self, error: BaseException | None = None) -> None:
        if not self.node.is_open:
            return
        try:
            self._end(error)
        except Exception as fault:
            failed("end a span", fault, spans_lost=1)

    def _end(self, error: BaseException | None) -> None:
        span, record, request = self._span, self.record, self.node.request
        self.node.is_open, self._before = False, None
        while self.outer and not self.outer.node.is_open:  # a chain of ended steps would never be freed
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


def step_in(scope: context.Context) -> Step | None:
    return scope.get(active.STEP)  # type: ignore[return-value]


def begin(name: str, kind: str, code: CodeType | None = None, *, start_ns: int | None = None) -> Step | None:
    """Start a step without making it the current one. None if tracing is off or has failed."""
    try:
        return _begin(name, kind, code, start_ns)
    except ConfigError as fault:
        drop(1, "the settings are not valid", fault)
    except Exception as fault:
        failed("start a span", fault, spans_lost=1)
    return None


def _begin(name: str, kind: str, code: CodeType | None, start_ns: int | None) -> Step | None:
    before = context.get_current()
    above = trace.get_current_span(before).get_span_context()
    parent = active.enclosing(above.span_id, before, even_ended=kind in SUPPORTING)
    capture = parent.request.capture if parent else active.capture_in(before)
    request = parent.request if parent else active.new_request(None, capture, exportable=True)
    if request is None:
        return None
    request.exportable = True
    start_ns = start_ns or time.time_ns()  # after the settings are read, which is no part of the request's time
    span, is_ours = start_span(name, before, above, start_ns, captured=capture is not None)
    attributes = {KIND: kind}
    if parent is None:
        request.handler = code
        ids = span.get_span_context()
        if is_ours and not above.is_valid:
            request.use_id(ids.trace_id)
        attributes |= active.origin(ids, request)
    node = active.register(span, request, parent)
    record = Span(request.id, node.span_id, parent.span_id if parent else None, name, start_ns, attributes=attributes)
    return Step(span, node, record, kind, before)


def enter(name: str, kind: str, code: CodeType | None) -> Step | None:
    """Start a step and make it the current one."""
    if step := begin(name, kind, code):
        step.enter()
    return step

"""Our tracer provider, and how the spans of other instrumentation join a request.

It is never made the global one, which can be set only once and is the application's to set.
"""

from collections.abc import Mapping
from typing import Any, cast

from opentelemetry import context, trace
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision, Sampler, SamplingResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from monitor.traces.span import Span, event_of, failure_of
from monitor.tracing import places
from monitor.tracing.delivery import flush
from monitor.tracing.kinds import KIND
from monitor.tracing.problems import failed
from monitor.tracing.request import Place, new_id
from monitor.tracing.values import plain

SCOPE = "monitor.tracing"
_OWN_SCOPE = InstrumentationScope(SCOPE)
_OPENINFERENCE = "openinference."
_GEN_AI_ATTRIBUTES = ("gen_ai.", "llm.", KIND)
_MOST_ATTRIBUTES = 10_000  # the usual 128 would lose documents and messages, which take several each
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED | trace.TraceFlags.RANDOM_TRACE_ID)


class _Ids(IdGenerator):
    def generate_span_id(self) -> int:
        return new_id(64)

    def generate_trace_id(self) -> int:
        return new_id(128)

    def is_trace_id_random(self) -> bool:
        return True


class _RecordAll(Sampler):
    """Records every span, but hands the application's own decision down to the spans of its provider."""

    def should_sample(self, *arguments: Any, **options: Any) -> SamplingResult:
        theirs = _applications_provider()
        result = (theirs.sampler if theirs else ALWAYS_ON).should_sample(*arguments, **options)
        if result.decision is not Decision.DROP:
            return result
        return SamplingResult(Decision.RECORD_ONLY, None, result.trace_state)

    def get_description(self) -> str:
        return "RecordAll"


class _Gatherer(sdk.SpanProcessor):
    def __init__(self, *, starts_requests: bool) -> None:
        self._starts_requests = starts_requests

    def on_start(self, span: sdk.Span, parent_context: context.Context | None = None) -> None:
        if (scope := _scope_of(span)) != SCOPE:
            try:
                self._place(span, scope, parent_context or context.get_current())
            except Exception as trouble:
                failed("start a span", trouble, spans_lost=1)

    def on_end(self, span: sdk.ReadableSpan) -> None:
        if _scope_of(span) != SCOPE and (place := places.place_of(span.context.span_id)):
            try:
                _record(span, place)
            except Exception as trouble:
                failed("end a span", trouble, spans_lost=1)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return flush(timeout_millis / 1000) if self._starts_requests else True

    def _place(self, span: sdk.Span, scope: str, within: context.Context) -> None:
        if parent := places.enclosing(span.parent.span_id if span.parent else 0, within):
            # A framework names its own last span as the parent, and so skips a block that was opened in between.
            block = places.block_in(context.get_current()) if scope.startswith(_OPENINFERENCE) else None
            if block and block.place.is_open and block.place.is_within(parent):
                parent = block.place
            places.settle(span, parent.request, parent)
        elif self._starts_requests and (scope.startswith(_OPENINFERENCE) or _is_gen_ai(span.attributes)):
            capture = places.capture_in(context.get_current())
            trace_id = None if span.parent else span.context.trace_id
            if request := places.new_request(trace_id, capture, wanted=not scope.startswith(_OPENINFERENCE)):
                places.settle(span, request, None)


def _scope_of(span: sdk.ReadableSpan) -> str:
    return scope.name if (scope := span.instrumentation_scope) else ""


def _is_gen_ai(attributes: Mapping[str, Any]) -> bool:
    return any(name.startswith(_GEN_AI_ATTRIBUTES) for name in attributes)


def _serves_a_request(attributes: Mapping[str, Any]) -> bool:
    """LlamaIndex also gives the kind LLM to the thread that copies a streamed answer into a chat's history."""
    kind = attributes.get(KIND)
    return kind in ("RETRIEVER", "AGENT") or (kind == "LLM" and any(name.startswith("llm.") for name in attributes))


def _record(span: sdk.ReadableSpan, place: Place) -> None:
    place.is_open, request = False, place.request
    parent_id = place.parent.span_id if place.parent else None
    record = Span(request.id, place.span_id, parent_id, span.name, span.start_time or 0, span.end_time or 0)
    add_details(record, span)
    if parent_id is None:
        record.attributes |= places.origin(span.context, request)
    if not request.wanted and _serves_a_request(record.attributes):
        request.wanted = True
    request.add(record)


def add_details(record: Span, span: sdk.ReadableSpan) -> None:
    """Whatever was set through OpenTelemetry's own interface."""
    if attributes := span.attributes:
        record.attributes = _copied(attributes) | record.attributes
    for event in span.events:
        record.events.append(event_of(event.name, event.timestamp, _copied(event.attributes or {})))
    if not span.status.is_ok and not record.error:
        record.error = plain(failure_of(span.status.description, record.events))


def _copied(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: plain(value) for name, value in attributes.items()}


_LIMITS = sdk.SpanLimits(
    max_span_attributes=_MOST_ATTRIBUTES,
    max_attribute_length=sdk.SpanLimits.UNSET,
    max_span_attribute_length=sdk.SpanLimits.UNSET,
)
_provider = sdk.TracerProvider(
    _RecordAll(), Resource.get_empty(), shutdown_on_exit=False, id_generator=_Ids(), span_limits=_LIMITS
)
_provider._disabled = False  # the settings answer to OTEL_SDK_DISABLED, since a capture must work in spite of it
_provider.add_span_processor(_Gatherer(starts_requests=True))
_own_tracer = cast(sdk.Tracer, _provider.get_tracer(SCOPE))
_joined: dict[sdk.TracerProvider, tuple[trace.Tracer, _Gatherer]] = {}


def tracer_provider() -> sdk.TracerProvider:
    """For instrumentation whose spans should be recorded: `SomeInstrumentor().instrument(tracer_provider=...)`."""
    return _provider


def _applications_provider() -> sdk.TracerProvider | None:
    theirs = trace._TRACER_PROVIDER  # the public getter searches the environment at each call while there is none
    return theirs if theirs and theirs is not _provider and isinstance(theirs, sdk.TracerProvider) else None


class _BlockSpan(sdk.Span):
    """Made without the SDK's tracer, which takes as long again to reach a decision that is known."""


def start_span(
    name: str, within: context.Context, above: trace.SpanContext, start_ns: int, *, captured: bool
) -> tuple[trace.Span, bool]:
    """A block's span, and whether it is on our provider.

    It goes on the application's if there is one, so that its trace has no gap. That gets the name and times, no text.
    """
    if theirs := _applications_provider():
        joined = _joined_tracer(theirs)
        tracer = _own_tracer if captured else joined
        return tracer.start_span(name, within, start_time=start_ns), tracer is _own_tracer
    if above.is_valid:
        parent, ids = above, trace.SpanContext(above.trace_id, new_id(64), False, above.trace_flags, above.trace_state)
    else:
        parent, ids = None, trace.SpanContext(new_id(128), new_id(64), False, _SAMPLED)
    span = _BlockSpan(
        name,
        ids,
        parent,
        resource=_own_tracer.resource,
        span_processor=_own_tracer.span_processor,
        limits=_LIMITS,
        instrumentation_scope=_OWN_SCOPE,
    )
    span.start(start_ns, within)
    return span, True


def _joined_tracer(theirs: sdk.TracerProvider) -> trace.Tracer:
    if theirs not in _joined:
        tracer = theirs.get_tracer(SCOPE)
        mine = tracer if isinstance(tracer, sdk.Tracer) else _own_tracer, _Gatherer(starts_requests=False)
        if _joined.setdefault(theirs, mine) is mine:  # of two threads, one adds the processor
            theirs.add_span_processor(mine[1])
    return _joined[theirs][0]

"""The Tracer's OpenTelemetry provider, and the span processor that adds other libraries' spans to a request.

It is never made the global provider, which can be set only once and is the application's to set.

`_provider._disabled`, `trace._TRACER_PROVIDER` and `_StepSpan` go beyond OpenTelemetry's public interface, so both
distributions cap the SDK's version, which also fixes that of the API.
"""

from collections.abc import Mapping
from typing import Any, cast

from opentelemetry import context, trace
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision, Sampler, SamplingResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from monitor.errors import ConfigError
from monitor.traces.spans.span import Span, event_of, failure_of
from monitor.tracing import active
from monitor.tracing.attributes import KIND
from monitor.tracing.diagnostics import failed, warn
from monitor.tracing.export import flush
from monitor.tracing.request import SpanNode, new_id
from monitor.tracing.values import plain

SCOPE = "monitor.tracing"
_OWN_SCOPE = InstrumentationScope(SCOPE)
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED | trace.TraceFlags.RANDOM_TRACE_ID)
_OPENINFERENCE = "openinference."
_GEN_AI_ATTRIBUTES = ("gen_ai.", "llm.", KIND)
_MOST_ATTRIBUTES = 10_000  # the usual 128 would lose documents and messages, which take several each


class _Ids(IdGenerator):
    def generate_span_id(self) -> int:
        return new_id(64)

    def generate_trace_id(self) -> int:
        return new_id(128)

    def is_trace_id_random(self) -> bool:
        return True


class _RecordAll(Sampler):
    """Records every span, and leaves the sampled flag to the application's sampler, since child spans inherit it."""

    def should_sample(self, *arguments: Any, **options: Any) -> SamplingResult:
        theirs = _applications_provider()
        result = (theirs.sampler if theirs else ALWAYS_ON).should_sample(*arguments, **options)
        if result.decision is not Decision.DROP:
            return result
        return SamplingResult(Decision.RECORD_ONLY, None, result.trace_state)

    def get_description(self) -> str:
        return "RecordAll"


class _RequestProcessor(sdk.SpanProcessor):
    """Adds other libraries' spans to the active request. With `starts_requests`, a gen-AI span may begin one."""

    def __init__(self, *, starts_requests: bool) -> None:
        self._starts_requests = starts_requests

    def on_start(self, span: sdk.Span, parent_context: context.Context | None = None) -> None:
        if (scope := _scope_of(span)) != SCOPE:
            try:
                self._join_request(span, scope, parent_context or context.get_current())
            except Exception as error:
                failed("start a span", error, spans_lost=1)

    def on_end(self, span: sdk.ReadableSpan) -> None:
        if _scope_of(span) != SCOPE and (node := active.node_of(span.context.span_id)):
            try:
                _record(span, node)
            except Exception as error:
                failed("end a span", error, spans_lost=1)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return flush(timeout_millis / 1000) if self._starts_requests else True

    def _join_request(self, span: sdk.Span, scope: str, within: context.Context) -> None:
        if parent := active.enclosing(span.parent.span_id if span.parent else 0, within):
            # A framework names its own last span as the parent, and so skips a step that was opened in between.
            step = active.step_node_in(context.get_current()) if scope.startswith(_OPENINFERENCE) else None
            if step and step.is_open and step.is_within(parent):
                parent = step
            active.register(span, parent.request, parent)
        elif self._starts_requests and (scope.startswith(_OPENINFERENCE) or _is_gen_ai(span.attributes)):
            capture = active.capture_in(context.get_current())
            trace_id = None if span.parent else span.context.trace_id
            if request := active.new_request(trace_id, capture, exportable=not scope.startswith(_OPENINFERENCE)):
                active.register(span, request, None)


def _scope_of(span: sdk.ReadableSpan) -> str:
    return scope.name if (scope := span.instrumentation_scope) else ""


def _is_gen_ai(attributes: Mapping[str, Any]) -> bool:
    return any(name.startswith(_GEN_AI_ATTRIBUTES) for name in attributes)


def _serves_a_request(attributes: Mapping[str, Any]) -> bool:
    """LlamaIndex also gives the kind LLM to the thread that copies a streamed answer into a chat's history."""
    kind = attributes.get(KIND)
    return kind in ("RETRIEVER", "AGENT") or (kind == "LLM" and any(name.startswith("llm.") for name in attributes))


def _record(span: sdk.ReadableSpan, node: SpanNode) -> None:
    node.is_open, request = False, node.request
    parent_id = node.parent.span_id if node.parent else None
    record = Span(request.id, node.span_id, parent_id, span.name, span.start_time or 0, span.end_time or 0)
    add_details(record, span)
    if parent_id is None:
        record.attributes |= active.origin(span.context, request)
    if not request.exportable and _serves_a_request(record.attributes):
        request.exportable = True
    request.add(record)


def add_details(record: Span, span: sdk.ReadableSpan) -> None:
    """Copy the attributes, events and error status that were set through OpenTelemetry's API."""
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
_provider._disabled = False  # the settings obey OTEL_SDK_DISABLED instead, since evaluations must work in spite of it
_provider.add_span_processor(_RequestProcessor(starts_requests=True))
_own_tracer = cast(sdk.Tracer, _provider.get_tracer(SCOPE))
_application_tracers: dict[sdk.TracerProvider, tuple[trace.Tracer, _RequestProcessor]] = {}


def tracer_provider() -> sdk.TracerProvider:
    """For instrumentation whose spans should be recorded: `SomeInstrumentor().instrument(tracer_provider=...)`."""
    return _provider


def _applications_provider() -> sdk.TracerProvider | None:
    # While there is none, the public getter reads the environment at each call, and may set the global provider.
    theirs = trace._TRACER_PROVIDER
    return theirs if theirs and theirs is not _provider and isinstance(theirs, sdk.TracerProvider) else None


class _StepSpan(sdk.Span):
    """A span made directly. Going through the SDK's tracer and sampler makes a step about a third slower."""


def start_span(
    name: str, within: context.Context, above: trace.SpanContext, start_ns: int, *, captured: bool
) -> tuple[trace.Span, bool]:
    """A step's OpenTelemetry span, and whether it is on our provider.

    If the application has a provider, the span goes on that, so that the application's trace has no gap. The
    application gets the span's name and times, but no text.
    """
    if theirs := _applications_provider():
        their_tracer = _application_tracer(theirs)
        tracer = _own_tracer if captured else their_tracer
        return tracer.start_span(name, within, start_time=start_ns), tracer is _own_tracer
    if above.is_valid:
        parent, ids = above, trace.SpanContext(above.trace_id, new_id(64), False, above.trace_flags, above.trace_state)
    else:
        parent, ids = None, trace.SpanContext(new_id(128), new_id(64), False, _SAMPLED)
    span = _StepSpan(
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


def _application_tracer(theirs: sdk.TracerProvider) -> trace.Tracer:
    """A tracer of the application's provider. The first call also adds our span processor to that provider."""
    if theirs not in _application_tracers:
        tracer = theirs.get_tracer(SCOPE)
        mine = tracer if isinstance(tracer, sdk.Tracer) else _own_tracer, _RequestProcessor(starts_requests=False)
        if _application_tracers.setdefault(theirs, mine) is mine:  # of two threads, one adds the processor
            theirs.add_span_processor(mine[1])
    return _application_tracers[theirs][0]


_instrumented = False


def instrument_llama_index() -> None:
    """Record LlamaIndex's steps, within Tracer blocks or as requests of their own. Calling it again does nothing."""
    global _instrumented
    try:
        import llama_index.core  # noqa: F401
        from openinference.instrumentation import TraceConfig
        from openinference.instrumentation.llama_index import LlamaIndexInstrumentor
    except ImportError as error:
        raise ConfigError(
            "Tracing LlamaIndex needs more packages: "
            "pip install llama-index-core openinference-instrumentation-llama-index"
        ) from error
    instrumentor = LlamaIndexInstrumentor()  # type: ignore[no-untyped-call]
    if not instrumentor.is_instrumented_by_opentelemetry:
        instrumentor.instrument(tracer_provider=tracer_provider(), config=TraceConfig(hide_embeddings_vectors=True))
        _instrumented = True
    elif not _instrumented:
        warn("LlamaIndex is already instrumented. If that is on the global provider, Tracer blocks get its spans.")

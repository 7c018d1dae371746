"""The `Tracer` block, which records one step, and `track`, which describes a whole request."""

import sys
import time
from collections.abc import Mapping
from types import TracebackType
from typing import Any, Self, TypedDict, Unpack

from opentelemetry import context, trace

from monitor.traces.cells.jsontext import to_json
from monitor.traces.cells.values import read_cost, read_milliseconds
from monitor.tracing import active
from monitor.tracing.attributes import (
    KIND,
    RETRIEVED,
    SUPPORTING,
    Attributes,
    EmbeddingMetadata,
    LlmMetadata,
    TraceType,
    kind_of,
    label,
    of_documents,
    of_metadata,
    of_output,
    of_token_counts,
    of_value,
)
from monitor.tracing.diagnostics import failed, warn
from monitor.tracing.request import Request, new_id
from monitor.tracing.settings import usable_name
from monitor.tracing.step import Step, begin, enter, last_ended, step_in
from monitor.tracing.values import plain, text_of

JUST_ENDED_SECONDS = 1.0
_LONGEST_REQUEST_MS = 30 * 86_400_000


class Details(TypedDict, total=False):
    conversation_id: str | None
    distinct_id: str | None
    token_usage: int | Mapping[str, int] | None
    token_cost: float | None  # US dollars
    completion_time: float | None  # seconds
    additional_data: Mapping[str, Any] | None


class Tracer:
    """Blocks nest, and the outermost is a request. An exception that leaves a block marks it as failed."""

    def __init__(self, trace_type: TraceType | str = TraceType.CHAIN, *, name: str | None = None, input: Any = None):
        type_name = str(trace_type) if isinstance(trace_type, TraceType) else label(trace_type)
        self._name, self._kind = type_name if name is None else label(name), kind_of(type_name)
        self._input = input
        self._caller = sys._getframe(1).f_code
        # Judges read a tool's name, and the function around the block is the best one at hand.
        self._tool = (self._name if name else self._caller.co_name) if self._kind == "TOOL" else None
        self._latest: Step | None = None
        self._identity = object()  # steps hold this and not the Tracer, which would make a cycle

    def __enter__(self) -> Self:
        if step := enter(self._name, self._kind, self._caller):
            step.owner = self._identity
            if self._tool:
                step.record.attributes["tool.name"] = self._tool
            if self._input is not None:
                step.describe(of_value, "input", self._input)
        self._latest = step
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if step := self._step():
            step.leave(error)
            step.end(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)

    def set_parameters(self, output: Any = None, metadata: LlmMetadata | EmbeddingMetadata | None = None) -> None:
        """What the step returned. A retriever's output is the context that the answer is judged against."""
        if step := self._step():
            step.describe(of_output, self._kind, output)
            if metadata is not None:
                step.describe(of_metadata, metadata)

    def track(
        self,
        event_name: str | None = None,
        model: str | None = None,
        input: Any = None,
        response: Any = None,
        retrieval_context: Any = None,
        **details: Unpack[Details],
    ) -> str:
        """Describe the request that this block is part of, and return its id. The block may have just ended."""
        step = self._step()
        if step and step.record.parent_id and "input.value" not in step.record.attributes:
            step.describe(of_value, "input", input)
        request = step.node.request if step else None
        return track_request(request, event_name, model, input, response, retrieval_context, details)

    def _step(self) -> Step | None:
        """This Tracer's innermost open step here: one Tracer may be entered by several threads, or within itself."""
        step = step_in(context.get_current())
        while step and not (step.owner is self._identity and step.node.is_open):
            step = step.outer
        return step or self._latest


def track(
    event_name: str | None = None,
    model: str | None = None,
    input: Any = None,
    response: Any = None,
    retrieval_context: Any = None,
    **details: Unpack[Details],
) -> str:
    """Describe the request in progress, or the one that has just ended here; with neither, record one of its own.

    Returns the request's id, as it will stand in `evaluated_traces`.
    """
    return track_request(None, event_name, model, input, response, retrieval_context, details)


def track_request(
    request: Request | None, event_name: Any, model: Any, input: Any, response: Any, documents: Any, details: Details
) -> str:
    try:
        name = None if event_name is None else usable_name(label(event_name))
        attributes = of_value("input", input) | of_value("output", response) | _of_details(details)
        attributes["monitor.tracked"] = name or True
        if model is not None:
            attributes["llm.model_name"] = attributes["monitor.model"] = label(model)
        if documents is not None:
            attributes |= of_documents(RETRIEVED, documents)
        if request := request or _in_progress() or _just_ended(attributes):
            request.track(name, attributes)
            return request.id
        start_ns = time.time_ns() - attributes.get("monitor.execution_time_ms", 0) * 1_000_000
        if step := begin(name or "track", "CHAIN", start_ns=start_ns):
            step.node.request.track(name, attributes)
            step.end()
            return step.node.request.id
    except Exception as fault:
        failed("track a request", fault)
    return request.id if request else f"{new_id(128):032x}"  # the application goes on as usual while tracing is off


def _in_progress() -> Request | None:
    scope = context.get_current()
    node = active.enclosing(trace.get_current_span(scope).get_span_context().span_id, scope)
    return node.request if node else None


def _just_ended(attributes: Attributes) -> Request | None:
    """The request that this thread or task last ended, unless the `track` call seems to describe another."""
    request = ended() if (ended := last_ended.get()) else None
    if request is None or request.root is None or request.tracked is not None:
        return None
    if request.capture is not active.capture_in(context.get_current()):
        return None
    stated, returned = attributes.get("output.value"), request.root.attributes.get("output.value")
    if stated and returned and stated.strip() != returned.strip() and to_json(stated) not in returned:
        return None
    if stated and not returned and request.root.attributes[KIND] in SUPPORTING:
        return None
    return request if time.monotonic() - request.ended_at <= JUST_ENDED_SECONDS else None


def _of_details(details: Details) -> Attributes:
    attributes = of_token_counts(details.get("token_usage"))
    for stated, counted in (("input_tokens", "prompt"), ("output_tokens", "completion")):
        if (count := attributes.get(f"llm.token_count.{counted}")) is not None:
            attributes[f"monitor.{stated}"] = count
    for name, value in (("session.id", details.get("conversation_id")), ("user.id", details.get("distinct_id"))):
        if value is not None:
            attributes[name] = label(value)
    if (cost := details.get("token_cost")) is not None:
        if (dollars := read_cost(plain(cost))) is None:
            warn("token_cost was left out: it must be a number of US dollars.")
        else:
            attributes["llm.cost.total"] = attributes["monitor.cost_usd"] = dollars
    if (seconds := details.get("completion_time")) is not None:
        milliseconds = read_milliseconds(float(seconds) if isinstance(seconds, float) else seconds, 1000)
        if milliseconds is None or milliseconds > _LONGEST_REQUEST_MS:
            warn("completion_time was left out: it must be the number of seconds that the request took.")
        else:
            attributes["monitor.execution_time_ms"] = milliseconds
    if (data := details.get("additional_data")) is not None:
        attributes["metadata"] = text_of(data)
    if unknown := {name: value for name, value in details.items() if name not in Details.__annotations__}:
        warn(f"track() has no argument {min(unknown)!r}; it is kept with the root span.", topic="unknown argument")
        attributes["monitor.other_arguments"] = text_of(unknown)
    return attributes

"""`track`: what the application says about a request as a whole."""

import time
from collections.abc import Mapping
from typing import Any, TypedDict, Unpack

from opentelemetry import context, trace

from monitor.traces.jsontext import to_json
from monitor.traces.values import read_cost, read_milliseconds
from monitor.tracing import places
from monitor.tracing.attributes import RETRIEVED, Attributes, label, of_documents, of_token_counts, of_value
from monitor.tracing.block import begin, last_ended
from monitor.tracing.kinds import KIND, SUPPORTING
from monitor.tracing.problems import failed, warn
from monitor.tracing.request import Request, new_id
from monitor.tracing.settings import usable_name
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
        if block := begin(name or "track", "CHAIN", start_ns=start_ns):
            block.place.request.track(name, attributes)
            block.end()
            return block.place.request.id
    except Exception as trouble:
        failed("track a request", trouble)
    return request.id if request else f"{new_id(128):032x}"  # the application goes on as usual while tracing is off


def _in_progress() -> Request | None:
    scope = context.get_current()
    place = places.enclosing(trace.get_current_span(scope).get_span_context().span_id, scope)
    return place.request if place else None


def _just_ended(attributes: Attributes) -> Request | None:
    """The request that this thread or task last ended, unless there is any sign that another is meant."""
    request = ended() if (ended := last_ended.get()) else None
    if request is None or request.root is None or request.tracked is not None:
        return None
    if request.capture is not places.capture_in(context.get_current()):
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

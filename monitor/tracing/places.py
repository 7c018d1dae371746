"""Which request a span belongs to.

A request is not an OpenTelemetry trace. The application's trace may hold many requests, come from a caller who reuses
its id, be sampled away, or have a root that is never sent to us. So the outermost gen-AI span is the root of a request,
and keeps its ids only if it began a trace on our own provider.
"""

import os
import weakref
from functools import partial
from typing import TYPE_CHECKING, Any

from opentelemetry import context
from opentelemetry.trace import Span as LiveSpan
from opentelemetry.trace import SpanContext

from monitor.traces.span import Span
from monitor.tracing import settings
from monitor.tracing.request import Place, Request, new_id

if TYPE_CHECKING:
    from monitor.tracing.block import Block

BLOCK = context.create_key("monitor-block")
CAPTURE = context.create_key("monitor-capture")

# By span id, for as long as anything holds the span and so could make it a parent.
_places: dict[int, tuple[Place, Any]] = {}


def block_in(scope: context.Context) -> "Block | None":
    return scope.get(BLOCK)  # type: ignore[return-value]


def capture_in(scope: context.Context) -> list[Span] | None:
    return scope.get(CAPTURE)  # type: ignore[return-value]


def place_of(span_id: int) -> Place | None:
    entry = _places.get(span_id)
    return entry[0] if entry else None


def enclosing(span_id: int, scope: context.Context, *, even_ended: bool = False) -> Place | None:
    """The place of the span with this id, or else of the innermost block.

    A worker that a request started keeps that request's context for ever. So neither a request that has ended nor one
    of the process before a fork takes in new work.
    """
    place = place_of(span_id) or (block.place if (block := block_in(scope)) else None)
    if place is None or place.request.process != os.getpid():
        return None
    return place if place.is_open or place.request.root is None or even_ended else None


def new_request(trace_id: int | None, capture: list[Span] | None, *, wanted: bool) -> Request | None:
    """None if tracing is off."""
    chosen = settings.current() if capture is None else settings.Settings()
    if capture is None and not chosen.destinations:
        return None
    return Request(trace_id or new_id(128), chosen, capture, wanted=wanted)


def settle(span: LiveSpan, request: Request, parent: Place | None) -> Place:
    ids = span.get_span_context()
    span_id, keeps_ids = ids.span_id, ids.trace_id == request.trace_id
    place = Place(request, (span_id if keeps_ids else new_id(64)).to_bytes(8).hex(), parent)
    if span_id:
        _places[span_id] = place, weakref.ref(span, partial(_places.pop, span_id))
    return place


def origin(ids: SpanContext, request: Request) -> dict[str, str]:
    """For a root: the way to the application's own trace."""
    return {} if ids.trace_id == request.trace_id else {"monitor.app_trace_id": f"{ids.trace_id:032x}"}

"""Finds the active request from OpenTelemetry's context, so that a new span can join it.

A request is not the same as an OpenTelemetry trace. The application's trace may hold many requests, come from a caller
who reuses its id, be dropped by a sampler, or have a root that is never sent to us. So the outermost gen-AI span is the
root of a request, and it keeps its trace id and span id only if it began a trace on our own provider.
"""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import Span as LiveSpan
from opentelemetry.trace import SpanContext

from monitor.traces.spans.span import Span
from monitor.tracing import settings
from monitor.tracing.request import Request, SpanNode, new_id

STEP = context.create_key("monitor-step")  # the innermost Step
STEP_NODE = context.create_key("monitor-step-node")  # and its SpanNode
CAPTURE = context.create_key("monitor-capture")  # the list that `captured` yields

# Each span's node, by span id. It stays for as long as anything holds the span, and so could make it a parent.
_nodes: dict[int, tuple[SpanNode, Any]] = {}


def step_node_in(scope: context.Context) -> SpanNode | None:
    return scope.get(STEP_NODE)  # type: ignore[return-value]


def capture_in(scope: context.Context) -> list[Span] | None:
    return scope.get(CAPTURE)  # type: ignore[return-value]


def node_of(span_id: int) -> SpanNode | None:
    entry = _nodes.get(span_id)
    return entry[0] if entry else None


def enclosing(span_id: int, scope: context.Context, *, even_ended: bool = False) -> SpanNode | None:
    """The parent for a new span: the node of the span with this id, or else that of the innermost step.

    A worker that a request started keeps that request's context for ever. So a request takes no new spans once it has
    ended, nor in a forked process.
    """
    node = node_of(span_id) or step_node_in(scope)
    if node is None or node.request.process != os.getpid():
        return None
    return node if node.is_open or node.request.root is None or even_ended else None


def new_request(trace_id: int | None, capture: list[Span] | None, *, exportable: bool) -> Request | None:
    """A request with the current settings, or None if tracing is off."""
    chosen = settings.current() if capture is None else settings.Settings()
    if capture is None and not chosen.exporters:
        return None
    return Request(trace_id or new_id(128), chosen, capture, exportable=exportable)


def register(span: LiveSpan, request: Request, parent: SpanNode | None) -> SpanNode:
    """Give a span that has just started its node in the request, so that its children can find it."""
    ids = span.get_span_context()
    span_id, keeps_ids = ids.span_id, ids.trace_id == request.trace_id
    node = SpanNode(request, (span_id if keeps_ids else new_id(64)).to_bytes(8).hex(), parent)
    if span_id:
        _nodes[span_id] = node, weakref.ref(span, partial(_nodes.pop, span_id))
    return node


def origin(ids: SpanContext, request: Request) -> dict[str, str]:
    """The attribute that links a request's root span to the application's own trace, if their ids differ."""
    return {} if ids.trace_id == request.trace_id else {"monitor.app_trace_id": f"{ids.trace_id:032x}"}


@contextmanager
def captured() -> Iterator[list[Span]]:
    """Collect finished spans in the yielded list and export none: what an evaluation runs is not live traffic.

    It holds for this thread or task and for all that inherit its context: tasks, `asyncio.to_thread` and `carry`.
    Each outermost block within it is a request with a trace id of its own.
    """
    spans: list[Span] = []
    outside = trace.set_span_in_context(trace.INVALID_SPAN)
    token = context.attach(context.Context({**outside, STEP: None, STEP_NODE: None, CAPTURE: spans}))
    try:
        yield spans
    finally:
        context.detach(token)

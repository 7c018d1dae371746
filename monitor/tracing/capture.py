"""Spans for the caller alone, as an evaluation needs: what it runs is not traffic."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context, trace

from monitor.traces.span import Span
from monitor.tracing import places


@contextmanager
def captured() -> Iterator[list[Span]]:
    """Yields a list that gets each span as it ends, ready for `trace_from_spans`. No inbox or collector gets them.

    It holds for this thread or task and for all that inherit its context: tasks, `asyncio.to_thread` and `carry`.
    Each outermost block within it is a request with a trace id of its own.
    """
    spans: list[Span] = []
    outside = trace.set_span_in_context(trace.INVALID_SPAN)
    token = context.attach(context.Context({**outside, places.BLOCK: None, places.CAPTURE: spans}))
    try:
        yield spans
    finally:
        context.detach(token)

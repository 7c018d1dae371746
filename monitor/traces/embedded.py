"""A whole trace inside a row."""

from dataclasses import fields
from typing import Any

from monitor.errors import BadRowError, Cause
from monitor.traces.assembly import assemble
from monitor.traces.jsontext import as_dict, as_text, opens_json
from monitor.traces.model import Trace
from monitor.traces.pyrepr import structured
from monitor.traces.span import merged
from monitor.traces.spans import spans_in
from monitor.traces.tables import mlflow
from monitor.traces.usage import Prices

_FIELDS = tuple(slot.name for slot in fields(Trace))
# The spans saw every model call, where a payload sees only the endpoint.
_SPANS_KNOW_BEST = frozenset(("model", "tool_results", "tool_calls"))

_SEVERAL_TRACES = Cause("source", "Each holds the spans of several traces; write one trace to a row.")


def read_trace_cell(cell: Any, prices: Prices) -> Trace:
    """What the cell holds. Its text is kept even if it is no trace that we know."""
    value = structured(cell)
    spans = merged(spans_in(value))
    if len(ids := {span.trace_id for span in spans}) > 1:
        raise BadRowError(
            f"the row holds the spans of {len(ids)} traces; write one trace to a row", cause=_SEVERAL_TRACES
        )
    trace = assemble(spans, prices) or Trace(span_count=len(spans) or None)
    mlflow.add_info(trace, as_dict(value))
    is_repr = spans and isinstance(cell, str) and not opens_json(cell)
    trace.trace = (as_text(value if is_repr else cell).strip() or None) if value else None
    return trace


def fill_from(trace: Trace, inner: Trace) -> None:
    """Adds what the row's own cells did not say."""
    if trace.history and not any(turn.role == "system" for turn in trace.history):
        trace.history[:0] = [turn for turn in inner.history if turn.role == "system"]
    for name in _FIELDS:
        value = getattr(inner, name)
        if value not in (None, []) and (name in _SPANS_KNOW_BEST or getattr(trace, name) in (None, [])):
            setattr(trace, name, value)

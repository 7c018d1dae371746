"""The request, response and trace cells of a row, read into its Trace."""

import re
from dataclasses import fields
from typing import Any

from monitor.errors import BadRowError, Cause
from monitor.traces.cells.jsontext import as_dict, as_text, opens_json
from monitor.traces.cells.pyrepr import structured
from monitor.traces.cells.times import time_or_none
from monitor.traces.cells.values import read_id, read_label
from monitor.traces.model import Trace
from monitor.traces.payloads import read_request, read_response
from monitor.traces.payloads.conversation import add_conversation, this_turn
from monitor.traces.payloads.frameworks import read_envelope
from monitor.traces.payloads.messages import Message
from monitor.traces.payloads.prompts import documents_in_prompt
from monitor.traces.payloads.reply import ParsedResponse
from monitor.traces.rows.tables import databricks, mlflow
from monitor.traces.spans.assembly import assemble
from monitor.traces.spans.span import merged
from monitor.traces.spans.stored import spans_in
from monitor.traces.usage import Prices, Usage

# What is left in a log where the text should have been: a live stream's repr, or a payload that the logger cut short.
_is_remnant = re.compile(
    r"""<[^\n]{1,300} at 0x[0-9a-fA-F]+>\Z"""
    r"""|\[?\{(?=").{0,300}?"(?:role": ?"(?:system|user|assistant)"|object": ?"chat\.)"""
).match

_FIELDS = tuple(slot.name for slot in fields(Trace))
# The spans saw every model call, where a payload sees only the endpoint.
_SPANS_KNOW_BEST = frozenset(("model", "tool_results", "tool_calls"))

_SEVERAL_TRACES = Cause("source", "Each holds the spans of several traces; write one trace to a row.")


def add_exchange(trace: Trace, cells: dict[str, Any], prices: Prices) -> Usage | None:
    """Fills in what the cells hold, and returns the usage that the response reports, unless spans give that."""
    request, asked = _add_request(trace, cells.get("request"))
    response, reply = _add_response(trace, cells.get("response"), _is_for_an_app(request, asked))
    cell = cells.get("trace") or (databricks.trace_in(response) if reply else None)
    inner = _read_trace_cell(cell, prices) if cell else None
    if inner:
        trace.chunks = trace.chunks or inner.chunks
    if reply and reply.documents:
        trace.chunks = trace.chunks or reply.documents

    if asked or reply:
        answered = reply.messages if reply else []
        # One column may hold the whole conversation. If that ends in a tool's result, the reply is not in it.
        if "response" not in cells and not (asked and asked[-1].results) and (answered := this_turn(asked)):
            asked = asked[: -len(answered)]
        add_conversation(trace, asked, answered)
    if not asked and not trace.chunks and trace.request:
        trace.chunks = documents_in_prompt(trace.request)

    usage = reply.usage if reply else None
    if inner:
        # A function's arguments and result are no API payload, but the spans can tell the text in them.
        if not asked and isinstance(request, dict | list):
            trace.request = inner.request or trace.request
        if not reply and isinstance(response, dict | list):
            trace.response = inner.response or trace.response
        fill_from(trace, inner)
        usage = usage if inner.input_tokens is None else None
    if reply:
        trace.request_id = trace.request_id or read_id(reply.id)
        trace.timestamp = trace.timestamp or time_or_none(reply.created)
    return usage


def _add_request(trace: Trace, request: Any) -> tuple[Any, list[Message]]:
    raw = request if type(request) is str else as_text(request)
    if not raw or raw.isspace():
        return None, []
    trace.request_raw = raw
    request = structured(request)
    asked = [] if type(request) is str else read_request(request)
    if not asked:
        trace.request = None if request == {} or (type(request) is str and _is_remnant(raw)) else raw
    elif isinstance(request, dict):
        trace.model = read_label(request.get("model"))
    return request, asked


def _is_for_an_app(request: Any, asked: list[Message]) -> bool:
    """Whether the request went to an app, whose JSON answer is an envelope. A model's JSON is its own text."""
    return bool(asked) and isinstance(request, dict) and "model" not in request


def _add_response(trace: Trace, response: Any, from_app: bool) -> tuple[Any, ParsedResponse | None]:
    body = structured(response)
    reply = read_response(body) or (read_envelope(body) if from_app and isinstance(body, dict) else None)
    if reply:
        trace.error = reply.error
        trace.model = reply.model or trace.model
    elif (text := as_text(response)) and not text.isspace() and not (type(body) is str and _is_remnant(text)):
        trace.response = text
    return body, reply


def _read_trace_cell(cell: Any, prices: Prices) -> Trace:
    """The Trace that a cell of spans holds. The cell's text is kept even if it is in no known format."""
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
    """Add to a trace what only its spans, read as `inner`, say."""
    if trace.history and not any(turn.role == "system" for turn in trace.history):
        trace.history[:0] = [turn for turn in inner.history if turn.role == "system"]
    for name in _FIELDS:
        value = getattr(inner, name)
        if value not in (None, []) and (name in _SPANS_KNOW_BEST or getattr(trace, name) in (None, [])):
            setattr(trace, name, value)

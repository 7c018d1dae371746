"""The request, response and trace cells of a row."""

from typing import Any

from monitor.traces.conversation import add_conversation, this_turn
from monitor.traces.jsontext import as_text, decoded
from monitor.traces.messages import Message
from monitor.traces.model import Trace
from monitor.traces.payloads import read_request, read_response
from monitor.traces.prompts import documents_in_prompt
from monitor.traces.pyrepr import structured
from monitor.traces.times import time_or_none
from monitor.traces.usage import Prices, Usage
from monitor.traces.values import read_id, read_label

# How JSON, a repr or an event stream can start. Most plain text is told apart by its first character.
_PAYLOAD_STARTS = frozenset("{[ \t\r\nde:")


def add_exchange(trace: Trace, cells: dict[str, Any], prices: Prices) -> Usage | None:
    """Fills in what the cells hold, and returns the usage that the response reports."""
    request, response = cells.get("request"), cells.get("response")
    raw = request if type(request) is str else as_text(request)
    asked: list[Message] = []
    if raw and not raw.isspace():
        trace.request_raw = raw
        if raw[0] in _PAYLOAD_STARTS:
            request = structured(request)
            asked = read_request(request)
        if not asked:
            trace.request = raw
        elif isinstance(request, dict):
            trace.model = read_label(request.get("model"))

    reply = None
    if type(response) is not str or response[:1] in _PAYLOAD_STARTS:
        body = decoded(response)
        reply = read_response(body)
    if not reply:
        text = response if type(response) is str else as_text(response)
        trace.response = text if text and not text.isspace() else None
    else:
        trace.error = reply.error
        trace.model = reply.model or trace.model
        trace.request_id = trace.request_id or read_id(reply.id)
        trace.timestamp = trace.timestamp or time_or_none(reply.created)
        trace.chunks = trace.chunks or reply.documents or []

    if asked or reply:
        answered = reply.messages if reply else []
        if "response" not in cells and (answered := this_turn(asked)):  # one column holds the whole conversation
            asked = asked[: -len(answered)]
        add_conversation(trace, asked, answered)
    if not asked and not trace.chunks:
        trace.chunks = documents_in_prompt(raw)
    return reply.usage if reply else None

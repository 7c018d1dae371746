"""The OpenAI Responses API, which MLflow's ResponsesAgent speaks too."""

from monitor.traces.cells.jsontext import as_dict, as_str, dicts_in
from monitor.traces.payloads.messages import Message, read_messages
from monitor.traces.payloads.reply import CUT_SHORT, Body, ParsedResponse, reply_of

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def read_body(body: Body) -> ParsedResponse | None:
    messages = read_messages(body.get("output"))
    if not messages and body.get("object") != "response":
        return None
    reply = reply_of(body, messages)
    if body.get("status") in ("failed", "cancelled"):
        reply.error = reply.error or f"status {body['status']}"
    return reply


def read_stream(events: list[Body]) -> ParsedResponse | None:
    if not any(as_str(event.get("type")).startswith("response.") for event in events):
        return None
    body: Body = {}
    items: list[Body] = []
    pending: list[str] = []
    error = None
    finished = False
    for event in events:
        kind = event.get("type")
        body = as_dict(event.get("response")) or body
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            pending.append(as_str(event.get("delta")))
        elif kind == "response.output_item.done":
            items.append(as_dict(event.get("item")))
            pending = []
        elif kind == "error":
            error = event
        finished = finished or kind in _LAST_EVENTS
    output = dicts_in(body.get("output"))
    whole = body | {"object": "response", "output": output or items, "error": error or body.get("error")}
    reply = read_body(whole) or ParsedResponse([])
    if pending and not output:
        reply.messages.append(Message("assistant", "".join(pending)))
    # An agent's stream has neither an opening nor a closing event: only its items.
    if not finished and (body or pending or not items):
        reply.error = reply.error or CUT_SHORT
    return reply

"""The Anthropic Messages API."""

from monitor.traces.cells.jsontext import as_dict, as_str, as_text
from monitor.traces.payloads.messages import read_message
from monitor.traces.payloads.reply import CUT_SHORT, Body, ParsedResponse, reply_of


def read_body(body: Body) -> ParsedResponse | None:
    if not isinstance(body.get("content"), list) or not (body.get("type") == "message" or "stop_reason" in body):
        return None
    message = read_message(body, "assistant")
    return reply_of(body, [message] if message else [])


def read_stream(events: list[Body]) -> ParsedResponse | None:
    if not any(event.get("type") in ("message_start", "content_block_delta") for event in events):
        return None
    body: Body = {}
    usage: Body = {}
    blocks: dict[str, tuple[Body, list[str]]] = {}
    finished = False
    for event in events:
        kind, delta = event.get("type"), as_dict(event.get("delta"))
        if kind == "message_start":
            body = dict(as_dict(event.get("message")))
            usage = dict(as_dict(body.get("usage")))
        elif kind == "content_block_start":
            blocks[as_text(event.get("index"))] = (dict(as_dict(event.get("content_block"))), [])
        elif kind == "content_block_delta":
            block, pieces = blocks.setdefault(as_text(event.get("index")), ({"type": "text"}, []))
            pieces.append(as_str(delta.get("text") or delta.get("partial_json")))
            if delta.get("citation"):
                block["citations"] = True
        elif kind in ("message_delta", "message_stop"):
            usage.update({key: count for key, count in as_dict(event.get("usage")).items() if count is not None})
            finished = True
        elif kind == "error":
            body["error"] = event.get("error") or event
    for block, pieces in blocks.values():
        if text := "".join(pieces):
            block["text" if block.get("type") == "text" else "input"] = text
    content = [block for block, _ in blocks.values()]
    # The counts at a stream's start are not the call's usage.
    reply = read_body(
        body | {"type": "message", "content": content, "usage": usage if finished else None}
    ) or ParsedResponse([])
    if not finished:
        reply.error = reply.error or CUT_SHORT
    return reply

"""OpenAI Chat Completions, the older Completions, and the many servers that copy them."""

from typing import Any

from monitor.traces.cells.jsontext import as_dict, as_str, as_text, dicts_in
from monitor.traces.model import ToolCall
from monitor.traces.payloads.messages import Message, read_message
from monitor.traces.payloads.reply import CUT_SHORT, Body, ParsedResponse, reply_of


def read_body(body: Body) -> ParsedResponse | None:
    choices = dicts_in(body.get("choices"))
    if not choices:
        embeds = body.get("object") == "list" and any("embedding" in item for item in dicts_in(body.get("data"))[:1])
        return reply_of(body, []) if embeds or body.get("object") == "chat.completion" else None
    choice = choices[0]
    if message := read_message(choice.get("message") or choice.get("delta"), "assistant"):
        return reply_of(body, [message])
    if isinstance(choice.get("text"), str) and ("finish_reason" in choice or body.get("model")):
        return reply_of(body, [Message("assistant", choice["text"])])
    return None


def read_stream(events: list[Body]) -> ParsedResponse | None:
    if not any("delta" in choice or "finish_reason" in choice for e in events for choice in dicts_in(e.get("choices"))):
        return None
    body: Body = {}
    texts: list[str] = []
    calls: dict[str, tuple[list[str], list[str]]] = {}
    finished = False
    for event in events:
        body.update({key: value for key, value in event.items() if value})
        for choice in dicts_in(event.get("choices")):
            if choice.get("index"):
                continue
            finished = finished or bool(choice.get("finish_reason"))
            delta = as_dict(choice.get("delta"))
            texts.append(as_str(delta.get("content") or delta.get("refusal") or choice.get("text")))
            for call in dicts_in(delta.get("tool_calls")):
                _add_call_delta(calls, call)
    made = [ToolCall("".join(name), "".join(arguments)) for name, arguments in calls.values()]
    reply = reply_of(body, [Message("assistant", "".join(texts), made)])
    if not (finished or reply.usage or body.get("done")):
        reply.error = reply.error or CUT_SHORT
    return reply


def _add_call_delta(calls: dict[str, tuple[list[str], list[str]]], call: dict[Any, Any]) -> None:
    name, arguments = calls.setdefault(as_text(call.get("index")), ([], []))
    function = as_dict(call.get("function"))
    name.append(as_str(function.get("name")))
    arguments.append(as_str(function.get("arguments")))

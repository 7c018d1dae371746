"""Reads the request and response payloads of model APIs. A new API is one file, and one entry in `_APIS`."""

import re
from typing import Any

from monitor.traces.cells.jsontext import as_dict, as_list, decoded, dicts_in, first_of
from monitor.traces.payloads import anthropic_messages, frameworks, openai_chat, openai_responses
from monitor.traces.payloads.conversation import this_turn
from monitor.traces.payloads.messages import Message, read_message, read_messages
from monitor.traces.payloads.reply import Body, ParsedResponse

# Each API's reader of a response body and of a stream of events. A reader returns None for another API's payload.
_APIS = (
    (openai_chat.read_body, openai_chat.read_stream),
    (openai_responses.read_body, openai_responses.read_stream),
    (anthropic_messages.read_body, anthropic_messages.read_stream),
    (frameworks.read_body, None),
)

_QUESTION_KEYS = (
    *("messages", "question", "query", "user_message", "user_input", "input", "input_message", "message", "prompt"),
    *("query_str", "user_msg", "user_query", "user_prompt", "inputs", "request", "text"),
)
_WRAPPER_KEYS = ("body", "kwargs", "query_bundle", "dataframe_records")
_EVENT_STREAM = re.compile(r"\s*(?:data|event|id|retry)?:")
_EVENT_DATA = re.compile(r"^data: ?([^\r\n]*)", re.M)
_MAX_WRAPPING = 4


def read_request(value: Any, depth: int = _MAX_WRAPPING) -> list[Message]:
    """The messages that a parsed request holds; empty if it is no payload."""
    if isinstance(value, list):
        if messages := read_messages(value):
            return messages
        return read_request(value[0], depth - 1) if depth and len(value) == 1 and isinstance(value[0], dict) else []
    if not isinstance(value, dict):
        return []
    if "role" in value and (message := read_message(value)):
        return [message]
    for key in _QUESTION_KEYS:
        if inner := value.get(key):
            inner = decoded(inner) if key == "messages" else inner
            if isinstance(inner, str):
                return [*_preamble(value), Message("user", inner)]
            if depth and (messages := read_request(inner, depth - 1)):
                return _preamble(value) + messages
            if len(texts := [item for item in as_list(inner) if isinstance(item, str)]) == 1:  # alone, or beside media
                return [*_preamble(value), Message("user", texts[0])]
    if split := as_dict(value.get("dataframe_split")):  # model serving's table of one row
        names, row = as_list(split.get("columns")), as_list(next(iter(as_list(split.get("data"))), None))
        value = {"body": dict(zip(map(str, names), row, strict=False))}
    return read_request(decoded(first_of(value, _WRAPPER_KEYS)), depth - 1) if depth else []


def _preamble(request: Body) -> list[Message]:
    earlier = read_messages(request.get("chat_history") or request.get("history"))
    system = request.get("system") or request.get("instructions")
    message = read_message({"role": "system", "content": system}) if system else None
    return [message, *earlier] if message else earlier


def read_response(value: Any) -> ParsedResponse | None:
    """What a parsed response, a list of events or the text of an event stream holds; None if it is no payload."""
    if isinstance(value, dict):
        if "body" in value and ("status_code" in value or "headers" in value):  # a logged HTTP response
            value = as_dict(decoded(value["body"]))
        for read_body, _ in _APIS:
            if reply := read_body(value):
                return reply
        return None
    if isinstance(value, str):
        if not _EVENT_STREAM.match(value):
            return None
        value = [{"done": True} if data == "[DONE]" else decoded(data) for data in _EVENT_DATA.findall(value)]
    events = dicts_in([decoded(event) for event in as_list(value)])
    if not events:
        return None
    if as_dict(events[0].get("message")).get("role") and "type" not in events[0]:
        return openai_chat.read_body({"choices": events})
    for _, read_stream in _APIS:
        if read_stream and (reply := read_stream(events)):
            return reply
    if events[-1].get("error") and (reply := frameworks.read_body(events[-1])):
        return reply
    messages = read_messages(events) if any("content" in event or "parts" in event for event in events) else []
    return ParsedResponse(this_turn(messages)) if messages else None

"""The question in a span's input and the answer in its output, where these are a function's arguments and result."""

import re
from typing import Any

from monitor.traces.conventions.step import Step
from monitor.traces.conversation import latest_question
from monitor.traces.jsontext import as_text, decoded
from monitor.traces.messages import Message
from monitor.traces.payloads import read_request, read_response
from monitor.traces.payloads.frameworks import ANSWER_KEYS
from monitor.traces.pyrepr import CLASS, is_repr, structured

_QUESTION_NAME = re.compile(r"question|query|message|prompt|input|text|^q$|^args?$", re.I)
_MAX_WRAPPING = 4


def asked_in(step: Step) -> list[Message]:
    """Empty unless a question can be told apart."""
    spelt_out = step.prompt if step.prompt and latest_question(step.prompt) >= 0 else []
    if spelt_out and step.kind == "llm":
        return spelt_out
    value = structured(step.input)
    messages = read_request(value)
    if spelt_out and len(spelt_out) >= len(messages):  # on a chain, OpenInference spells out the first message only
        return spelt_out
    if not messages and (text := _only_text(value)):
        messages = [Message("user", text)]
    latest = latest_question(messages)
    return messages if latest >= 0 and not is_repr(messages[latest].text) else []


def _only_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value if value.strip() else None
    if isinstance(value, list):
        value = {"args": value[0]} if value else {}
    if not isinstance(value, dict):
        return None
    if isinstance(value.get("args"), list):  # positional arguments
        value = {"args": next((item for item in value["args"] if isinstance(item, str) and not is_repr(item)), None)}
    texts = {str(k): v for k, v in value.items() if isinstance(v, str) and v and k != CLASS and not is_repr(v)}
    named = [text for name, text in texts.items() if _QUESTION_NAME.search(name) and not name.endswith("id")]
    candidates = named or [text for text in texts.values() if " " in text or not text.isascii()]
    return candidates[0] if len(candidates) == 1 else None


def answered_in(step: Step, model_said: str | None = None) -> list[Message]:
    """Empty if the output is missing or unreadable. `model_said` is the last model call's text."""
    if step.completion and any(message.text or message.calls for message in step.completion):
        return step.completion
    if step.kind == "llm" or (model_said and decoded(step.output) == decoded(model_said)):
        text = as_text(step.output) if step.kind == "llm" else model_said or ""
        is_reply = text.strip() and not is_repr(text) and not (step.kind == "llm" and step.completion)
        return [Message("assistant", text)] if is_reply else []
    whole = value = structured(step.output)
    for _ in range(_MAX_WRAPPING):
        if (reply := read_response(value)) is not None:
            return reply.messages
        if isinstance(value, list) and value and all(isinstance(piece, str) for piece in value):
            value = "".join(value) if "".join(value) == model_said or len(value) == 1 else value  # a stream's pieces
        if not isinstance(value, dict):
            break
        if model_said and model_said in value.values():
            return [Message("assistant", model_said)]
        inner = next((value[key] for key in (*ANSWER_KEYS, "outputs") if value.get(key)), None)
        if inner is None:
            break
        value = inner
    if isinstance(value, str) and value is not whole:
        text = value
    elif isinstance(whole, dict) and CLASS in whole:
        return []
    else:
        text = as_text(step.output)
    return [Message("assistant", text)] if text.strip() and not is_repr(text) else []

"""What spans say of their request: its question and answer, and the chunks, tool calls and tool results."""

import re
from typing import Any

from monitor.traces.cells.jsontext import as_text, decoded, first_of
from monitor.traces.cells.pyrepr import CLASS, is_repr, structured
from monitor.traces.model import Chunk, ToolCall, Trace
from monitor.traces.payloads import read_request, read_response
from monitor.traces.payloads.conversation import (
    add_tool_results,
    distinct,
    latest_question,
    prompt_documents,
    this_turn,
    tool_results_of,
)
from monitor.traces.payloads.frameworks import ANSWER_KEYS, VAGUE_ANSWER_KEYS
from monitor.traces.payloads.messages import Message, ToolResult
from monitor.traces.spans.conventions.step import GenAiStep
from monitor.traces.spans.tree import Node, outermost

_QUESTION_NAME = re.compile(r"question|query|message|prompt|input|text|^q$|^args?$", re.I)
_MAX_WRAPPING = 4


def asked_in(step: GenAiStep) -> list[Message]:
    """The messages in a step's input; empty unless a question can be told apart among them."""
    spelt_out = step.prompt if step.prompt and latest_question(step.prompt) >= 0 else []
    if spelt_out and step.kind == "llm":
        return spelt_out
    value = structured(step.input)
    messages = read_request(value)
    if spelt_out and len(spelt_out) >= len(messages):  # on a chain, OpenInference spells out the first message only
        return spelt_out
    messages = messages or _in_arguments(value)
    latest = latest_question(messages)
    return messages if latest >= 0 and not is_repr(messages[latest].text) else []


def _in_arguments(value: Any) -> list[Message]:
    """The one text among a function's arguments, or inside its one argument that is an object."""
    text = _only_text(value)
    if not text and isinstance(value, dict):
        objects = [argument for argument in value.values() if argument and isinstance(argument, dict)]
        if len(objects) == 1:
            if messages := read_request(objects[0]):
                return messages
            text = _only_text(objects[0])
    return [Message("user", text)] if text else []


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


def answered_in(step: GenAiStep, model_said: str | None = None) -> list[Message]:
    """The messages in a step's output; empty if it is unreadable. `model_said` is the last model call's text."""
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
        inner = _unwrapped(value, model_said)
        if inner is None:
            break
        value = inner
    if isinstance(value, str) and value is not whole:
        text = value
    elif isinstance(whole, dict) and (CLASS in whole or any(map(_holds_repr, whole.values()))):
        return []  # a dump of a framework's object, such as a stream that had not started yet
    else:
        text = as_text(step.output)
    return [Message("assistant", text)] if text.strip() and not is_repr(text) else []


def _unwrapped(value: Any, model_said: str | None) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], str):
        if len(value) == 1 or value[0] == model_said:  # as from `return answer, sources`
            return value[0]
        return model_said if all(isinstance(piece, str) for piece in value) and "".join(value) == model_said else None
    if not isinstance(value, dict):
        return None
    named = first_of(value, ANSWER_KEYS)
    if not isinstance(named, str) and model_said and model_said in value.values():
        return model_said
    return named or first_of(value, (*VAGUE_ANSWER_KEYS, "outputs")) or None


def _holds_repr(value: Any) -> bool:
    return is_repr(value[0] if value and isinstance(value, list) else value)


def failure_in(step: GenAiStep) -> str | None:
    """The error that a step returned, rather than raised."""
    output = decoded(step.output)
    reply = read_response(output) if isinstance(output, dict) else None
    return reply.error if reply else None


def add_evidence(trace: Trace, nodes: list[Node], calls: list[Node], answered: list[Message]) -> None:
    """Add the chunks, tool calls and tool results.

    `calls` are the model calls that worked on the answer, and `answered` is the outermost span's output.
    """
    trace.chunks = _retrieved(nodes)
    retrieved = bool(trace.chunks)
    tools = [node for node in nodes if node.step.kind == "tool" and not _repeats_parent(node)]
    results = [ToolResult(_name(node), node.step.output) for node in tools if node.step.output is not None]
    turns = [answered, *(this_turn(call.step.prompt or []) + (call.step.completion or []) for call in calls[-1:])]
    if not results:
        if not any(message.results for turn in turns for message in turn):
            turns.append(_graph_state(nodes))
        results = max((tool_results_of(turn) for turn in turns), key=len)
    if results:
        add_tool_results(trace, results)

    # Each of these may have lost calls, and none invents any.
    turns.append([message for call in calls for message in call.step.completion or ()])
    requested = [[made for message in turn for made in message.calls or ()] for turn in reversed(turns)]
    trace.tool_calls = max(*requested, [ToolCall(_name(node), as_text(node.step.input)) for node in tools], key=len)

    for call in () if retrieved else reversed(calls):
        if pasted := prompt_documents(asked_in(call.step)):
            trace.chunks = distinct(pasted + trace.chunks)
            break


def _retrieved(nodes: list[Node]) -> list[Chunk]:
    holders = [node for node in nodes if node.step.documents]
    retrievers = [node for node in holders if node.step.kind != "reranker"] or holders
    return distinct([chunk for node in outermost(retrievers, nodes) for chunk in node.step.documents or ()])


def _name(tool: Node) -> str:
    return tool.step.tool or tool.span.name


def _repeats_parent(tool: Node) -> bool:
    return tool.parent is not None and tool.parent.step.kind == "tool" and _name(tool.parent) == _name(tool)


def _graph_state(nodes: list[Node]) -> list[Message]:
    """The messages in a graph's final state, which may be the only place left that holds its tool results."""
    for node in nodes:
        output = node.step.output
        if node.step.kind != "llm" and isinstance(output, str) and "tool_call_id" in output:
            return answered_in(node.step)
    return []

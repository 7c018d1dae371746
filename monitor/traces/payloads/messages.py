"""One chat message, in the dialect of any provider or framework. They differ in spelling, and get mixed freely."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from monitor.traces.cells.jsontext import as_dict, as_list, as_str, as_text, dicts_in, first_of
from monitor.traces.cells.pyrepr import CLASS
from monitor.traces.model import Chunk, ToolCall
from monitor.traces.payloads.documents import read_documents

_ROLES = {
    **dict.fromkeys(("user", "human", "HumanMessage"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "bot", "chatbot", "AIMessage", "AIMessageChunk"), "assistant"),
    **dict.fromkeys(("system", "developer", "SystemMessage"), "system"),
    **dict.fromkeys(("tool", "function", "ToolMessage"), "tool"),
}
_PYDANTIC_AI_ROLES = {"system-prompt": "system", "user-prompt": "user", "tool-return": "tool"}
_CALL_ID_KEYS = ("tool_call_id", "tool_use_id", "call_id", "id")
_BODY_KEYS = ("content", "parts", "blocks", "contents", "text", "refusal")
_TEXT_PARTS = frozenset(("text", "input_text", "output_text", "refusal", ""))
_CALL_PARTS = frozenset(
    ("tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "tool-call", "function_call", "custom_tool_call")
)
_RESULT_ENDINGS = ("tool_result", "tool-result", "_call_output", "tool_call_response")
_MEDIA = ("image", "audio", "video", "file", "document", "blob", "uri")


class ToolResult(NamedTuple):
    tool: str  # empty where the log does not name it
    value: Any
    call_id: str = ""


@dataclass(slots=True)
class Message:
    role: str
    text: str = ""
    calls: list[ToolCall] | None = None
    results: list[ToolResult] | None = None
    documents: list[Chunk] | None = None
    call_ids: list[str] | None = None  # one for each of `calls`


def read_messages(items: Any, default_role: str | None = None) -> list[Message]:
    """The messages in a list; empty if it is a list of something else."""
    if not items or not isinstance(items, list):
        return []
    first = items[0]
    if len(items) == 1 and isinstance(first, list) and dicts_in(first):  # LangChain's batch of one
        items = first
    elif isinstance(first, dict) and "kind" in first and "parts" in first:
        items = _from_pydantic_ai(dicts_in(items))
    return [message for item in items if (message := read_message(item, default_role))]


def _from_pydantic_ai(items: list[dict[Any, Any]]) -> list[dict[str, Any]]:
    """Pydantic AI's messages as chat messages. It has a role for each part, and repeats the instructions."""
    messages = [{"role": "system", "content": item["instructions"]} for item in items if item.get("instructions")][-1:]
    for item in items:
        parts = dicts_in(item.get("parts"))
        if item.get("kind") == "response":
            messages.append({"role": "assistant", "content": parts})
        else:
            messages += [part | {"role": _PYDANTIC_AI_ROLES.get(as_str(part.get("part_kind")))} for part in parts]
    return messages


def read_message(item: Any, default_role: str | None = None) -> Message | None:
    if not isinstance(item, dict):
        if isinstance(item, list) and len(item) == 2 and as_str(item[0]) in _ROLES:
            return Message(_ROLES[item[0]], as_text(item[1]))
        return None
    named = item.get("role")
    if named and type(named) is str:
        role = _ROLES.get(named) or _ROLES.get(named.lower()) or default_role
    else:
        kind = as_str(item.get("type"))
        if kind in _CALL_PARTS or kind.endswith(("_call", "_call_output")):  # an item of the Responses API
            return _from_parts(Message("assistant"), [item])
        if kind == "constructor":  # LangChain's serialised form
            kind, item = as_str(next(reversed(as_list(item.get("id"))), "")), as_dict(item.get("kwargs"))
        elif kind in _ROLES and "content" in as_dict(item.get("data")):
            item = item["data"]
        role = _ROLES.get(kind) or _ROLES.get(as_str(item.get(CLASS))) or default_role
    if role is None:
        return None
    body = item.get("content") or first_of(item, _BODY_KEYS)
    if role == "tool" and not any(_is_result(part) for part in dicts_in(body)):
        return Message(role, results=[_result(item, body)])
    message = Message(role, body) if type(body) is str else _from_body(role, body)
    if role == "assistant":
        calls = item.get("tool_calls") or item.get("function_call")
        if not calls and "additional_kwargs" in item:
            calls = as_dict(item["additional_kwargs"]).get("tool_calls")
        if calls:
            calls = dicts_in([calls] if isinstance(calls, dict) else calls)
            message.calls, message.call_ids = [_call(call) for call in calls], [_call_id(call) for call in calls]
        if not message.text:
            message.text = as_str(item.get("refusal") or as_dict(item.get("audio")).get("transcript"))
    return message


def _from_body(role: str, body: Any) -> Message:
    if isinstance(body, list):
        return _from_parts(Message(role), body)
    if isinstance(body, dict) and isinstance(body.get("text"), str):
        return Message(role, body["text"])
    return Message(role, as_text(body))


def _is_result(part: dict[Any, Any]) -> bool:
    return as_str(part.get("type")).endswith(_RESULT_ENDINGS)


def _from_parts(message: Message, parts: list[Any]) -> Message:
    texts, media = [], []
    calls: list[ToolCall] = []
    call_ids: list[str] = []
    results: list[ToolResult] = []
    documents: list[Chunk] = []
    for part in parts:
        if not isinstance(part, dict):
            texts.append(as_text(part))
            continue
        kind = as_str(part.get("type") or part.get("block_type") or part.get("part_kind"))
        if kind in _TEXT_PARTS:
            if not part.get("thought"):
                texts.append(as_text(first_of(part, ("text", "content", "refusal"))))
        elif kind in _CALL_PARTS:
            calls.append(_call(part))
            call_ids.append(_call_id(part))
        elif kind == "web_search_tool_result":
            continue  # the pages are encrypted, and an answer rated against their titles would fail
        elif _is_result(part):
            results.append(_result(part, first_of(part, ("content", "output", "response", "result"))))
        elif kind.endswith("_call"):  # a tool that the provider ran itself
            name = as_str(part.get("name")) or kind.removesuffix("_call")
            calls.append(ToolCall(name, as_text(first_of(part, ("arguments", "queries", "action", "code")))))
            call_ids.append(_call_id(part))
            if result := first_of(part, ("results", "output", "outputs")):
                results.append(ToolResult(name, result))
        elif kind in ("document", "search_result") and (found := _documents(part)):
            documents += found
        else:
            media += [f"[{name}]" for name in _MEDIA if name in kind][:1]
    # A reply is cut into blocks at each citation, in mid-sentence.
    joint = "" if message.role == "assistant" and any(as_dict(part).get("citations") for part in parts) else "\n"
    message.text = joint.join(filter(None, texts)) or " ".join(media)
    message.calls, message.call_ids, message.results, message.documents = calls, call_ids, results, documents
    return message


def _call_id(item: dict[Any, Any]) -> str:
    return as_str(first_of(item, _CALL_ID_KEYS))


def _result(item: dict[Any, Any], value: Any) -> ToolResult:
    return ToolResult(as_str(item.get("name") or item.get("tool_name")), value, _call_id(item))


def _call(call: dict[Any, Any]) -> ToolCall:
    call = as_dict(call.get("function")) or as_dict(call.get("custom")) or call
    arguments = first_of(call, ("arguments", "input", "args", "tool_kwargs"))
    return ToolCall(as_text(first_of(call, ("name", "tool_name", "toolName"))), as_text(arguments))


def _documents(part: dict[Any, Any]) -> list[Chunk]:
    source = part.get("source")
    if not isinstance(source, dict):
        return read_documents([part]) if part.get("content") else []
    content = source.get("data") if source.get("type") == "text" else source.get("content")
    return read_documents([{"content": content, "title": part.get("title")}])

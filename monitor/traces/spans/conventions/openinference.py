"""OpenInference, the convention of Phoenix's instrumentations and of our own Tracer."""

from typing import Any

from monitor.traces.cells.jsontext import as_dict, as_str, decoded
from monitor.traces.cells.values import read_label
from monitor.traces.model import Chunk
from monitor.traces.payloads.documents import read_documents
from monitor.traces.payloads.messages import Message, read_messages
from monitor.traces.spans.conventions.step import GenAiStep, indexed, usage_of
from monitor.traces.spans.span import Span


def read_step(span: Span) -> GenAiStep | None:
    attributes = span.attributes
    get = attributes.get
    kind = as_str(get("openinference.span.kind")).lower()
    if not kind:
        if "llm.model_name" not in attributes and "input.value" not in attributes and "output.value" not in attributes:
            return None
        kind = "llm" if "llm.model_name" in attributes else "chain"
    if kind == "llm" and span.name.endswith("write_response_to_history"):  # LlamaIndex's; it calls no model
        return None
    step = GenAiStep(kind, get("input.value"), get("output.value"))
    step.model = read_label(get("llm.model_name") or get("embedding.model_name") or get("reranker.model_name"))
    step.usage = usage_of(
        get("llm.token_count.prompt"),
        get("llm.token_count.completion"),
        get("llm.token_count.prompt_details.cache_read"),
        get("llm.token_count.prompt_details.cache_write"),
        get("llm.cost.total"),
    )
    if kind == "tool":
        step.tool = read_label(get("tool.name"))
    elif kind == "reranker":
        step.documents = _documents(attributes, "reranker.output_documents.")
    elif kind != "embedding":
        step.documents = _documents(attributes, "retrieval.documents.")
        if kind != "retriever":
            step.prompt = _messages(attributes, "llm.input_messages.", "user")
            step.completion = _messages(attributes, "llm.output_messages.", "assistant")
    return step


def _documents(attributes: dict[str, Any], prefix: str) -> list[Chunk]:
    items = [item for item in indexed(attributes, prefix) if item.get("document.content")]
    return read_documents([{key.removeprefix("document."): value for key, value in item.items()} for item in items])


def _messages(attributes: dict[str, Any], prefix: str, default_role: str) -> list[Message]:
    return read_messages([_message(item, default_role) for item in indexed(attributes, prefix)])


def _message(item: dict[str, Any], default_role: str) -> dict[str, Any]:
    message = {"role": item.get("message.role") or default_role, "content": item.get("message.content")}
    if len(item) > 2 or not message["content"]:
        message["content"] = message["content"] or [_part(part) for part in indexed(item, "message.contents.")]
        message["tool_calls"] = [
            {key: call.get(f"tool_call.function.{key}") for key in ("name", "arguments")}
            | {"id": call.get("tool_call.id")}
            for call in indexed(item, "message.tool_calls.")
        ]
        message["name"], message["tool_call_id"] = item.get("message.name"), item.get("message.tool_call_id")
        if message["tool_call_id"] and message["role"] == "user":  # as Anthropic sends results
            message["role"] = "tool"
    return message


def _part(part: dict[str, Any]) -> dict[str, Any]:
    kind, text = part.get("message_content.type"), part.get("message_content.text")
    block = as_dict(decoded(text)) if kind in ("document", "search_result") else None  # Anthropic's block, as JSON text
    return block or {"type": kind, "text": text}

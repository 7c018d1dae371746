"""The OpenTelemetry GenAI conventions of every generation, with the additions of Pydantic AI and OpenLLMetry."""

from typing import Any

from monitor.traces.cells.jsontext import as_dict, as_list, as_str, as_text, decoded, dicts_in, first_of
from monitor.traces.cells.values import read_label
from monitor.traces.payloads.conversation import latest_question
from monitor.traces.payloads.documents import read_documents
from monitor.traces.payloads.messages import Message, read_message, read_messages
from monitor.traces.spans.conventions.step import GenAiStep, indexed, usage_of
from monitor.traces.spans.span import Span
from monitor.traces.usage import Usage

_KINDS = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "completion"), "llm"),
    **dict.fromkeys(("invoke_agent", "agent"), "agent"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("embeddings", "embedding"), "embedding"),
    **dict.fromkeys(("retrieval", "retrieve", "vector_db_retrieve"), "retriever"),
    "rerank": "reranker",
}
_OPERATION = ("gen_ai.operation.name", "llm.request.type", "traceloop.span.kind")
_MODEL = ("gen_ai.response.model", "gen_ai.request.model")
_INPUT = (
    *("gen_ai.tool.call.arguments", "tool_arguments", "gen_ai.retrieval.query.text", "gen_ai.input.messages"),
    *("gen_ai.prompt", "traceloop.entity.input"),
)
_OUTPUT = (
    *("gen_ai.tool.call.result", "tool_response", "final_result", "gen_ai.output.messages", "gen_ai.completion"),
    "traceloop.entity.output",
)
_MARKERS = frozenset(
    (*_OPERATION, *_MODEL, "gen_ai.system", "gen_ai.provider.name", "gen_ai.tool.name", "gen_ai.input.messages"),
) | {"gen_ai.prompt", "gen_ai.usage.input_tokens", "pydantic_ai.all_messages", "all_messages_events"}
_EVENT_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def read_step(span: Span) -> GenAiStep | None:
    attributes = span.attributes
    events = [event for event in span.events if event["name"].startswith("gen_ai.")]
    if (not events and _MARKERS.isdisjoint(attributes)) or attributes.get("gen_ai.operation.name") == "create_agent":
        return None
    for event in events:
        if event["name"].startswith(("gen_ai.client.", "gen_ai.content.")):  # these carry the span's own attributes
            attributes = event["attributes"] | attributes
    model = read_label(first_of(attributes, _MODEL))
    step = GenAiStep(_kind(attributes, model), first_of(attributes, _INPUT), first_of(attributes, _OUTPUT), model=model)
    step.usage = _usage(attributes)
    if step.kind == "tool":
        step.tool = read_label(first_of(attributes, ("gen_ai.tool.name", "traceloop.entity.name")))
    elif step.kind == "retriever":
        step.documents = read_documents(attributes.get("gen_ai.retrieval.documents"))
    else:
        _add_messages(step, attributes, events)
        # OpenLLMetry learns a streamed chain's input only at its end, and files it with the output.
        late = as_dict(as_dict(decoded(attributes.get("traceloop.entity.output"))).get("kwargs")).get("inputs")
        step.input = late or step.input
    return step


def _kind(attributes: dict[str, Any], model: str | None) -> str:
    if operation := as_str(first_of(attributes, _OPERATION)):
        return _KINDS.get(operation, "chain")
    if "gen_ai.tool.name" in attributes:
        return "tool"
    return "agent" if not model and ("agent_name" in attributes or "gen_ai.agent.name" in attributes) else "llm"


def _usage(attributes: dict[str, Any]) -> Usage | None:
    def count(*names: str) -> Any:
        return first_of(attributes, tuple(f"gen_ai.usage.{name}" for name in names))

    tokens_in, tokens_out = count("input_tokens", "prompt_tokens"), count("output_tokens", "completion_tokens")
    return usage_of(
        tokens_in or attributes.get("gen_ai.aggregated_usage.input_tokens") or tokens_in,
        tokens_out or attributes.get("gen_ai.aggregated_usage.output_tokens") or tokens_out,
        count("cache_read.input_tokens", "cache_read_input_tokens", "details.cache_read_tokens"),
        count("cache_write.input_tokens", "cache_creation.input_tokens", "cache_creation_input_tokens"),
        count("cost") or attributes.get("operation.cost"),
    )


def _add_messages(step: GenAiStep, attributes: dict[str, Any], events: list[dict[str, Any]]) -> None:
    get = attributes.get
    prompt = read_messages(decoded(get("gen_ai.input.messages"))) or _flattened(attributes, "gen_ai.prompt.", "user")
    completion = read_messages(decoded(get("gen_ai.output.messages")), "assistant")[: 1 if step.kind == "llm" else None]
    completion = completion or _flattened(attributes, "gen_ai.completion.", "assistant")[:1]
    if not prompt:
        events = events or [
            {"name": event.get("event.name"), "attributes": event} for event in dicts_in(decoded(get("events")))
        ]
        prompt, choices = _from_events(events)
        completion = completion or choices[:1]
    if run := read_messages(decoded(get("pydantic_ai.all_messages") or get("all_messages_events"))):
        start = get("pydantic_ai.new_message_index")
        opening = run[: start + 1] if isinstance(start, int) and run[start : start + 1] else run
        cut = latest_question(opening) + 1
        prompt, completion = run[:cut], run[cut:]
        if step.output is not None:  # the validated result, which may have come from a tool call
            completion += read_messages([{"role": "assistant", "content": as_text(step.output)}])
    system = decoded(get("gen_ai.system_instructions"))
    if system and prompt and prompt[0].role != "system":
        prompt = read_messages([{"role": "system", "content": system}]) + prompt
    step.prompt, step.completion = prompt, completion


def _flattened(attributes: dict[str, Any], prefix: str, default_role: str) -> list[Message]:
    messages = []
    for item in indexed(attributes, prefix):
        parts = decoded(item.get("content"))
        if as_list(parts) and all("type" in as_dict(part) for part in parts):
            item["content"] = parts
        if message := read_message(item | {"tool_calls": indexed(item, "tool_calls.")}, default_role):
            messages.append(message)
    return messages


def _from_events(events: list[dict[str, Any]]) -> tuple[list[Message], list[Message]]:
    prompt, choices = [], []
    for event in events:
        name, attributes = as_str(event["name"]), event["attributes"]
        content = decoded(attributes.get("gen_ai.event.content", attributes))
        body = content if isinstance(content, dict) else {"content": content}
        if name == "gen_ai.choice":
            inner = decoded(body.get("message", body))
            if message := read_message(inner if isinstance(inner, dict) else {"content": inner}, "assistant"):
                choices.append(message)
        elif name in _EVENT_ROLES and (message := read_message(body, _EVENT_ROLES[name])):
            prompt.append(message)
    return prompt, choices

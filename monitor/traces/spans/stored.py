"""The spans in a stored trace or a payload, and one span as a page shows it."""

from dataclasses import dataclass, field
from typing import Any

from monitor.traces.cells.jsontext import as_dict, as_mapping, as_text, decoded, dicts_in
from monitor.traces.model import Chunk
from monitor.traces.payloads.messages import Message
from monitor.traces.spans.conventions import read_step
from monitor.traces.spans.otlp import decode_spans, is_otlp_json
from monitor.traces.spans.span import Span, span_from_dict


@dataclass(slots=True)
class SpanView:
    kind: str | None = None  # None unless it is a gen-AI span
    input: str | None = None
    output: str | None = None
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    documents: list[Chunk] = field(default_factory=list)


def spans_of(trace_text: str | None) -> list[Span]:
    """The spans in a stored `Trace.trace`, or in `to_json(spans)`; empty if it holds none."""
    return spans_in(decoded(trace_text))


def spans_in(value: Any) -> list[Span]:
    """The spans in a list of them, in an MLflow trace or in an OTLP request."""
    if is_otlp_json(value):
        return decode_spans(value, rejected=[])
    if not isinstance(value, list):
        value = decoded((as_mapping(as_dict(value).get("data")) or as_dict(value)).get("spans"))
    items = dicts_in([decoded(item) for item in value] if isinstance(value, list) else None)
    return [span for item in items if (span := span_from_dict(item))]


def describe(span: Span) -> SpanView:
    step = read_step(span)
    if step is None:
        return SpanView()
    return SpanView(
        step.kind,
        _transcript(step.prompt) or as_text(step.input) or None,
        _transcript(step.completion) or as_text(step.output) or None,
        step.model,
        step.usage.input_tokens if step.usage else None,
        step.usage.output_tokens if step.usage else None,
        step.documents or [],
    )


def _transcript(messages: list[Message] | None) -> str:
    lines = []
    for message in messages or ():
        lines += [f"document: {chunk.content}" for chunk in message.documents or ()]
        lines += [f"tool: {as_text(result.value)}" for result in message.results or ()]
        if message.text:
            lines.append(f"{message.role}: {message.text}")
        lines += [f"{message.role} calls {call.name}({call.arguments})" for call in message.calls or ()]
    return "\n\n".join(lines)

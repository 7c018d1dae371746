"""MLflow's span attributes, each of which is JSON text."""

from typing import Any

from monitor.errors import BadRowError
from monitor.traces.cells.jsontext import as_dict, as_str, parse_json
from monitor.traces.cells.values import read_cost, read_label
from monitor.traces.payloads.messages import read_messages
from monitor.traces.spans.conventions.step import GenAiStep
from monitor.traces.spans.span import Span
from monitor.traces.usage import read_usage

_KINDS = {"chat_model": "llm", "unknown": "chain", "": "chain"}


def read_step(span: Span) -> GenAiStep | None:
    attributes = span.attributes
    if not ("mlflow.spanType" in attributes or "mlflow.spanInputs" in attributes):
        return None

    def get(name: str) -> Any:
        value = attributes.get(name)
        try:
            return parse_json(value) if isinstance(value, str) else value
        except BadRowError:
            return value

    kind = as_str(get("mlflow.spanType")).lower()
    step = GenAiStep(_KINDS.get(kind, kind), get("mlflow.spanInputs"), get("mlflow.spanOutputs"))
    streamed = isinstance(step.output, list) and any(event["name"].startswith("mlflow.chunk.") for event in span.events)
    if streamed and all(isinstance(piece, str) for piece in step.output):
        step.output = "".join(step.output)
    step.usage = read_usage(get("mlflow.chat.tokenUsage"))
    if step.usage:
        step.usage.cost_usd = read_cost(as_dict(get("mlflow.llm.cost")).get("total_cost"))
    if step.kind == "llm" or step.usage:
        step.model = read_label(
            get("mlflow.llm.model") or get("model") or as_dict(get("invocation_params")).get("model")
        )
        messages = read_messages(get("mlflow.chat.messages"))
        if messages and messages[-1].role == "assistant" and not span.error:
            step.prompt, step.completion = messages[:-1], messages[-1:]
    return step

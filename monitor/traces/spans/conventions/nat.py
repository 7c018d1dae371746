"""NVIDIA NeMo Agent Toolkit: OpenInference, with habits of its own."""

from monitor.traces.cells.jsontext import as_str
from monitor.traces.cells.pyrepr import structured
from monitor.traces.payloads.messages import read_messages
from monitor.traces.spans.conventions import openinference
from monitor.traces.spans.conventions.step import GenAiStep
from monitor.traces.spans.span import Span

_TOOL_CALLS = "\n\nTool calls: "


def read_step(span: Span) -> GenAiStep | None:
    get = span.attributes.get
    event = as_str(get("nat.event_type")).partition("_")[0]
    if not event:
        return None
    step = openinference.read_step(span) or GenAiStep("chain")
    if event in ("LLM", "TOOL", "RETRIEVER"):
        step.kind = event.lower()
    # A framework's inner steps are FUNCTION spans too, but they carry the name of the function around them.
    elif event == "FUNCTION" and span.name == get("nat.function.name") != "<workflow>":
        parent = get("nat.function.parent_name"), get("nat.function.parent_id")
        is_workflow = span.parent_id is None or "root" in parent
        step.kind = step.kind if is_workflow else "tool"
    if step.kind == "llm":
        step.model = step.model or span.name or None
        text, marker, calls = as_str(step.output).rpartition(_TOOL_CALLS)
        if marker and not step.completion:
            step.completion = read_messages([{"role": "assistant", "content": text, "tool_calls": structured(calls)}])
    if step.kind != "chain" or not step.output:
        step.unrooted_error = "the workflow did not finish: NeMo Agent Toolkit sends no root span for a failed run"
    return step

"""An item of the workflow_output.json that NeMo Agent Toolkit's `nat eval` writes."""

from typing import Any

from monitor.traces.cells.jsontext import as_dict, as_str, as_text, dicts_in
from monitor.traces.cells.pyrepr import structured
from monitor.traces.cells.values import read_id, read_number
from monitor.traces.rows.tables.table import KnownTable


def _cells(row: dict[str, Any]) -> dict[str, Any]:
    """The item as a trace cell: its steps become the spans that the toolkit would have exported for them."""
    steps = [as_dict(step.get("payload")) for step in dicts_in(structured(row["intermediate_steps"]))]
    spans = [_span(str(n), step) for n, step in enumerate(steps, 1) if as_str(step.get("event_type")).endswith("_END")]
    answer = as_text(row["generated_answer"])
    root = {
        "span_id": "workflow",
        "name": "<workflow>",
        "start_ns": min((span["start_ns"] for span in spans), default=0),
        "end_ns": max((span["end_ns"] for span in spans), default=0),
        "error": None if answer.strip() else "the workflow gave no answer",
        "attributes": {"openinference.span.kind": "CHAIN", "input.value": row["question"], "output.value": answer},
    }
    return {"trace": [span | {"trace_id": read_id(row.get("id"))} for span in (root, *spans)]}


def _span(span_id: str, step: dict[Any, Any]) -> dict[str, Any]:
    data = as_dict(step.get("data"))
    usage = as_dict(as_dict(step.get("usage_info")).get("token_usage"))
    end = read_number(step.get("event_timestamp")) or 0
    return {
        "span_id": span_id,
        "parent_id": "workflow",
        "name": step.get("name"),
        "start_ns": int((read_number(step.get("span_event_timestamp")) or end) * 1e9),
        "end_ns": int(end * 1e9),
        "attributes": {
            "nat.event_type": step["event_type"],
            "input.value": data.get("input"),
            "output.value": data.get("output"),
            "llm.token_count.prompt": usage.get("prompt_tokens"),
            "llm.token_count.completion": usage.get("completion_tokens"),
            "llm.token_count.prompt_details.cache_read": usage.get("cached_tokens"),
        },
    }


TABLE = KnownTable(("question", "generated_answer", "intermediate_steps"), {"trace": "intermediate_steps"}, _cells)

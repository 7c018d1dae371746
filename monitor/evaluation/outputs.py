"""An evaluation's files, laid out as NeMo Agent Toolkit writes them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from monitor.errors import StorageError
from monitor.evaluation.data import json_bytes, write_file
from monitor.evaluation.rows import row_of
from monitor.registry.evaluations import MetricSummary
from monitor.registry.items import Item
from monitor.traces.spans.stored import describe, spans_of

ANSWERS = "workflow_output.json"
_EVENTS = {"llm": "LLM_END", "tool": "TOOL_END", "retriever": "TOOL_END", "reranker": "TOOL_END"}


def require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise StorageError(f"Cannot write in {folder}: {error.strerror}.") from None


def would_replace(folder: Path, source: Path | None) -> bool:
    return source is not None and (folder / ANSWERS).exists() and source.samefile(folder / ANSWERS)


def write_answers(folder: Path, items: Sequence[Item], metrics: Iterable[str]) -> None:
    """Write workflow_output.json. Earlier score files are deleted first, as they belong to other answers."""
    for name in metrics:
        (folder / f"{name}_output.json").unlink(missing_ok=True)
    write_file(folder / ANSWERS, json_bytes([_workflow_entry(item) for item in items]))


def write_scores(folder: Path, items: Sequence[Item], metrics: Iterable[MetricSummary]) -> None:
    for metric in metrics:
        if "/" not in metric.name:  # a single guideline, which guideline_adherence names in its reasoning
            entries = [_score_entry(item, metric.name) for item in items]
            content = {"average_score": metric.mean, "eval_output_items": entries}
            write_file(folder / f"{metric.name}_output.json", json_bytes(content))


def _id(item: Item) -> int | str:
    """The item's id, as a number if it is one, as the toolkit writes it."""
    return int(item.id) if len(item.id) < 16 and item.id.isdecimal() and str(int(item.id)) == item.id else item.id


def _workflow_entry(item: Item) -> dict[str, Any]:
    row = row_of(item)
    return {
        "id": _id(item),
        **{name: row.pop(name) for name in ("question", "answer", "generated_answer")},
        "intermediate_steps": _steps(item),
        "expected_intermediate_steps": [],
        **{name: cell for name, cell in row.items() if cell is not None and name != "id"},
    }


def _steps(item: Item) -> list[dict[str, Any]]:
    steps = []
    for span in sorted(spans_of(item.trace.trace), key=lambda span: span.end_ns):
        view = describe(span)
        if event := _EVENTS.get(view.kind or ""):
            output = "\n\n".join(chunk.content for chunk in view.documents) or view.output
            usage = {"prompt_tokens": view.input_tokens, "completion_tokens": view.output_tokens}
            payload = {
                "event_type": event,
                "event_timestamp": span.end_ns / 1e9,
                "span_event_timestamp": span.start_ns / 1e9,
                "name": view.model or span.name,
                "data": {"input": view.input, "output": output},
                "usage_info": {"token_usage": usage},
            }
            steps.append({"parent_id": span.parent_id, "payload": payload})
    return steps


def _score_entry(item: Item, metric: str) -> dict[str, Any]:
    score = item.scores[metric]
    reasoning = {
        "reasoning": score.rationale,
        "user_input": item.question,
        "reference": item.answer,
        "response": item.trace.response,
        "retrieved_contexts": item.trace.evidence,
    }
    return {"id": _id(item), "score": score.value, "reasoning": reasoning, "error": score.error_message}

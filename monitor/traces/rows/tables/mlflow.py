"""An MLflow 2 or 3 trace, as `Trace.to_json()` writes it, or as a saved row of `search_traces()`."""

from typing import Any

from monitor.traces.cells.jsontext import as_mapping, as_str, first_of
from monitor.traces.cells.pyrepr import structured
from monitor.traces.cells.times import time_or_none
from monitor.traces.cells.values import read_id, read_label, read_milliseconds, read_status
from monitor.traces.model import Trace
from monitor.traces.payloads.conversation import add_conversation
from monitor.traces.rows.tables.table import KnownTable
from monitor.traces.spans.contents import answered_in, asked_in
from monitor.traces.spans.conventions.step import GenAiStep
from monitor.traces.usage import read_usage

_SEARCH_TEXT = ("trace", "spans", "request", "response")


def _trace_cells(row: dict[str, Any]) -> dict[str, Any]:
    return {"trace": {"info": as_mapping(row["info"]), "data": as_mapping(row["data"])}}


def _search_cells(row: dict[str, Any]) -> dict[str, Any]:
    """A row of `search_traces()`. pandas saves objects as their repr, which for version 2's `trace` is only an id."""
    if as_str(row.get("trace")).startswith('{"'):
        return {"trace": row["trace"]}
    cells = {name: structured(cell) for name, cell in row.items() if name != "trace"}
    data = {name: cells.pop(name) for name in _SEARCH_TEXT[1:]}
    return {"trace": {"info": cells, "data": data}}


_HOLDS = {"trace": "spans", "request": "request", "response": "response"}
TABLES = (
    KnownTable(("info", "data"), {"trace": "data"}, _trace_cells),
    *(
        KnownTable((*_SEARCH_TEXT[1:], "tags", labels), _HOLDS, _search_cells, reads=_SEARCH_TEXT)
        for labels in ("trace_metadata", "request_metadata")
    ),
)


def add_info(trace: Trace, mlflow_trace: dict[Any, Any]) -> None:
    """Add the id, time, state and tags that MLflow records beside the spans."""
    info = as_mapping(mlflow_trace.get("info"))
    if not info:
        return
    labels = as_mapping(info.get("tags")) | as_mapping(first_of(info, ("trace_metadata", "request_metadata")))
    trace.request_id = read_id(first_of(info, ("trace_id", "request_id"))) or trace.request_id
    trace.timestamp = time_or_none(first_of(info, ("request_time", "timestamp_ms"))) or trace.timestamp
    duration = read_milliseconds(first_of(info, ("execution_duration_ms", "execution_time_ms", "execution_duration")))
    trace.execution_time_ms = trace.execution_time_ms if duration is None else duration
    state = first_of(info, ("state", "status"))
    trace.error = trace.error or read_status(state)[1]
    trace.session_id = read_id(labels.get("mlflow.trace.session")) or trace.session_id
    version = first_of(labels, ("app_version", "app.version", "release", "version", "mlflow.modelId"))
    trace.app_version = read_label(version) or trace.app_version
    if trace.input_tokens is None and (usage := read_usage(as_mapping(labels.get("mlflow.trace.tokenUsage")))):
        trace.input_tokens, trace.output_tokens = usage.input_tokens, usage.output_tokens
    if not trace.span_count:  # the previews in `info` are cut short, so they are never judged
        data = as_mapping(mlflow_trace.get("data"))
        step = GenAiStep("chain", data.get("request"), data.get("response"))
        add_conversation(trace, asked_in(step), answered_in(step))
    if as_str(state) == "IN_PROGRESS":
        trace.response, trace.tool_calls = None, []

"""An MLflow 2 or 3 trace, as `Trace.to_json()` writes it."""

from typing import Any

from monitor.traces.conventions.step import Step
from monitor.traces.conversation import add_conversation
from monitor.traces.jsontext import as_mapping, as_str, first_of
from monitor.traces.model import Trace
from monitor.traces.span_text import answered_in, asked_in
from monitor.traces.times import time_or_none
from monitor.traces.usage import read_usage
from monitor.traces.values import read_id, read_label, read_milliseconds, read_status

NEEDS = ("info", "data")
HOLDS = {"trace": "data"}


def cells(row: dict[str, Any]) -> dict[str, Any]:
    return {"trace": {"info": as_mapping(row["info"]), "data": as_mapping(row["data"])}}


def add_info(trace: Trace, mlflow_trace: dict[Any, Any]) -> None:
    """What MLflow records beside the spans."""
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
        step = Step("chain", data.get("request"), data.get("response"))
        add_conversation(trace, asked_in(step), answered_in(step))
    if as_str(state) == "IN_PROGRESS":
        trace.response, trace.tool_calls = None, []

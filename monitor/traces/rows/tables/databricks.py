"""Databricks inference tables. Their columns are among the usual names; this is what those leave out."""

from typing import Any

from monitor.traces.cells.jsontext import as_dict, as_mapping
from monitor.traces.rows.tables.table import KnownTable

TABLE = KnownTable(
    ("databricks_request_id", "request_metadata"),
    {"app_version": "request_metadata.model_version"},
    lambda row: {"app_version": as_mapping(row["request_metadata"]).get("model_version")},
)


def trace_in(response: Any) -> Any:
    """The MLflow trace that an agent endpoint returns with its reply, or with the last event of its stream."""
    for body in reversed(response) if isinstance(response, list) else (response,):
        if trace := as_dict(as_dict(body).get("databricks_output")).get("trace"):
            return trace
    return None

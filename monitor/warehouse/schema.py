"""The columns of the requests and assessments tables, and conversion between their rows and our objects."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from operator import attrgetter
from typing import Any

import orjson
import pyarrow as pa

from monitor.metrics.verdicts import Assessment
from monitor.sampling.selection import sampling_key
from monitor.traces.model import Chunk, ToolCall, Trace, Turn
from monitor.warehouse.table import repetitive

TIME = pa.timestamp("us", "UTC")
_TEXTS = pa.list_(pa.string())
_CHUNK = pa.struct([("content", pa.string()), ("doc_uri", pa.string())])

_TRACE_COLUMNS = pa.schema(
    [
        ("request_id", pa.string()),
        ("timestamp", TIME),
        ("status_code", pa.int32()),
        ("execution_time_ms", pa.int64()),
        repetitive("error"),
        repetitive("app_version"),
        ("session_id", pa.string()),
        repetitive("model"),
        ("input_tokens", pa.int64()),
        ("output_tokens", pa.int64()),
        ("cost_usd", pa.float64()),
        ("span_count", pa.int32()),
        ("request", pa.string()),
        ("response", pa.string()),
        ("request_raw", pa.string()),
        ("trace", pa.string()),
    ]
)
_BOOKKEEPING = pa.schema(
    [
        ("id_hash", pa.int64()),
        ("checksum", pa.int64()),
        ("arrival", pa.int32()),  # the table version that first held the request
        ("arrived_at", TIME),
        ("written_in", pa.int32()),  # the version that last changed it
        ("revision", pa.int32()),  # counts changes to what judges read
        ("risk", pa.int32()),  # NULL unless the monitor sampled by risk when the request arrived
    ]
)
REQUESTS = pa.schema(
    [
        *_TRACE_COLUMNS,
        *_BOOKKEEPING,
        ("sampling_key", pa.float64()),
        ("has_reply", pa.bool_()),
        ("retrieved_context", pa.list_(_CHUNK)),
        ("conversation", pa.string()),  # JSON: earlier turns, tool calls and tool results
        ("logged_over_ms", pa.int64()),  # from its time to that of the last row that added to it
        ("log", pa.int64()),  # a checksum of the name of the log that it came from
    ]
)
ASSESSMENTS = pa.schema(
    [
        ("request_id", pa.string()),
        ("timestamp", TIME),
        ("revision", pa.int32()),
        repetitive("metric"),
        repetitive("outcome"),
        repetitive("rating"),
        ("score", pa.float64()),
        ("rationale", pa.string()),
        repetitive("error_message"),
        ("chunk_ratings", _TEXTS),
        ("chunk_rationales", _TEXTS),
        ("chunk_error_messages", _TEXTS),
        repetitive("model"),
        repetitive("rubric_version"),
        ("cost_usd", pa.float64()),
        ("assessed_at", TIME),
        ("written_in", pa.int32()),
    ]
)


@dataclass(slots=True)
class StoredRequest:
    """A trace as the table holds it."""

    trace: Trace
    id_hash: int
    checksum: int
    arrival: int
    arrived_at: datetime
    written_in: int
    revision: int = 0
    risk: int | None = None
    logged_over_ms: int = 0
    log: int | None = None

    @property
    def request_id(self) -> str:
        assert self.trace.request_id is not None
        return self.trace.request_id

    @property
    def timestamp(self) -> datetime:
        assert self.trace.timestamp is not None
        return self.trace.timestamp

    @property
    def day(self) -> date:
        return self.timestamp.date()


def requests_to_arrow(requests: Iterable[StoredRequest]) -> pa.Table:
    """The requests as rows, in sampling-key order, so that fetching a sample reads a few row groups and not all."""
    ordered = sorted(requests, key=attrgetter("id_hash"))
    traces = [request.trace for request in ordered]
    columns = [pa.array(list(map(attrgetter(c.name), traces)), c.type) for c in _TRACE_COLUMNS]
    columns += [pa.array(list(map(attrgetter(c.name), ordered)), c.type) for c in _BOOKKEEPING]
    columns += [
        pa.array([sampling_key(request.id_hash) for request in ordered], pa.float64()),
        pa.array([trace.has_reply for trace in traces], pa.bool_()),
        _chunks_to_arrow(traces),
        pa.array([_conversation(trace) for trace in traces], pa.string()),
        pa.array([request.logged_over_ms for request in ordered], pa.int64()),
        pa.array([request.log for request in ordered], pa.int64()),
    ]
    return pa.Table.from_arrays(columns, schema=REQUESTS)


def _chunks_to_arrow(traces: Sequence[Trace]) -> pa.Array:
    chunks: list[Chunk] = []
    offsets = [0]
    for trace in traces:
        chunks += trace.chunks
        offsets.append(len(chunks))
    members = [pa.array(list(map(attrgetter(member.name), chunks)), pa.string()) for member in _CHUNK]
    structs = pa.StructArray.from_arrays(members, fields=list(_CHUNK))
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), structs)


def _conversation(trace: Trace) -> bytes | None:
    if not (trace.history or trace.tool_calls or trace.tool_results):
        return None
    return orjson.dumps({"history": trace.history, "tool_calls": trace.tool_calls, "tool_results": trace.tool_results})


def request_from_row(row: Mapping[str, Any]) -> StoredRequest:
    """The request in a row of the table. Columns that the query left out stay empty."""
    trace = Trace(**{name: row[name] for name in _TRACE_COLUMNS.names if name in row})
    trace.chunks = [Chunk(**chunk) for chunk in row["retrieved_context"]]
    if row["conversation"]:
        conversation = orjson.loads(row["conversation"])
        trace.history = [Turn(**turn) for turn in conversation["history"]]
        trace.tool_calls = [ToolCall(**call) for call in conversation["tool_calls"]]
        trace.tool_results = conversation["tool_results"]
    bookkeeping = {name: row[name] for name in _BOOKKEEPING.names}
    return StoredRequest(trace, **bookkeeping, logged_over_ms=row.get("logged_over_ms") or 0, log=row.get("log"))


def assessments_to_arrow(judged: Iterable[tuple[StoredRequest, Assessment]], version: int, now: datetime) -> pa.Table:
    rows = [
        {
            "request_id": request.request_id,
            "timestamp": request.trace.timestamp,
            "revision": request.revision,
            "metric": assessment.check.key,
            "outcome": verdict.outcome.value,
            "rating": verdict.rating,
            "score": verdict.score,
            "rationale": verdict.rationale,
            "error_message": verdict.error_message,
            "chunk_ratings": [chunk.rating for chunk in verdict.chunks] or None,
            "chunk_rationales": [chunk.rationale for chunk in verdict.chunks] or None,
            "chunk_error_messages": [chunk.error_message for chunk in verdict.chunks] or None,
            "model": assessment.model,
            "rubric_version": assessment.rubric_version,
            "cost_usd": assessment.cost_usd,
            "assessed_at": now,
            "written_in": version,
        }
        for request, assessment in judged
        for verdict in [assessment.verdict]
    ]
    return pa.Table.from_pylist(rows, ASSESSMENTS)

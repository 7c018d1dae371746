"""Every sample, as its library wrote it, against what the app really did."""

import csv
import io
import json
import random
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from monitor.traces.cells.jsontext import parse_json
from monitor.traces.rows.reader import RowReader
from monitor.traces.spans.assembly import trace_from_spans
from monitor.traces.spans.otlp import decode_spans, endpoint_of, is_otlp_json
from monitor.traces.spans.stored import describe, spans_of
from monitor.traces.spans.tree import has_root

SAMPLES = Path(__file__).parent.parent / "samples"
ROW_FILES = [
    "gateway_log.jsonl",
    "mlflow2_traces.jsonl",
    "mlflow3_traces.jsonl",
    "nat_workflow_output.json",
    "databricks_legacy.parquet",
    "databricks_ai_gateway.parquet",
]
OTLP_FILES = sorted(path.name for path in SAMPLES.glob("otlp_*") if "expected" not in path.name)


def rows_of(name):
    path = SAMPLES / name
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if path.suffix == ".jsonl":
        return [parse_json(line) for line in path.read_bytes().splitlines()]
    content = parse_json(path.read_bytes())
    return content if isinstance(content, list) else [content]


def spans_by_trace(name):
    path = SAMPLES / name
    if path.is_dir() or path.suffix == ".pb":
        bodies = [file.read_bytes() for file in sorted(path.glob("*.pb")) or [path]]
    else:
        bodies = rows_of(name)
        assert all(map(is_otlp_json, bodies))
    groups = defaultdict(list)
    for body in bodies:
        for span in decode_spans(body):
            groups[span.trace_id].append(span)
    return groups


def check(name, traces):
    expected = rows_of(name.partition(".")[0] + ".expected.jsonl")
    by_id = {trace.request_id: trace for trace in traces}
    assert set(by_id) == {str(case["id"]) for case in expected}
    for case in expected:
        trace, note = by_id[str(case["id"])], case.get("note", "")
        assert (trace.request, trace.response) == (case["request"], case["response"])
        assert (trace.error is not None) == case["error"]
        assert [chunk.content for chunk in trace.chunks] == (case["chunks"] if case["chunks_in"] else [])
        assert len([turn for turn in trace.history if turn.role != "system"]) == case["prior_turns"]
        if "no steps" not in note:
            assert [call.name for call in trace.tool_calls] == case["tools"]
            assert trace.timestamp.date().isoformat() == "2027-01-02"
            assert trace.execution_time_ms > 0
        if case["input_tokens"] is not None and "token" not in note and "no_profiler" not in name:
            tokens = (trace.input_tokens or 0, trace.output_tokens or 0)
            assert tokens == (case["input_tokens"], case["output_tokens"])
            assert (trace.cost_usd is not None) == (case["input_tokens"] > 0)
        if case["case"] == "tool" and case["response"]:
            assert [json.loads(result) for result in trace.tool_results] == [{"departs": "14:35", "berth": 2}]
        else:
            assert trace.tool_results == []


@pytest.mark.parametrize("name", ROW_FILES)
def test_rows(name):
    check(name, [RowReader().read(row) for row in rows_of(name)])


@pytest.mark.parametrize("name", OTLP_FILES)
def test_spans(name):
    groups = spans_by_trace(name)
    check(name, [trace_from_spans(spans) for spans in groups.values()])
    assert {endpoint_of(span) for spans in groups.values() for span in spans} == {"skerry-ferries"}
    assert sum(not has_root(spans) for spans in groups.values()) == ("_nat" in name)


@pytest.mark.parametrize("name", OTLP_FILES)
def test_order_repeats_and_storage_change_nothing(name):
    for spans in spans_by_trace(name).values():
        trace = trace_from_spans(spans)
        assert trace.span_count == len(spans)
        assert trace_from_spans(random.Random(1).sample(spans * 2, 2 * len(spans))) == trace
        assert trace_from_spans(spans_of(trace.trace)) == trace
        assert RowReader().read({"trace": trace.trace}) == trace
        if early := trace_from_spans(spans[:-1]):
            assert trace_from_spans(spans_of(early.trace) + spans[-1:]) == trace


@pytest.mark.parametrize("name", [name for name in ROW_FILES if "databricks" not in name])
def test_csv_gives_the_same_trace(name):
    rows = rows_of(name)
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    writer.writerows({k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in row.items()} for row in rows)
    text.seek(0)
    for row, saved in zip(rows, csv.DictReader(text), strict=True):
        assert replace(RowReader().read(saved), request_raw="") == replace(RowReader().read(row), request_raw="")


@pytest.mark.parametrize("name", ["mlflow2_traces.jsonl", "mlflow3_traces.jsonl"])
def test_mlflow_trace_in_a_column_or_in_parquet_structs(name):
    rows = rows_of(name)
    check(name, [RowReader().read({"Trace": json.dumps(row)}) for row in rows])
    check(name, [RowReader().read(row) for row in pa.array(rows).to_pylist()])


def test_a_stored_mlflow_trace_gives_its_spans_for_a_page():
    trace = RowReader().read(rows_of("mlflow3_traces.jsonl")[0])
    root, retriever, model = map(describe, spans_of(trace.trace))
    assert (trace.session_id, trace.app_version, trace.span_count) == ("conv-rag", "1.4.0", 3)
    assert (root.kind, retriever.kind, model.kind) == ("agent", "retriever", "llm")
    assert retriever.documents == trace.chunks
    assert trace.chunks[0].doc_uri == "kb/bicycles.md"
    assert (model.model, model.input_tokens, model.output) == ("gpt-4o-mini", 112, f"assistant: {trace.response}")


def test_databricks_model_version_and_real_model():
    trace = RowReader().read(rows_of("databricks_legacy.parquet")[0])
    assert (trace.app_version, trace.model, trace.status_code) == ("3", "gpt-4o-mini", 200)

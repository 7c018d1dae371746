"""CPU time of the readers alone, beside a bare DuckDB copy of the same rows: `python -m benchmarks.readers`."""

import json
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from monitor.traces.cells.jsontext import parse_json
from monitor.traces.rows.reader import RowReader
from monitor.traces.spans.assembly import trace_from_spans
from monitor.traces.spans.otlp import decode_spans

ROWS, TRACES, REPEATS = 10_000, 1_000, 5
START = 1_798_900_000
MODEL = "gpt-4o-mini"
_RANDOM = random.Random(0)
_WORDS = ["".join(_RANDOM.choices("etaoinshrdlucmfw", k=_RANDOM.randint(2, 9))) for _ in range(5000)]

Json = dict[str, Any]


def prose(characters: int) -> str:
    return " ".join(_RANDOM.choices(_WORDS, k=characters // 4))[:characters]


def exchange() -> tuple[Json, Json, list[Json]]:
    """A chat request, its response and five retrieved documents."""
    request: Json = {"model": MODEL, "messages": [{"role": "system", "content": prose(300)}]}
    request["messages"].append({"role": "user", "content": prose(100)})
    choice = {"index": 0, "message": {"role": "assistant", "content": prose(700)}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 1200, "completion_tokens": 150, "total_tokens": 1350}
    response = {"id": "c", "object": "chat.completion", "model": MODEL, "choices": [choice], "usage": usage}
    return request, response, [{"content": prose(830), "doc_uri": f"kb/{n}.md"} for n in range(5)]


def row(number: int, shape: str) -> Json:
    request, response, documents = exchange()
    cells = {
        "objects": (request, response, documents),
        "JSON text": (json.dumps(request), json.dumps(response), json.dumps(documents)),
        "plain text": (prose(400), prose(1300), [document["content"] for document in documents]),
    }[shape]
    moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(START + number))
    head = {"request_id": f"r-{number}", "timestamp": moment, "status_code": 200, "execution_time_ms": 900}
    return head | dict(zip(("request", "response", "retrieved_context"), cells, strict=True))


def steps() -> list[tuple[str, Any, Any]]:
    """The kind, input and output of a trace's five spans; the first is the parent of the others."""
    request, response, documents = exchange()
    question, answer = request["messages"][-1]["content"], response["choices"][0]["message"]["content"]
    return [
        ("CHAIN", {"question": question}, answer),
        ("RETRIEVER", {"query": question}, documents),
        ("TOOL", {"order": 7}, {"state": "shipped"}),
        ("LLM", request, response),
        ("CHAIN", {"text": answer}, answer),
    ]


def mlflow_line(number: int) -> bytes:
    spans: list[Json] = [
        {
            "trace_id": f"{number + 1:032x}",
            "span_id": f"{n + 1:016x}",
            "parent_span_id": f"{1:016x}" if n else None,
            "name": kind.lower(),
            "start_time_unix_nano": START * 10**9 + n,
            "end_time_unix_nano": START * 10**9 + (n or 9),
            "events": [],
            "status": {"code": "STATUS_CODE_OK", "message": ""},
            "attributes": {
                f"mlflow.span{name}": json.dumps(value)
                for name, value in (("Type", kind), ("Inputs", given), ("Outputs", returned))
            },
        }
        for n, (kind, given, returned) in enumerate(steps())
    ]
    info = {"trace_id": f"tr-{number}", "request_time": "2027-01-02T10:00:00Z", "state": "OK", "trace_metadata": {}}
    return json.dumps({"info": info, "data": {"spans": spans}}).encode()


def otlp_body() -> TracesData:
    body = TracesData()
    spans = body.resource_spans.add().scope_spans.add().spans
    for number in range(TRACES):
        for n, (kind, given, returned) in enumerate(steps()):
            values = {"openinference.span.kind": kind, "input.value": json.dumps(given)}
            values["output.value"] = returned if isinstance(returned, str) else json.dumps(returned)
            for at, document in enumerate(returned if kind == "RETRIEVER" else ()):
                values[f"retrieval.documents.{at}.document.content"] = document["content"]
            if kind == "LLM":
                for side, messages in (("input", given["messages"]), ("output", [returned["choices"][0]["message"]])):
                    for at, message in enumerate(messages):
                        values |= {f"llm.{side}_messages.{at}.message.{key}": text for key, text in message.items()}
            spans.add(
                trace_id=(number + 1).to_bytes(16),
                span_id=(n + 1).to_bytes(8),
                parent_span_id=(1).to_bytes(8) if n else b"",
                name=kind.lower(),
                start_time_unix_nano=START * 10**9 + n,
                end_time_unix_nano=START * 10**9 + (n or 9),
                attributes=[{"key": key, "value": {"string_value": text}} for key, text in values.items()],
            )
    return body


def read_lines(lines: list[bytes]) -> None:
    reader = RowReader()
    for line in lines:
        assert len(reader.read(parse_json(line)).chunks) == 5


def read_otlp(body: bytes) -> None:
    by_trace = defaultdict(list)
    for span in decode_spans(parse_json(body) if body.startswith(b"{") else body):
        by_trace[span.trace_id].append(span)
    for spans in by_trace.values():
        trace = trace_from_spans(spans)
        assert trace and len(trace.chunks) == 5


def cpu_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def duckdb_copy(lines: list[bytes]) -> float:
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        Path(folder, "in.jsonl").write_bytes(b"\n".join(lines))
        copy = f"copy (from read_json('{folder}/in.jsonl')) to '{folder}/out.parquet' (compression zstd)"
        return cpu_seconds(partial(connection.execute, copy))


def main() -> None:
    for shape in ("objects", "JSON text", "plain text"):
        lines = [json.dumps(row(number, shape)).encode() for number in range(ROWS)]
        ours, copy = (seconds / ROWS * 1e6 for seconds in (cpu_seconds(partial(read_lines, lines)), duckdb_copy(lines)))
        print(f"rows, {shape}: {ours:.0f} µs to parse and read, {copy:.0f} µs for DuckDB to copy ({ours / copy:.2f}x)")
    body = otlp_body()
    for name, work in {
        "MLflow": partial(read_lines, [mlflow_line(number) for number in range(TRACES)]),
        "OTLP protobuf": partial(read_otlp, body.SerializeToString()),
        "OTLP JSON": partial(read_otlp, json.dumps(MessageToDict(body)).encode()),
    }.items():
        print(f"five-span traces, {name}: {TRACES / cpu_seconds(work):,.0f} a second")


if __name__ == "__main__":
    main()

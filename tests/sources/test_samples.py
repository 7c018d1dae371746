"""Every sample through a monitor, and saved OTLP in its forms."""

import gzip
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from monitor.sources import base
from tests.sources.helpers import follow, refresh, set_aside, settle, slow_but, stored

SAMPLES = Path(__file__).parent.parent / "samples"
NAMES = sorted(path.name for path in SAMPLES.iterdir() if "expected" not in path.name and path.suffix != ".md")
BODIES = sorted((SAMPLES / "otlp_nat13_phoenix").iterdir())


@pytest.fixture(autouse=True)
def the_day_after(travel):
    travel(to=datetime(2027, 1, 3, tzinfo=UTC))


def expected(name):
    cases = map(json.loads, (SAMPLES / f"{name.partition('.')[0]}.expected.jsonl").read_bytes().splitlines())
    return sorted(
        (str(case["id"]), case["request"], case["response"], case["error"], case["chunks"] if case["chunks_in"] else [])
        for case in cases
    )


def found():
    return stored("request_id, request, response, error is not null, [c.content for c in retrieved_context]")


@pytest.mark.parametrize("name", slow_but(["otlp_genai_openai_v2.json", "otlp_nat13_phoenix"], NAMES))
def test_a_sample_gives_what_the_app_did(name):
    report = follow(SAMPLES / name)
    assert (report.problems, report.set_aside) == ([], 0)
    assert found() == expected(name)


@pytest.mark.parametrize("form", slow_but(["framed"], ["gzip", "framed", "a slice a file", "a run a file"]))
def test_saved_bodies_make_whole_traces(form, log, monkeypatch):
    if form == "a slice a file":
        monkeypatch.setattr(base, "SLICE_BYTES", 8000)
    follow(log.parent)
    for number, body in enumerate(path.read_bytes() for path in BODIES):
        if form == "framed":
            with log.with_name("all.pb").open("ab") as file:
                file.write(len(body).to_bytes(4) + body)
        else:
            log.with_name(f"{number}.pb.gz").write_bytes(gzip.compress(body))
        if form == "a run a file" and number in (2, 9):
            refresh()
    assert refresh().ok
    assert found() == expected("otlp_nat13_phoenix")


def spans(*parts):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": list(parts)}]}]}) + "\n"


def span(number, parent=None, **attributes):
    pairs = [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()]
    times = {"startTimeUnixNano": "1798900000000000000", "endTimeUnixNano": f"179890000{9 - number}000000000"}
    return {"traceId": "a" * 32, "spanId": f"{number:016}", "parentSpanId": parent, "attributes": pairs} | times


def test_an_http_root_read_before_its_gen_ai_span_is_kept(log, monkeypatch):
    monkeypatch.setattr(base, "SLICE_BYTES", 1)
    call = span(2, f"{1:016}", **{"openinference.span.kind": "CHAIN", "input.value": "Q", "output.value": "A"})
    log.write_text(spans(span(1, **{"http.status_code": "201"})) + spans(call, {"name": "nameless"}))
    follow(log)
    assert stored("request, response, status_code, execution_time_ms") == [("Q", "A", 201, 8000)]
    assert set_aside() == [(2, "span 'nameless' has no valid trace id and span id")]


def test_an_error_code_written_as_text_is_still_a_failure(log):
    call = span(1, **{"openinference.span.kind": "CHAIN", "input.value": "Q"})
    log.write_text(spans(call | {"status": {"code": "2", "message": "Boom"}}))
    follow(log)
    assert stored("error") == ["Boom"]


def test_traces_with_no_gen_ai_span_are_no_success(log):
    log.write_text(spans(span(1)))
    assert "no gen-AI span" in follow(log).problems[0]


def test_a_cut_or_foreign_protobuf_file_is_named(log):
    whole = BODIES[0].read_bytes()
    assert TracesData.FromString(whole).resource_spans
    for name, content in {"cut.pb": whole[:-9], "model.pb": b"weights, not spans"}.items():
        log.with_name(name).write_bytes(content)
        settle(log.with_name(name))
    problems = " ".join(follow(log.parent).problems)
    assert "cut.pb: not whole OTLP protobuf" in problems
    assert "model.pb: not OTLP protobuf" in problems

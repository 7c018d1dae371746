"""Spans posted to the receiver, and what a refresh makes of them."""

import gzip
import json
import random
from pathlib import Path

import pytest
import requests
from fastapi import FastAPI
from fastapi.testclient import TestClient
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from monitor import delete_monitor, list_monitors, refresh_monitor
from monitor.common import clock
from monitor.common.inbox import Inbox
from monitor.registry import discovery
from monitor.registry.database import Registry
from monitor.sources import base
from monitor.web import otlp
from tests.helpers import rows, statuses, value, watch
from tests.processes import eventually, serving

pytestmark = pytest.mark.integration

SAMPLES = Path(__file__).parents[1] / "samples"
PROTOBUF = {"content-type": "application/x-protobuf"}


@pytest.fixture
def client():
    app = FastAPI()
    app.include_router(otlp.otlp_routes(Registry()))
    with TestClient(app) as client:
        yield client


def span(trace, number, parent=None, kind=None, **attributes):
    start = int(clock.now().timestamp() - 60) * 10**9
    attributes = {name.replace("_", "."): text for name, text in attributes.items()}
    attributes |= {"openinference.span.kind": kind} if kind else {}
    return {
        "traceId": f"{trace:032X}",
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": kind or "GET /",
        "startTimeUnixNano": str(start + number),
        "endTimeUnixNano": start + 10**9 - number,
        "attributes": [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()],
        "futureField": 1,
    }


def chat(trace):
    """Children first, as exporters send them."""
    return [
        span(trace, 3, 2, "RETRIEVER", retrieval_documents_0_document_content=f"Fact {trace}."),
        span(trace, 2, 1, "CHAIN", input_value=f"Question {trace}?", output_value=f"Answer {trace}."),
        span(trace, 1),
    ]


def post(client, spans, service="bot", **resource):
    attributes = [{"key": k, "value": {"stringValue": v}} for k, v in ({"service.name": service} | resource).items()]
    body = {"resourceSpans": [{"resource": {"attributes": attributes}, "scopeSpans": [{"spans": spans}]}]}
    reply = client.post("/v1/traces", json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


def stored():
    return rows("select request, response, [c.content for c in retrieved_context] from evaluated_traces order by 1")


def test_an_unknown_endpoint_gets_a_basic_monitor(client, home):
    assert post(client, chat(1)) == {}
    post(client, chat(2), **{"openinference.project.name": "project"})
    assert [(m.endpoint_name, m.monitoring_config["metrics"]) for m in list_monitors()] == [
        ("bot", []),
        ("project", []),
    ]
    assert refresh_monitor("bot").ingested == 1
    assert stored() == [("Question 1?", "Answer 1.", ["Fact 1."])]
    assert Inbox(home, "bot").files() == []
    assert watch(None).monitoring_config["metrics"] == ["safety"]


def test_a_trace_waits_for_its_root_and_is_judged_once(client, model_server):
    watch(None)
    *children, root = chat(1)
    post(client, children)
    waiting = refresh_monitor("bot")
    assert (waiting.ingested, "wait for their root span: 1" in waiting.notes[0]) == (0, True)
    post(client, [root])
    assert refresh_monitor("bot").judged == 1
    post(client, children)
    post(client, [root])
    again = refresh_monitor("bot")
    assert (again.ingested, again.replaced, again.judged, len(model_server.calls)) == (0, 0, 0, 1)


def test_a_trace_with_no_root_is_taken_after_a_quiet_period(client, travel, home):
    post(client, chat(1)[:2])
    travel(minutes=4)
    assert refresh_monitor("bot").ingested == 0
    travel(minutes=2)
    assert refresh_monitor("bot").ingested == 1
    assert Inbox(home, "bot").files() == []


def test_late_spans_join_the_stored_row_and_only_new_content_is_judged_again(client, model_server):
    watch(None, metrics=["groundedness"])
    retriever, *rest = chat(1)
    post(client, rest)
    refresh_monitor("bot")
    post(client, [retriever])
    late = refresh_monitor("bot")
    assert (late.replaced, late.judged, stored()) == (1, 1, [("Question 1?", "Answer 1.", ["Fact 1."])])
    post(client, [span(1, 9, 1, db_system="sqlite")])
    later = refresh_monitor("bot")
    assert (later.replaced, later.judged) == (1, 0)
    assert len(json.loads(value("select trace from evaluated_traces"))) == 4


def test_a_health_check_is_not_a_request(client, travel, home):
    post(client, [span(1, 1)])
    assert refresh_monitor("bot").notes == []
    travel(minutes=6)
    assert (refresh_monitor("bot").ok, statuses(), Inbox(home, "bot").files()) == (True, {}, [])


@pytest.mark.parametrize("seed", range(3))
def test_any_order_grouping_and_repeats_give_the_same_rows(client, monkeypatch, seed):
    monkeypatch.setattr(base, "SLICE_BYTES", 5000)
    rng = random.Random(seed)
    spans = [each for trace in range(1, 10) for each in chat(trace)]
    spans += rng.sample(spans, 8)
    rng.shuffle(spans)
    while spans:
        size = rng.randint(1, 4)
        post(client, spans[:size])
        del spans[:size]
        if rng.random() < 0.2:
            refresh_monitor("bot")
    refresh_monitor("bot")
    assert stored() == [(f"Question {n}?", f"Answer {n}.", [f"Fact {n}."]) for n in range(1, 10)]


def test_gzipped_protobuf_is_answered_in_protobuf(client):
    body = gzip.compress((SAMPLES / "otlp_openinference_llamaindex.pb").read_bytes())
    reply = client.post("/v1/traces", content=body, headers=PROTOBUF | {"content-encoding": "gzip"})
    assert (reply.status_code, reply.content, reply.headers["content-type"]) == (200, b"", PROTOBUF["content-type"])
    [monitor] = list_monitors()
    expected = (SAMPLES / "otlp_openinference_llamaindex.expected.jsonl").read_text().splitlines()
    assert refresh_monitor(monitor.endpoint_name).ingested == len(expected)


def test_text_sent_as_log_records_fills_the_trace(client):
    model_call = span(1, 1, kind=None) | {"name": "chat gpt-4o"}
    model_call["attributes"] = [{"key": "gen_ai.operation.name", "value": {"stringValue": "chat"}}]
    post(client, [model_call])
    refresh_monitor("bot")

    def record(name, body):
        ids = {key: model_call[key] for key in ("traceId", "spanId")}
        return ids | {"eventName": name, "body": {"kvlistValue": {"values": body}}}

    def content(text):
        return [{"key": "content", "value": {"stringValue": text}}]

    reply = [{"key": "message", "value": {"kvlistValue": {"values": content("Hello.")}}}]
    records = [record("gen_ai.user.message", content("Hi?")), record("gen_ai.choice", reply)]
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "bot"}}]}
    body = {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": records}]}]}
    assert client.post("/v1/logs", json=body).status_code == 200
    refresh_monitor("bot")
    assert stored() == [("Hi?", "Hello.", [])]


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"", {}, 200),
        (b"\xff\xff\xff", {}, 400),
        (b"plain", {"content-encoding": "gzip"}, 400),
        (gzip.compress(b"x" * 500)[:-9], {"content-encoding": "gzip"}, 400),
        (b"x" * 2000, {}, 413),
        (gzip.compress(b"\0" * 100_000), {"content-encoding": "gzip"}, 413),
        (b"x", {"content-encoding": "br"}, 415),
    ],
    ids=["empty", "not protobuf", "not gzip", "cut gzip", "large", "large once inflated", "unknown encoding"],
)
def test_a_bad_body_gets_its_status_and_a_reason(client, monkeypatch, body, headers, status):
    monkeypatch.setattr(otlp, "LARGEST_BODY_BYTES", 1000)
    reply = client.post("/v1/traces", content=body, headers=PROTOBUF | headers)
    assert (reply.status_code, bool(Status.FromString(reply.content).message)) == (status, status != 200)


@pytest.mark.parametrize("body", ["{", "[]", '{"resourceSpans": 3}', "[" * 100_000], ids=lambda body: body[:20])
def test_bad_json_is_a_400(client, body):
    reply = client.post("/v1/traces", content=body, headers={"content-type": "application/json; charset=utf-8"})
    assert (reply.status_code, "cannot be read" in reply.json()["message"]) == (400, True)


def test_spans_that_cannot_be_taken_are_counted_in_the_reply(client, monkeypatch):
    monkeypatch.setattr(discovery, "MOST_BASIC_MONITORS", 1)
    assert post(client, [*chat(1), span(0, 1)])["partialSuccess"]["rejectedSpans"] == "1"
    assert "create it yourself" in post(client, chat(2), service="one too many")["partialSuccess"]["errorMessage"]
    delete_monitor("bot")
    assert "was deleted" in post(client, chat(3))["partialSuccess"]["errorMessage"]
    assert list_monitors() == []


def test_a_disk_that_cannot_be_written_asks_for_a_retry(client, home):
    (home / "inbox").write_text("a file in the way")
    body = {"resourceSpans": [{"scopeSpans": [{"spans": chat(1)}]}]}
    assert client.post("/v1/traces", json=body).status_code == 503


def test_a_damaged_inbox_file_is_set_aside(client, home):
    post(client, chat(1))
    Inbox(home, "bot").put(b"\xff\xff", "pb")
    report = refresh_monitor("bot")
    assert (report.ingested, report.set_aside) == (1, 1)


@pytest.mark.slow
def test_an_instrumented_app_posts_to_a_running_server_and_is_judged(tmp_path, model_server):
    watch(None, schedule="1s")
    with serving(tmp_path) as daemon:
        provider = TracerProvider(resource=Resource({"service.name": "bot"}), shutdown_on_exit=False)
        exporter = OTLPSpanExporter(f"{daemon.url}/v1/traces", compression=Compression.Gzip)
        provider.add_span_processor(BatchSpanProcessor(exporter))
        app = FastAPI()

        @app.get("/ask")
        def ask(question: str):
            attributes = {"openinference.span.kind": "CHAIN", "input.value": question, "output.value": "At nine."}
            with provider.get_tracer("app").start_as_current_span("answer", attributes=attributes):
                return "At nine."

        FastAPIInstrumentor.instrument_app(app, tracer_provider=provider)
        with TestClient(app) as user:
            user.get("/ask", params={"question": "When do you open?"})
            user.get("/health")
        provider.shutdown()
        eventually(lambda: statuses() == {"processed": 1})
        assert requests.get(f"{daemon.url}/healthz", timeout=10).ok
    assert rows("select request, response, status_code from evaluated_traces") == [
        ("When do you open?", "At nine.", 200)
    ]

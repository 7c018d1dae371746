import json

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData

from monitor.config.judge import Price
from monitor.errors import BadRowError
from monitor.traces.cells.jsontext import to_json
from monitor.traces.spans.assembly import trace_from_spans
from monitor.traces.spans.otlp import decode_logs, decode_spans, endpoint_of
from monitor.traces.spans.span import Span
from monitor.traces.spans.stored import describe, spans_of
from monitor.traces.spans.tree import has_root

TRACE_ID, SPAN_ID = "ab" * 16, "cd" * 8


def span(span_id, parent, kind=None, attributes=(), start=1, end=100, **more):
    attributes = dict(attributes) | ({"openinference.span.kind": kind} if kind else {})
    return Span(TRACE_ID, span_id, parent, more.pop("name", kind or "http"), start, end, attributes=attributes, **more)


def text(asked, answered):
    return {"input.value": asked, "output.value": answered}


def call(span_id, parent, asked="prompt", answered="said", model="ours", **more):
    usage = {"llm.token_count.prompt": 100, "llm.token_count.completion": 10, "llm.model_name": model}
    return span(span_id, parent, "LLM", text(asked, answered) | usage, **more)


def found(*contents, prefix="retrieval.documents"):
    return dict(sorted((f"{prefix}.{n}.document.content", content) for n, content in enumerate(contents)))


def test_a_health_check_is_no_request():
    assert trace_from_spans([span("a", None, attributes={"http.route": "/health"})]) is None
    assert trace_from_spans([]) is None


def test_under_an_http_root_the_text_is_the_outermost_gen_ai_spans():
    root = span("a", None, None, {"http.status_code": 200}, 10**9, 3 * 10**9, resource={"service.version": "2"})
    chain = span("c", "b", "CHAIN", text("q", "a") | {"session.id": "s"})
    trace = trace_from_spans([call("d", "c"), chain, span("b", "a"), root])
    assert (trace.request_id, trace.request, trace.response, trace.span_count) == (TRACE_ID, "q", "a", 4)
    assert (trace.status_code, trace.execution_time_ms, trace.app_version, trace.session_id) == (200, 2000, "2", "s")


def test_documents_keep_numeric_order_and_come_from_every_top_level_retrieval():
    first = [f"text {n}" for n in range(12)]
    spans = [
        span("a", None, "AGENT", text("q", "a")),
        span("b", "a", "RETRIEVER", found(*first), start=2),
        span("c", "b", "RETRIEVER", found("a candidate that was dropped"), start=3),
        span("d", "a", "RETRIEVER", found("text 0", "another"), start=4),
    ]
    assert [chunk.content for chunk in trace_from_spans(spans).chunks] == [*first, "another"]


def test_each_model_call_counts_once_and_an_unknown_price_is_none():
    prices = {"ours": Price(input=1e6, output=1e6)}
    spans = [
        span("a", None, "AGENT", {"llm.token_count.prompt": 300}),
        *(call("b", "a"), call("c", "b")),
        *(call("d", "a", start=200, end=300), call("e", "a", start=201, end=299, name="the SDK's own span")),
        call("f", "a", start=400, end=500),
    ]
    trace = trace_from_spans(spans, prices)
    assert (trace.input_tokens, trace.output_tokens, trace.cost_usd) == (300, 30, 330)
    assert trace_from_spans([*spans, call("g", "a", model="unheard-of")], prices).cost_usd is None


def test_a_guardrail_or_a_tools_own_model_call_is_not_the_answer():
    spans = [span("a", None), call("b", "a", "q", "a"), span("c", "a", "GUARDRAIL", start=200, end=300)]
    trace = trace_from_spans([*spans, call("d", "c", "Is it safe?", "yes", start=201, end=299)])
    assert (trace.request, trace.response, trace.input_tokens) == ("q", "a", 200)


def test_only_a_failure_of_the_whole_request_is_an_error():
    failed = call("b", "a", "q", None, error="overloaded")
    assert trace_from_spans([span("a", None), failed, call("c", "a", start=200, end=300)]).error is None
    assert trace_from_spans([span("a", None, "CHAIN", text("q", "Sorry.")), failed]).error is None
    assert trace_from_spans([span("a", None), failed]).error == "overloaded"
    assert trace_from_spans([span("a", None, None, {"http.status_code": 500}), call("b", "a")]).error == "status 500"


@pytest.mark.parametrize(
    ("asked", "answered", "expected"),
    [
        ('{"user": "u-1", "customer_question": "q"}', '{"reply": "a", "n": 1}', ("q", "a")),
        ('{"args": ["q"], "kwargs": {}}', '{"draft": "said", "steps": 2}', ("q", "said")),
        ('{"ticket": "T-1"}', "<generator object run at 0x7f>", ("prompt", "said")),
        ("42", '{"label": "spam"}', ("42", '{"label": "spam"}')),
        ("q", '["sa", "id"]', ("q", "said")),
    ],
)
def test_text_in_a_functions_arguments_and_result(asked, answered, expected):
    trace = trace_from_spans([span("a", None, "CHAIN", text(asked, answered)), call("b", "a")])
    assert (trace.request, trace.response) == expected


def test_totals_that_the_application_states_go_before_the_spans_own():
    stated = {"monitor.input_tokens": 7, "monitor.cost_usd": 0.5, "monitor.execution_time_ms": 40}
    trace = trace_from_spans([span("a", None, "CHAIN", text("q", "a") | stated), call("b", "a")])
    assert (trace.input_tokens, trace.output_tokens, trace.cost_usd, trace.execution_time_ms) == (7, 10, 0.5, 40)


def test_has_root():
    assert has_root([span("a", None)])
    assert not has_root([call("b", "a")])
    assert not has_root([span("a", None, fragment=True)])
    assert has_root([span("a", "caller", remote_parent=True), call("b", "a")])
    assert not has_root([span("a", "caller", "RETRIEVER", remote_parent=True)])
    assert not has_root([call("b", "a"), call("d", "c", remote_parent=True)])


def test_a_deep_chain_a_cycle_and_a_huge_span_are_read_whole():
    chain = [span(f"s{n}", f"s{n - 1}" if n else None, "CHAIN", text("q", "a")) for n in range(5000)]
    trace = trace_from_spans([*reversed(chain), call("z", "s4999", "x" * 5_000_000)])
    assert (trace.request, trace.response, trace.input_tokens, len(json.loads(trace.trace))) == ("q", "a", 100, 5001)
    cycle = [span("a", "b", "CHAIN", text("q", "a")), call("b", "a", start=2), span("c", "c")]
    assert (trace_from_spans(cycle).response, has_root(cycle)) == ("a", False)


@pytest.mark.parametrize(
    ("attributes", "events"),
    [
        ({"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "q", "gen_ai.completion.0.content": "a"}, {}),
        ({}, {"gen_ai.user.message": {"content": "q"}, "gen_ai.choice": {"message": '{"content": "a"}'}}),
        (
            {},
            {
                "gen_ai.content.prompt": {"gen_ai.prompt": '[{"role": "user", "content": "q"}]'},
                "gen_ai.content.completion": {"gen_ai.completion": '[{"role": "assistant", "content": "a"}]'},
            },
        ),
        (
            {},
            {
                "gen_ai.client.inference.operation.details": {
                    "gen_ai.input.messages": [{"role": "user", "parts": [{"type": "text", "content": "q"}]}],
                    "gen_ai.output.messages": [{"role": "assistant", "parts": [{"type": "text", "content": "a"}]}],
                }
            },
        ),
    ],
)
def test_generations_of_the_gen_ai_conventions(attributes, events):
    events = [{"name": name, "time_ns": 1, "attributes": values} for name, values in events.items()]
    known = {"gen_ai.system": "openai", "gen_ai.usage.prompt_tokens": 7}
    trace = trace_from_spans([span("a", None, None, attributes | known, events=events)])
    assert (trace.request, trace.response, trace.input_tokens) == ("q", "a", 7)


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": any_value(item)} for key, item in value.items()]}}
    return {"stringValue": value}


def logs(trace_id, span_id):
    turns = [("user", "yes"), ("assistant", "Sure?"), ("user", "yes")]
    bodies = [(f"gen_ai.{role}.message", {"content": content}) for role, content in turns]
    bodies += [("gen_ai.choice", {"message": {"content": "Done."}}), ("", "an ordinary log line")]
    records = [{"traceId": trace_id, "spanId": span_id, "eventName": name, "body": any_value(b)} for name, b in bodies]
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}


def test_text_sent_as_log_records_joins_its_span_once():
    fragments = decode_logs(logs(TRACE_ID, SPAN_ID))
    protobuf = ParseDict(logs("q6urq6urq6urq6urq6urqw==", "zc3Nzc3Nzc0="), LogsData()).SerializeToString()
    assert decode_logs(protobuf) == fragments == spans_of(to_json(fragments))
    chat = span(SPAN_ID, None, None, {"gen_ai.operation.name": "chat"})
    trace = trace_from_spans([*fragments, chat, *fragments])
    assert (trace.request, trace.response, len(trace.history), trace.span_count) == ("yes", "Done.", 2, 1)
    assert trace_from_spans(spans_of(trace.trace) + fragments) == trace
    assert describe(spans_of(trace.trace)[0]).output == "assistant: Done."


def request_of(*spans, **resource):
    attributes = any_value(resource)["kvlistValue"]["values"]
    return {"resourceSpans": [{"resource": {"attributes": attributes}, "scopeSpans": [{"spans": list(spans)}]}]}


def test_otlp_json():
    sent = {"traceId": TRACE_ID.upper(), "spanId": SPAN_ID, "parentSpanId": "root", "startTimeUnixNano": 5, "new": 1}
    sent |= {"endTimeUnixNano": "9", "status": {"code": 2}, "attributes": [{"key": "n", "value": {"intValue": "-3"}}]}
    (read,) = decode_spans(request_of(sent, **{"service.name": "svc", "openinference.project.name": "project"}))
    assert (read.trace_id, read.parent_id, read.start_ns, read.end_ns) == (TRACE_ID, None, 5, 9)
    assert (read.attributes, endpoint_of(read), read.error is not None) == ({"n": -3}, "project", True)
    child = sent | {"parentSpanId": "ef" * 8}
    variants = (child | {"flags": 0x301}, child | {"flags": 0x101, "kind": 2}, child | {"kind": 2}, child)
    assert [span.remote_parent for span in decode_spans(request_of(*variants))] == [True, False, True, False]
    assert decode_spans({}) == decode_spans(b"") == []


def test_a_span_with_no_id_is_rejected_by_itself():
    body, rejected = request_of({"name": "lost"}, {"traceId": TRACE_ID, "spanId": SPAN_ID}), []
    assert len(decode_spans(body, rejected)) == 1
    assert rejected == ["span 'lost' has no valid trace id and span id"]


@pytest.mark.parametrize("decode", [decode_spans, decode_logs])
@pytest.mark.parametrize("body", [b"\xff\xff", [], {"resourceSpans": 1, "resourceLogs": [1]}])
def test_undecodable_bodies(decode, body):
    with pytest.raises(BadRowError, match="OTLP"):
        decode(body)

import gc

import anthropic
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from opentelemetry import trace as otel
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ParentBased

from monitor import refresh_monitor
from monitor.tracing import Tracer, active, flush, tracer_provider
from tests.helpers import rows
from tests.tracing.chatbot import TREE, Chatbot
from tests.tracing.helpers import ask, attributes, only, spans, traces, tree


def test_the_global_provider_is_left_for_the_application_to_set():
    ask()
    assert isinstance(otel.get_tracer_provider(), otel.ProxyTracerProvider)


def test_the_applications_trace_stays_whole_and_gets_no_text(app_provider):
    app, exporter = app_provider()
    serving = app.start_as_current_span("http", record_exception=False)
    with pytest.raises(KeyError), serving as http, Tracer("AGENT", input="private"):
        with app.start_as_current_span("database"), Tracer("RETRIEVER") as retriever:
            retriever.set_parameters(["private"])
        raise KeyError("private")
    theirs = exporter.get_finished_spans()
    assert [span.name for span in theirs] == ["RETRIEVER", "database", "AGENT", "http"]
    assert [span.parent.span_id for span in theirs[:-1]] == [span.context.span_id for span in theirs[1:]]
    assert "private" not in "".join(span.to_json() for span in theirs[:-1]) and not theirs[2].status.is_ok
    assert tree(only().trace) == ["AGENT", " database", "  RETRIEVER"]
    assert attributes("AGENT")["monitor.app_trace_id"] == f"{http.context.trace_id:032x}"


def test_each_request_under_a_parent_that_never_ends_is_stored_at_once(app_provider):
    app, _ = app_provider()
    with app.start_as_current_span("worker"):
        ids = [ask(f"Q{number}") for number in range(3)]
        flush()
        refresh_monitor("default")
        assert rows("select request_id, request from evaluated_traces order by 2") == [
            (request_id, f"Q{number}") for number, request_id in enumerate(ids)
        ]


@pytest.mark.parametrize("on_ours", [False, True])
def test_http_calls_that_share_a_callers_trace_id_are_separate_requests(app_provider, on_ours):
    app_provider()
    app = FastAPI()
    app.get("/")(lambda q: Chatbot().query(q))
    FastAPIInstrumentor.instrument_app(app, tracer_provider=tracer_provider() if on_ours else None)
    with TestClient(app) as client:
        ids = [client.get(f"/?q={q}", headers={"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}).json() for q in "xy"]
    assert [(got.request_id, tree(got.trace)) for got in traces("Chatbot")] == [(each, TREE) for each in ids]
    assert spans() == []


def test_the_applications_sampler_neither_loses_requests_nor_is_overruled(app_provider):
    app, exporter = app_provider(ParentBased(ALWAYS_OFF))
    library = tracer_provider().get_tracer("library")
    with (
        app.start_as_current_span("http"),
        Tracer("AGENT"),
        library.start_as_current_span("library"),
        app.start_as_current_span("database"),
    ):
        Chatbot().retrieve("x")
    # A span that was sampled away does not know its parent, so what is inside it goes under the enclosing block.
    assert tree(only().trace) == ["AGENT", " library", " RETRIEVER", "  EMBEDDING"]
    assert exporter.get_finished_spans() == ()


def test_opentelemetrys_own_interface_works_inside_a_block():
    with Tracer("AGENT") as root:
        span = otel.get_current_span()
        span.set_attribute("tenant", "acme")
        span.add_event("cache miss")
        span.set_status(otel.StatusCode.ERROR, "empty answer")
        assert root.track() == f"{span.get_span_context().trace_id:032x}"
    [got] = spans()
    assert (got.attributes["tenant"], got.events[0]["name"], got.error) == ("acme", "cache miss", "empty answer")


@pytest.mark.parametrize("provider", ["the application's", "ours"])
def test_the_anthropic_sdks_span_gives_the_tokens_once(model_server, app_provider, provider):
    options = {"tracer_provider": tracer_provider()} if provider == "ours" else app_provider() and None
    with anthropic.Anthropic(open_telemetry=options) as client, Tracer("AGENT", input="Why?"), Tracer("LLM") as llm:
        reply = client.messages.create(
            model="claude-haiku-5-5", max_tokens=9, messages=[{"role": "user", "content": "Why? " * 40}]
        )
        llm.set_parameters(reply)
    got = only()
    assert [len(name) - len(name.lstrip()) for name in tree(got.trace)][:3] == [0, 1, 2]
    assert (got.model, got.input_tokens, got.response) == ("claude-haiku-5-5", 50, reply.content[-1].text)


def test_nothing_is_kept_of_a_request_once_it_is_delivered():
    gc.collect()
    before = len(active._nodes)
    for _ in range(20):
        Chatbot().query("Why?")
    flush()
    assert len(active._nodes) == before


def test_llama_indexs_history_thread_is_neither_a_request_nor_its_answer():
    step = tracer_provider().get_tracer("openinference.instrumentation.llama_index").start_as_current_span
    kind = "openinference.span.kind"
    history = "StreamingAgentChatResponse.write_response_to_history", {kind: "LLM", "input.value": '{"memory": {}}'}
    with step("stream_chat", attributes={kind: "CHAIN", "input.value": "Why?"}):
        with step("stream", attributes={kind: "LLM", "llm.model_name": "m", "output.value": "Because."}):
            pass
        with step(history[0], attributes=history[1]):
            pass
    with step(history[0], attributes=history[1]):
        pass
    assert (only().request, only().response) == ("Why?", "Because.")

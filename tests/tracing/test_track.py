import json
import time

import pytest

from monitor import refresh_monitor
from monitor.tracing import LlmMetadata, Tracer, configure, flush, settings, trace, tracer, track
from tests.helpers import rows
from tests.tracing.chatbot import Chatbot
from tests.tracing.helpers import ask, attributes, endpoints, only, traces, tree


@trace
def answer(question):
    return f"Because of {question}"


def test_track_alone_records_a_request_with_all_its_details():
    request_id = track(
        "Shop",
        "my-model",
        "Why?",
        "Because.",
        ["Fact."],
        conversation_id="c1",
        distinct_id="u1",
        token_usage={"prompt": 7, "completion": 3},
        token_cost=0.25,
        completion_time=1.5,
        additional_data={"plan": "pro"},
    )
    got, kept = only("Shop"), attributes("Shop", "Shop")
    assert (got.request_id, got.request, got.response, got.model) == (request_id, "Why?", "Because.", "my-model")
    assert (got.session_id, got.input_tokens, got.output_tokens, got.cost_usd) == ("c1", 7, 3, 0.25)
    assert (got.execution_time_ms, got.chunks[0].content) == (1500, "Fact.")
    assert got.timestamp.timestamp() <= time.time() - 1.5
    assert (kept["user.id"], json.loads(kept["metadata"])) == ("u1", {"plan": "pro"})


def test_what_track_states_goes_before_what_the_steps_recorded():
    with Tracer("AGENT", input="raw") as root:
        Chatbot().llm("\n".join(Chatbot().retrieve("x")))
        root.track(input="Why?", response="Because.", retrieval_context=["Mine."], token_cost=2, completion_time=3)
        root.track(model="mine", token_usage={"prompt": 500, "completion": 50})
        root.set_parameters({"status": "ok"})
    got = only()
    assert (got.request, got.response, [chunk.content for chunk in got.chunks]) == ("Why?", "Because.", ["Mine."])
    assert (got.cost_usd, got.execution_time_ms, got.input_tokens, got.model) == (2, 3000, 500, "mine")


@pytest.mark.parametrize("trace_type", ["LLM", "TOOL", "RETRIEVER", "EMBEDDING", "Mine"])
def test_a_root_of_any_type_can_be_tracked(trace_type):
    with Tracer(trace_type) as root:
        root.set_parameters("Draft.", LlmMetadata(outputMessages={"role": "assistant", "content": "Draft."}))
        root.track(input="Why?", response="Because.")
    assert (only().request, only().response) == ("Why?", "Because.")


def test_track_in_an_inner_block_describes_the_whole_request():
    with Tracer("AGENT"), Tracer("LLM") as llm:
        assert llm.track("Shop", input="Why?") == track(response="Because.")
    assert (only("Shop").request, only("Shop").response) == ("Why?", "Because.")
    assert tree(only("Shop").trace) == ["AGENT", " LLM"]


def test_track_just_after_the_block_names_the_endpoint():
    with Tracer("AGENT") as root, Tracer("LLM"):
        pass
    root.set_parameters("Because.")
    request_id = root.track("Shop", input="Why?")
    assert endpoints() == ["Shop"]
    got = only("Shop")
    assert (got.request_id, got.request, got.response, got.span_count) == (request_id, "Why?", "Because.", 2)


def test_track_after_the_request_was_stored_updates_its_one_row(caplog):
    with Tracer("AGENT") as root:
        root.set_parameters({"draft": True})
    flush()
    refresh_monitor("default")
    request_id = root.track("Shop", input="Why?", response="Because.")
    flush()
    refresh_monitor("default")
    assert rows("select request_id, request, response from evaluated_traces") == [(request_id, "Why?", "Because.")]
    assert "too long after its request" in caplog.text


def test_track_just_after_a_traced_call_describes_that_call():
    request_id = track("Shop", input="Why?", response=answer("rain"))
    assert (only("Shop").request_id, tree(only("Shop").trace), endpoints()) == (request_id, ["answer"], ["Shop"])


def test_track_does_not_take_over_another_request(monkeypatch):
    answer("rain")
    track(input="Other?", response="Something else.")
    track(input="Other?", response="Something else.")
    monkeypatch.setattr(tracer, "JUST_ENDED_SECONDS", -1)
    track(input="Much later?", response=answer("snow"))
    assert [got.request for got in traces()] == ["rain", "Other?", "Other?", "snow", "Much later?"]


def test_wrong_details_are_logged_and_the_request_is_kept(caplog):
    ask(token_cost="free", completion_time=time.time(), token_usage={"words": 3}, conversation_id=5, colour="red")
    assert (only().response, only().session_id, only().cost_usd) == ("Because.", "5", None)
    for cause in ("token_cost", "completion_time", "Token counts", "'colour'"):
        assert cause in caplog.text


def test_the_endpoint_is_the_configured_one_else_the_event_else_default(monkeypatch):
    ask()
    ask(event_name=" ../an event\0\ud800 ")
    monkeypatch.setenv("MONITOR_ENDPOINT_NAME", "from-environment")
    monkeypatch.setenv("MONITOR_APP_VERSION", "1.2")
    ask(event_name="ignored")
    configure(endpoint_name="from-code")
    configure(app_version="1.3")
    ask(event_name="ignored")
    assert endpoints() == ["../an event\ufffd", "default", "from-code", "from-environment"]
    assert (only("from-environment").app_version, only("from-code").app_version) == ("1.2", "1.3")


def test_made_up_event_names_do_not_each_get_an_inbox(monkeypatch):
    monkeypatch.setattr(settings, "MOST_EVENT_NAMES", 2)
    for name in "abcda":
        ask(event_name=name)
    assert {name: len(traces(name)) for name in endpoints()} == {"a": 2, "b": 1, "default": 2}


def test_a_failure_keeps_the_endpoint_of_an_early_track(caplog):
    with pytest.raises(TimeoutError), Tracer("AGENT") as root:
        root.track("Shop", input="Why?")
        raise TimeoutError
    assert (only("Shop").request, only("Shop").error, caplog.text) == ("Why?", "TimeoutError", "")


EVENT = "shop"


def with_a_literal(divisor):
    with Tracer("AGENT") as root:
        root.track(event_name="shop", response=1 / divisor)


@trace
def with_a_constant(divisor):
    track(EVENT, response=1 / divisor)


def with_a_variable(divisor, name="shop"):
    with Tracer("AGENT") as root:
        root.track(name, response=1 / divisor)


@pytest.mark.parametrize("handler", [with_a_literal, with_a_constant])
def test_an_app_that_fails_before_every_track_has_its_errors_counted_under_its_name(handler, caplog):
    with pytest.raises(ZeroDivisionError):
        handler(0)
    assert (endpoints(), caplog.text) == (["shop"], "")


def test_a_failure_before_track_takes_the_name_of_its_handlers_other_requests_unless_they_had_several(caplog):
    for name in ("shop", "bank"):
        with_a_variable(1, name)
        with pytest.raises(ZeroDivisionError):
            with_a_variable(0, name)
        flush()
    failed = {name: [bool(each.error) for each in traces(name)] for name in endpoints()}
    assert failed == {"shop": [False, True], "bank": [False], "default": [True]}
    assert "failed before track()" in caplog.text

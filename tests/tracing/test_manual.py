"""The examples in docs/tracing.md, as they are written."""

import re

import pytest

from monitor.tracing import flush
from tests.helpers import code_blocks, rows
from tests.tracing.helpers import ask, only, tree

START, JUDGING, BLOCKS, COLLECTORS, LLAMA_INDEX = code_blocks("docs/tracing.md", "python")


def test_the_first_example_ends_up_judged(model_server):
    exec(START + JUDGING, {})
    judged = rows('select request, response, "response/llm_judged/groundedness/rating" from evaluated_traces')
    assert judged == [("How long does a refund take?", "Refunds take five days.", "yes")]


def test_the_blocks_make_one_request():
    exec(BLOCKS, {})
    got = only("shop")
    assert (got.response, got.session_id, got.input_tokens, got.chunks[0].doc_uri) == (
        "It is free.",
        "c-17",
        90,
        "faq.md",
    )
    assert tree(got.trace) == ["AGENT", " RETRIEVER", " LLM"]


def test_both_collectors_get_the_request(collectors, monkeypatch):
    ours, other = collectors(), collectors()
    bodies = []
    other.reply = lambda body: bodies.append(body) or (200, b"")
    monkeypatch.setenv("MONITOR_TOKEN", "a-token")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "wandb.entity=TEAM,wandb.project=PROJECT")
    addresses = iter((ours.url, other.url))
    exec(re.sub(r'http://[^"]+', lambda _: next(addresses), COLLECTORS), {})
    request_id = ask()
    assert flush() and [span.trace_id for span in ours.spans + other.spans] == [request_id] * 2
    assert [collector.calls[0][1].get("authorization") for collector in (ours, other)] == ["Bearer a-token", None]
    assert b"wandb.project" in bodies[0] and b"PROJECT" in bodies[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_llama_index_is_instrumented():
    from llama_index.core.llms import MockLLM
    from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

    exec(LLAMA_INDEX, {})
    MockLLM(max_tokens=1).complete("Why?")
    LlamaIndexInstrumentor().uninstrument()
    assert only().response == "text"

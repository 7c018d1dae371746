import asyncio
import gc
import inspect
import json
from concurrent.futures import ThreadPoolExecutor
from functools import wraps

import pytest
from anthropic.types import RawMessageStreamEvent
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient
from openai.types.chat import ChatCompletionChunk
from pydantic import TypeAdapter

from monitor import ConfigError
from monitor.tracing import Tracer, TraceType, configure, streams, trace
from tests.tracing.helpers import ask, attributes, endpoints, only, traces, tree

WORDS = ["It ", "takes ", "five days."]
ANSWER = "".join(WORDS)


@trace(TraceType.RETRIEVER)
def retrieve(query):
    return ["Refunds take five days."]


@trace
def function(question):
    retrieve(question)
    return ANSWER


@trace()
async def coroutine(question):
    await asyncio.sleep(0)
    retrieve(question)
    return ANSWER


@trace(trace_type="Chat")
def generator(question):
    yield WORDS[0]
    retrieve(question)
    yield from WORDS[1:]


@trace(TraceType.AGENT)
async def async_generator(question):
    yield WORDS[0]
    await asyncio.sleep(0)
    retrieve(question)
    for word in WORDS[1:]:
        yield word


async def read(chunks):
    return "".join([chunk async for chunk in chunks])


CALLS = {
    "function": function,
    "coroutine": lambda question: asyncio.run(coroutine(question)),
    "generator": lambda question: "".join(generator(question)),
    "async_generator": lambda question: asyncio.run(read(async_generator(question))),
}


@pytest.mark.parametrize("name", CALLS)
def test_each_kind_of_function_is_recorded_with_its_input_output_and_steps(name):
    assert CALLS[name]("How long?") == ANSWER
    got = only()
    assert (got.request, got.response, got.chunks[0].content) == ("How long?", ANSWER, "Refunds take five days.")
    assert tree(got.trace) == [name, " retrieve"]


@pytest.mark.parametrize("name", CALLS)
def test_each_kind_works_with_tracing_off(name):
    configure(enabled=False)
    assert CALLS[name]("How long?") == ANSWER
    assert len(ask()) == 32 and endpoints() == []


def test_a_function_keeps_its_kind_and_signature():
    assert inspect.iscoroutinefunction(coroutine) and inspect.isgeneratorfunction(generator)
    assert inspect.isasyncgenfunction(async_generator)
    assert str(inspect.signature(async_generator)) == "(question)"


def test_arguments_are_named_and_secrets_and_clients_are_left_out():
    class Bot:
        def __init__(self):
            self.key = "sk-in-client"

        @trace(hide=["card"], name="reply")
        def answer(self, tenant, question, card, client, *more, api_key, **options):
            return ANSWER

    Bot().answer("acme", "How long?", "4111", Bot(), 1, api_key="sk-1", headers={"Authorization": "Bearer sk-2"})
    assert only().request == "How long?"
    assert json.loads(attributes("reply")["input.value"]) == {
        "tenant": "acme",
        "question": "How long?",
        "card": "[hidden]",
        "client": "<Bot object>",
        "more": [1],
        "api_key": "[hidden]",
        "headers": {"Authorization": "[hidden]"},
    }


def test_a_misspelt_argument_to_hide_is_an_error():
    with pytest.raises(ConfigError, match="no argument 'crad'"):
        trace(hide=["crad"])(lambda card: None)


def test_an_input_is_recorded_as_it_was_at_the_call():
    @trace
    def chat(messages):
        messages.append({"role": "user", "content": "Changed."})

    chat([{"role": "user", "content": "How long?"}])
    assert only().request == "How long?"


def test_interleaved_generators_keep_apart_from_each_other_and_their_reader():
    for _ in zip(generator("one"), generator("two"), strict=True):
        with Tracer("reader"):
            pass
    assert sorted(tree(got.trace) for got in traces()) == [["generator", " retrieve"]] * 2 + [["reader"]] * 3


def test_send_throw_and_the_return_value_reach_the_generator():
    @trace
    def echo():
        try:
            yield (yield "ready")
        except KeyError:
            yield "caught"
        return "done"

    running = echo()
    assert (next(running), running.send("sent"), running.throw(KeyError())) == ("ready", "sent", "caught")
    with pytest.raises(StopIteration, match="done"):
        next(running)
    assert (only().response, only().error) == ("readysentcaught", None)


def test_an_async_generator_that_is_closed_early_cleans_up_inside_its_span():
    @trace
    async def talk():
        try:
            yield (yield "a")
        finally:
            retrieve("cleaning")

    async def main():
        running = talk()
        assert (await anext(running), await running.asend("b")) == ("a", "b")
        await running.aclose()

    asyncio.run(main())
    assert (only().response, only().error, tree(only().trace)) == ("ab", None, ["talk", " retrieve"])
    assert attributes("talk")["monitor.closed_early"] is True


def test_a_stream_that_breaks_is_a_failed_request():
    @trace
    def talk():
        yield "It "
        raise ConnectionError("reset")

    with pytest.raises(ConnectionError):
        list(talk())
    assert only().error == "ConnectionError: reset"


def test_a_returned_generator_holds_the_span_until_it_is_read_or_dropped():
    @trace
    def chat(question):
        return generator(question)

    assert "".join(chat("read")) == ANSWER
    chat("dropped")
    gc.collect()
    assert [(got.request, got.response, tree(got.trace)) for got in traces()] == [
        ("read", ANSWER, ["chat", " generator", "  retrieve"]),
        ("dropped", None, ["chat"]),
    ]


def test_an_async_function_under_a_plain_decorator_is_followed_to_its_end():
    wrapped = trace(name="outer")(wraps(coroutine)(lambda question: coroutine(question)))
    assert asyncio.run(wrapped("How long?")) == ANSWER
    assert (only().response, tree(only().trace)) == (ANSWER, ["outer", " coroutine", "  retrieve"])


def test_a_block_in_a_plain_generator_can_be_closed_from_another_request():
    def talk():
        with Tracer("talk"):
            yield

    running = talk()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(next, running).result()
    with Tracer("AGENT"):
        running.close()
        retrieve("still inside")
    assert [tree(got.trace) for got in traces()] == [["talk"], ["AGENT", " retrieve"]]


def openai_chunks():
    for count, word in enumerate(WORDS, 1):
        yield ChatCompletionChunk.model_validate(
            {"id": "c", "created": 1, "model": "gpt-4o-mini", "object": "chat.completion.chunk"}
            | {"choices": [{"index": 0, "delta": {"content": word}}]}
            | {"usage": {"prompt_tokens": 7, "completion_tokens": count, "total_tokens": 7 + count}}
        )


def anthropic_events():
    message = {"id": "m", "type": "message", "role": "assistant", "model": "claude-haiku-5-5", "content": []}
    events = [
        {"type": "message_start", "message": message | {"usage": {"input_tokens": 7, "output_tokens": 1}}},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": w}} for w in WORDS),
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 3}},
    ]
    return map(TypeAdapter(RawMessageStreamEvent).validate_python, events)


@trace(TraceType.LLM)
def relay(chunks):
    yield from chunks


@pytest.mark.parametrize("chunks", [openai_chunks, anthropic_events])
def test_a_providers_chunks_are_joined_and_running_totals_are_counted_once(chunks):
    list(relay(relay(chunks())))
    assert (only().response, only().input_tokens, only().output_tokens, only().error) == (ANSWER, 7, 3, None)


@pytest.mark.parametrize(
    "chunks",
    [
        [b"caf\xc3", b"\xa9 noir"],
        [{"type": "AIMessageChunk", "content": "café"}, {"type": "AIMessageChunk", "content": " noir"}],
        [{"text": "café", "delta": "café"}, {"text": "café noir", "delta": " noir"}],
        [{"message": {"role": "assistant", "content": word}} for word in ("café", " noir")],
        ["café", " noir", {"sources": ["a.md"]}],
        [f"data: {json.dumps({'choices': [{'delta': {'content': word}}]})}\n\n" for word in ("café", " noir")],
    ],
)
def test_chunks_of_other_shapes_are_joined(chunks):
    assert list(relay(chunks)) == chunks
    assert only().response == "café noir"


def test_an_endless_stream_keeps_its_start_and_its_end(monkeypatch):
    monkeypatch.setattr(streams, "_ROOM", 200)
    list(relay(f"{number} " for number in range(1000)))
    assert only().response.startswith("0 1 2 3 [cut: 980 chunks]984 ") and only().response.endswith("999 ")


def test_streaming_from_fastapi_records_each_request_and_raises_nothing(caplog):
    def blocks(question):
        with Tracer("blocks", input=question) as root:
            retrieve(question)
            yield from WORDS
            root.set_parameters(ANSWER)

    def streaming(make):
        return lambda q: StreamingResponse(make(q))

    app = FastAPI()
    for name, make in {"generator": generator, "async_generator": async_generator, "blocks": blocks}.items():
        app.get(f"/{name}")(streaming(make))

    @app.get("/endpoint")
    @trace
    async def endpoint(q: str):
        return StreamingResponse(generator(q))

    names = ["generator", "async_generator", "blocks", "endpoint"]
    with TestClient(app) as client:
        assert [client.get(f"/{name}?q={name}").text for name in names] == [ANSWER] * 4
    assert [(got.request, got.response, tree(got.trace)) for got in traces()] == [
        *((name, ANSWER, [name, " retrieve"]) for name in names[:3]),
        ("endpoint", ANSWER, ["endpoint", " generator", "  retrieve"]),
    ]
    assert not [record for record in caplog.records if record.levelname != "INFO"]

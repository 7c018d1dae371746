import asyncio
import json
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from monitor import get_monitor, refresh_monitor, update_monitor
from monitor.common.inbox import Inbox
from monitor.tracing import LlmMetadata, Tracer, TraceType, carry, configure, dropped_spans, flush, request
from tests.helpers import rows
from tests.tracing.chatbot import PASSAGES, TREE, Chatbot
from tests.tracing.helpers import ask, attributes, only, run_script, spans, traces, tree


def test_a_chatbot_ends_up_judged_with_its_span_tree(model_server, home):
    configure(app_version="v2")
    model_server.no_marker = "Answer to Async?"
    ids = Chatbot().query("Sync?"), asyncio.run(Chatbot().aquery("Async?"))
    assert flush()
    assert not get_monitor("Chatbot").monitoring_config["metrics"]
    update_monitor("Chatbot", {"sample": 1, "metrics": ["groundedness"]})
    refresh_monitor("Chatbot")
    judged = rows(
        'select request_id, request, response, "response/llm_judged/groundedness/rating", app_version, model, '
        "input_tokens, output_tokens, cost_usd > 0 from evaluated_traces order by timestamp"
    )
    assert judged == [
        (ids[0], "Sync?", "Answer to Sync?", "yes", "v2", "gpt-4o-mini", 100, 20, True),
        (ids[1], "Async?", "Answer to Async?", "no", "v2", "gpt-4o-mini", 100, 20, True),
    ]
    for trace, context in rows("select trace, retrieved_context from evaluated_traces"):
        assert tree(trace) == TREE
        assert [chunk["content"] for chunk in context] == PASSAGES
    assert Inbox(home, "Chatbot").files() == []


def test_a_tool_is_named_after_its_function_and_a_vector_is_not_stored():
    Chatbot().query("Why?")
    assert [call.name for call in only("Chatbot").tool_calls] == ["search", "format"]
    assert attributes("EMBEDDING", "Chatbot")["output.value"] == "[1536 numbers]"


def test_every_type_is_a_kind_that_openinference_knows():
    for trace_type in (*TraceType, "My step", "retriever", 7):
        with Tracer(trace_type):
            pass
    kinds = {span.name: span.attributes["openinference.span.kind"] for span in spans()}
    assert kinds == {
        **{name: name for name in ("AGENT", "CHAIN", "EMBEDDING", "LLM", "RETRIEVER", "TOOL")},
        **dict.fromkeys(("CHUNKING", "NODE_PARSING", "QUERY", "SYNTHESIZE", "My step", "7"), "CHAIN"),
        "RERANKING": "RERANKER",
        "retriever": "RETRIEVER",
    }


def test_a_request_is_recorded_without_track():
    with Tracer("Chatbot", input="Why?") as root:
        root.set_parameters("Because.")
    assert (only().request, only().response, only().error) == ("Why?", "Because.", None)


@pytest.mark.parametrize(
    "error", [ValueError("no index"), asyncio.CancelledError(), KeyboardInterrupt(), SystemExit(2)]
)
def test_an_exception_passes_through_and_fails_the_request(error):
    with pytest.raises(type(error)) as raised, Tracer("AGENT", input="Why?"), Tracer("RETRIEVER"):
        raise error
    assert raised.value is error
    assert only().error.startswith(type(error).__name__)
    assert all("test_tracer.py" in span.events[0]["attributes"]["exception.stacktrace"] for span in spans())


def test_an_exception_that_the_application_handles_fails_only_its_step():
    with Tracer("AGENT") as root:
        with pytest.raises(TimeoutError), Tracer("TOOL"):
            raise TimeoutError
        root.set_parameters("Sorry.")
    assert only().error is None
    assert [span.error for span in spans()] == ["TimeoutError", None]


@pytest.mark.parametrize(
    "counts",
    [
        {"prompt": 7, "completion": 3},
        {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10},
        {"input": 7, "output": 3},
        {"input_tokens": 2, "cache_read_input_tokens": 5, "output_tokens": 3},
        {"promptTokens": 7, "completionTokens": 3},
    ],
)
def test_nested_model_blocks_count_their_one_call_once(counts):
    with Tracer("AGENT"), Tracer("LLM") as outer:
        with Tracer("LLM") as inner:
            inner.set_parameters("Hi.", LlmMetadata(tokenCount=counts))
        outer.set_parameters("Hi.", LlmMetadata(tokenCount=counts))
    assert (only().input_tokens, only().output_tokens) == (7, 3)


@pytest.mark.parametrize(
    "messages", [{"role": "assistant", "content": "Hi."}, {"assistant": "Hi."}, [{"content": "Hi."}]]
)
def test_a_models_metadata_is_kept(messages):
    with Tracer("LLM") as llm:
        llm.set_parameters(None, LlmMetadata("m", {"total": 9}, messages, "Say {word}", {"word": "hi"}))
    kept = attributes("LLM")
    assert (only().response, only().model, kept["llm.token_count.total"]) == ("Hi.", "m", 9)
    assert kept["llm.prompt_template.template"] == "Say {word}"
    assert json.loads(kept["llm.prompt_template.variables"]) == {"word": "hi"}


def test_hundreds_of_documents_keep_their_order_and_source():
    class Passage:
        def __init__(self, number):
            self.page_content, self.metadata, self.score = f"Fact {number}.", {"source": f"{number}.md"}, 0.5

    with Tracer("AGENT"), Tracer("RETRIEVER") as retriever:
        retriever.set_parameters([Passage(number) for number in range(300)])
    assert [(c.content, c.doc_uri) for c in only().chunks] == [(f"Fact {n}.", f"{n}.md") for n in range(300)]
    assert attributes("RETRIEVER")["retrieval.documents.299.document.score"] == 0.5


@pytest.mark.parametrize("output", [[], None, [object()], iter(["unread"])])
def test_a_retriever_with_no_readable_text_gives_no_context(output):
    with Tracer("AGENT"), Tracer("RETRIEVER") as retriever:
        retriever.set_parameters(output)
    assert only().chunks == []


def test_concurrent_tasks_and_threads_never_mix():
    async def many(first):
        return await asyncio.gather(*(Chatbot().aquery(f"Q{first + n}") for n in range(25)))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            ids = [
                each for group in pool.map(lambda first: asyncio.run(many(first)), range(0, 100, 25)) for each in group
            ]
    finally:
        sys.setswitchinterval(interval)
    found = {trace.request_id: trace for trace in traces("Chatbot")}
    assert len(found) == 100
    for number, request_id in enumerate(ids):
        trace = found[request_id]
        assert (trace.request, trace.tool_results[0]) == (f"Q{number}", f"Top result for Q{number}")
        assert tree(trace.trace) == TREE


def test_one_tracer_can_be_shared_by_tasks():
    shared = Tracer("AGENT")

    async def answer(number):
        async with shared:
            await asyncio.sleep(0.001 * (5 - number))
            shared.set_parameters(f"A{number}")
            shared.track(input=f"Q{number}")

    async def main():
        await asyncio.gather(*map(answer, range(5)))

    asyncio.run(main())
    assert [(trace.request, trace.response) for trace in traces()] == [(f"Q{n}", f"A{n}") for n in range(5)]


def test_carry_takes_a_request_into_a_pool():
    with ThreadPoolExecutor(3) as pool:
        with Tracer("AGENT"):
            list(pool.map(carry(Chatbot().search), "abc"))
        pool.submit(ask).result()
    assert [tree(trace.trace) for trace in traces()] == [["AGENT", " TOOL", " TOOL", " TOOL"], ["AGENT"]]


def test_a_worker_that_a_request_started_does_not_add_later_requests_to_it():
    async def worker(jobs):
        while job := await jobs.get():
            ask(job)

    async def main():
        jobs = asyncio.Queue()
        with Tracer("AGENT", input="first"):
            task = asyncio.create_task(worker(jobs))
        for job in ("second", "third", None):
            jobs.put_nowait(job)
        await task

    asyncio.run(main())
    assert [trace.request for trace in traces()] == ["first", "second", "third"]


def test_a_step_that_outlives_its_request_joins_it():
    go = threading.Event()
    with Tracer("AGENT") as root:
        thread = threading.Thread(target=carry(lambda: go.wait() and Chatbot().search("late")))
        thread.start()
        root.track("Shop")
    flush()
    go.set()
    thread.join()
    assert tree(only("Shop").trace) == ["AGENT", " TOOL"]


def test_an_application_that_seeds_random_keeps_its_numbers_and_gets_distinct_ids():
    state, ids = random.getstate(), set()
    for _ in range(3):
        random.seed(1)
        ids.add(ask())
        assert random.random() == random.Random(1).random()
    random.setstate(state)
    assert len(ids) == 3


def test_a_request_that_never_stops_growing_is_bounded(monkeypatch, caplog):
    monkeypatch.setattr(request, "MOST_SPANS", 10)
    monkeypatch.setattr(request, "FULL_TEXT_UNTIL", 20_000)
    with Tracer("AGENT") as root:
        for _ in range(25):
            with Tracer("LLM") as llm:
                llm.set_parameters("x" * 10_000)
        root.set_parameters("Done.")
    assert [len(span.attributes["output.value"]) // 1000 for span in spans()] == [10, 10, *[1] * 8, 0]
    assert only().response == "Done."
    assert dropped_spans() == {"their request is too large": 15} and "too large" in caplog.text
    assert attributes("AGENT")["monitor.dropped_spans"] == 15


def test_an_application_out_of_stack_gets_its_own_error():
    def descend():
        with Tracer("CHAIN"):
            descend()

    with pytest.raises(RecursionError):
        descend()
    ask("Next?")
    assert [(trace.request, (trace.error or "")[:14]) for trace in traces()] == [
        (None, "RecursionError"),
        ("Next?", ""),
    ]


def test_tracing_loads_nothing_heavy(tmp_path):
    done = run_script(
        tmp_path,
        """
        import sys
        from monitor.tracing import track, flush
        track(input="Why?", response="Because.")
        flush()
        print(*sys.modules)
        """,
    )
    heavy = {"duckdb", "polars", "deltalake", "sqlalchemy", "anthropic", "pyarrow", "numpy", "pydantic", "requests"}
    assert not heavy & set(done.stdout.split())
    assert only().request == "Why?"

import asyncio
from concurrent.futures import ThreadPoolExecutor

from monitor.tracing import Tracer, configure, tracer_provider, track
from monitor.tracing.active import captured
from tests.tracing.chatbot import TREE, Chatbot
from tests.tracing.helpers import ask, endpoints, only, run_script, traces_in, tree


def test_concurrent_captures_each_get_their_own_spans_and_nothing_is_sent(collectors, app_provider):
    _, exporter = app_provider()
    collector = collectors()
    configure(url=collector.url, inbox=True)

    async def one(number):
        with captured() as spans:
            await asyncio.create_task(Chatbot().aquery(f"Q{number}"))
        return traces_in(spans)

    async def many(first):
        return await asyncio.gather(*map(one, range(first, first + 20)))

    with ThreadPoolExecutor(3) as pool:
        results = [each for group in pool.map(lambda first: asyncio.run(many(first)), (0, 20, 40)) for each in group]
    assert [(got.request, tree(got.trace)) for [got] in results] == [(f"Q{number}", TREE) for number in range(60)]
    assert (endpoints(), collector.calls, exporter.get_finished_spans()) == ([], [], ())


def test_a_capture_inside_a_live_request_is_apart_from_it():
    with Tracer("AGENT", input="live"):
        with captured() as spans:
            track(input="captured")
            tracer_provider().get_tracer("openinference.any").start_span("call", attributes={"input.value": "x"}).end()
        Chatbot().search("live")
    assert [got.request for got in traces_in(spans)] == ["captured", "x"]
    assert (only().request, tree(only().trace)) == ("live", ["AGENT", " TOOL"])


def test_track_after_a_capture_does_not_reach_into_it():
    with captured() as spans, Tracer():
        pass
    assert track(input="live") == only().request_id != spans[0].trace_id


def test_a_capture_works_with_tracing_off(tmp_path, monkeypatch):
    configure(enabled=False)
    with captured() as spans:
        assert ask() == spans[0].trace_id
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    code = """
        from monitor.tracing import Tracer
        from monitor.tracing.active import captured
        with captured() as spans, Tracer(), Tracer():
            pass
        print(spans[0].parent_id == spans[1].span_id, len({span.span_id for span in spans}))
    """
    assert run_script(tmp_path, code).stdout == "True 2\n"

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from monitor import ConfigError, evaluate, list_evaluations, list_monitors, query, refresh_monitor, tracing
from monitor.tracing import Tracer, TraceType
from tests.evaluation.helpers import agent, answers, echo, items

COMPLETION = {
    "object": "chat.completion",
    "model": "gpt-4o-mini",
    "choices": [{"message": {"role": "assistant", "content": "Hello."}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 7, "completion_tokens": 3},
}


async def later(question):
    await asyncio.sleep(0)
    return "Hello."


def streams(question):
    yield from ("Hel", "lo.")


async def streams_later(question):
    for piece in ("Hel", None, "lo."):
        yield piece


class Bot:
    async def __call__(self, question):
        return "Hello."


def only_tracks(question):
    tracing.track(input=question, response="Hello.")


@pytest.mark.parametrize(
    "app",
    [
        later,
        streams,
        streams_later,
        Bot(),
        only_tracks,
        lambda question: later(question),
        lambda question: COMPLETION,
        lambda question: {"answer": "Hello.", "confidence": 1},
        f"{__name__}:later",
    ],
)
def test_every_kind_of_function_gives_its_answer(app):
    [row] = answers(app)
    assert (row["generated_answer"], row["error"]) == ("Hello.", None)


@pytest.mark.parametrize("text", ['{"error": "no such order"}', json.dumps(COMPLETION), "a\0b"])
def test_text_is_the_answer_whatever_it_looks_like(text):
    [row] = answers(lambda question: text)
    assert (row["generated_answer"], row["error"]) == (text, None)


def test_context_comes_from_this_app_and_never_from_the_data():
    data = items(1, generated_answer="Old.", retrieved_context=["An old fact."], error="old", input_tokens=5)
    [row] = answers(echo, data)
    assert (row["retrieved_context"], row["error"], row["input_tokens"]) == ([], None, None)
    [row] = answers(lambda question: {"answer": "New.", "contexts": ["A new fact."]}, data)
    assert row["retrieved_context"] == ["A new fact."]


def test_spans_give_evidence_tokens_and_cost():
    [row] = answers(agent, prices={"gpt-4o-mini": {"input": 1, "output": 10}})
    assert row["retrieved_context"] == ["The record for Question 0?"]
    assert (row["input_tokens"], row["output_tokens"], row["cost_usd"]) == (100, 20, pytest.approx(0.0003))


@pytest.mark.parametrize("problem", [ValueError, SystemExit, StopIteration, KeyboardInterrupt, asyncio.CancelledError])
@pytest.mark.parametrize("is_async", [False, True])
def test_an_item_that_fails_stops_nothing(problem, is_async):
    def app(question):
        if "1" in question:
            raise problem("broken")
        return None if "2" in question else "Fine."

    async def async_app(question):
        return app(question)

    rows = answers(async_app if is_async else app, items(4), concurrency=1)
    assert [row["generated_answer"] for row in rows] == ["Fine.", None, None, "Fine."]
    assert problem.__name__ in rows[1]["error"]
    assert rows[2]["error"] == "The app returned no answer."


def test_what_holds_no_answer_is_an_app_error():
    empty = ["", " \n", iter([]), {"answer": None, "contexts": ["A fact."]}, {"answer": ""}, object()]
    values = iter([*empty, "Grüße".encode(), iter([b"Gr\xc3", b"\xbc\xc3\x9fe"])])
    rows = answers(lambda _: next(values), items(8), concurrency=1)
    assert [row["error"] for row in rows[:5]] == ["The app returned no answer."] * 5
    assert "holds no text" in rows[5]["error"]
    assert [(row["generated_answer"], row["error"]) for row in rows[6:]] == [("Grüße", None)] * 2


def test_a_call_that_hangs_is_given_up():
    released = threading.Event()
    rows = answers(lambda question: released.wait() if "0" in question else "Fine.", items(2), timeout=1, concurrency=1)
    released.set()
    assert [row["error"] for row in rows] == ["The app did not answer within 1 s.", None]


def test_calls_run_together_up_to_the_limit():
    barrier, running, peaks = threading.Barrier(4, timeout=60), set(), []

    def app(question):
        running.add(question)
        peaks.append(len(running))
        barrier.wait()
        running.remove(question)
        return question

    rows = answers(app, items(12), concurrency=4)
    assert max(peaks) == 4
    assert all(row["generated_answer"] == row["question"] for row in rows)


def test_one_call_at_a_time_stays_on_one_thread():
    own = threading.local()

    def app(question):
        own.calls = getattr(own, "calls", 0) + 1
        return str(own.calls)

    assert [row["generated_answer"] for row in answers(app, items(3), concurrency=1)] == ["1", "2", "3"]


def test_async_apps_keep_one_loop_even_when_called_from_another():
    async def app(question):
        return str(id(asyncio.get_running_loop()))

    async def notebook():
        return answers(app)

    assert asyncio.run(notebook())[0]["generated_answer"] == answers(app)[0]["generated_answer"]


def test_earlier_turns_reach_an_app_that_asks_for_them():
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    data = [{"messages": [{"role": "system", "content": "Old"}, *turns, {"role": "user", "content": "And kids?"}]}]
    [row] = answers(lambda question, history: json.dumps([question, history]), data)
    assert json.loads(row["generated_answer"]) == ["And kids?", turns]
    assert "was not given the earlier turns of 1 item" in evaluate(data, echo, []).notes[0]


def test_an_evaluation_is_never_traffic_and_traffic_goes_on(monkeypatch):
    monkeypatch.setenv("MONITOR_ENDPOINT_NAME", "live")
    asked, served = threading.Event(), threading.Event()

    def serve(question="A real question"):
        with Tracer(input=question) as block:
            block.set_parameters("A real answer")

    def look_up(text):
        with Tracer(TraceType.RETRIEVER) as step:
            step.set_parameters([text])

    def app(question):
        asked.set()
        served.wait(60)
        pool.submit(look_up, "From a pool.").result()
        thread = threading.Thread(target=look_up, args=["From a thread."])
        thread.start()
        thread.join()
        return agent(question)

    with ThreadPoolExecutor(1) as pool, ThreadPoolExecutor(1) as server:
        server.submit(lambda: (asked.wait(60), serve(), served.set()))
        [row] = answers(app)
        pool.submit(serve, "A later question").result()
    assert row["retrieved_context"][:2] == ["From a pool.", "From a thread."]
    assert tracing.flush(60)
    assert [monitor.endpoint_name for monitor in list_monitors()] == ["live"]
    refresh_monitor("live")
    assert sorted(query("select request from evaluated_traces")["request"]) == ["A later question", "A real question"]


@pytest.mark.parametrize(
    ("app", "message"),
    [
        ("no_such_module:answer", "cannot be imported .ModuleNotFoundError"),
        ("app.py:answer", "without its folder and .py"),
        ("sys:maxsize", "is not a function"),
        (lambda question, customer: "", "must take the question as its one argument"),
        (7, "expected a function"),
        ("ftp://127.0.0.1/v1", "must start with http"),
        ({"url": "http://127.0.0.1:0", "api_key": "sk-written-out"}, "name the environment variable"),
    ],
)
def test_an_unusable_app_is_refused(app, message):
    with pytest.raises(ConfigError, match=message):
        answers(app)


@pytest.fixture
def chat():
    state = SimpleNamespace(replies=[], requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            state.requests.append((self.path, self.headers, body))
            status, text = state.replies.pop(0) if state.replies else (200, json.dumps(COMPLETION))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        yield state
        server.shutdown()


@pytest.mark.parametrize("path", ["", "/v1/", "/v1/chat/completions"])
def test_a_chat_url_is_asked_without_anybody_elses_key(chat, path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-this-server")
    [row] = answers(chat.url + path)
    [(asked_at, headers, body)] = chat.requests
    assert (asked_at, body) == ("/v1/chat/completions", {"messages": [{"role": "user", "content": "Question 0?"}]})
    assert (headers["Authorization"], headers["X-Monitor-Evaluation"]) == (None, "true")
    assert (row["generated_answer"], row["input_tokens"], row["output_tokens"]) == ("Hello.", 7, 3)
    assert row["cost_usd"] > 0


def test_a_servers_failures_are_recorded_without_its_key(chat, monkeypatch):
    monkeypatch.setenv("APP_KEY", "key-of-the-app")
    stream = 'data: {"choices": [{"delta": {"content": "Streamed."}, "finish_reason": "stop"}]}\n\n'
    refusal = json.dumps({"error": {"message": "bad key key-of-the-app"}})
    chat.replies = [(401, refusal), (200, "<html>"), (307, ""), (200, refusal), (429, ""), (200, stream)]
    app = {"url": f"{chat.url}/v1?token=secret", "model": "m", "api_key": "${APP_KEY}", "system_prompt": "Be kind."}
    rows = answers(app, items(5), concurrency=1)
    assert [row["error"] for row in rows] == [
        "The app answered with status 401: bad key ${APP_KEY}",
        "The app's reply is no chat completion: <html>",
        "The app answered with status 307: ",
        "The app answered with status 200: bad key ${APP_KEY}",
        None,
    ]
    assert rows[4]["generated_answer"] == "Streamed."
    _, headers, body = chat.requests[0]
    assert headers["Authorization"] == "Bearer key-of-the-app"
    assert (body["model"], body["messages"][0]) == ("m", {"role": "system", "content": "Be kind."})
    assert list_evaluations()[0].app == f"m at {chat.url}/v1"

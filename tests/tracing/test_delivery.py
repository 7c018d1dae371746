import errno
import os
import shutil
import threading
import time
from pathlib import Path

import pytest
import requests
from opentelemetry.instrumentation.utils import is_http_instrumentation_enabled
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from monitor import ConfigError, StorageError, create_monitor, delete_monitor, refresh_monitor
from monitor.common.inbox import Inbox
from monitor.traces.spans.otlp import endpoint_of
from monitor.tracing import configure, dropped_spans, export, flush
from tests.helpers import rows, value
from tests.processes import eventually, serving
from tests.tracing.chatbot import TREE, Chatbot
from tests.tracing.helpers import ask, endpoints, only, run_script, spans, traces, traces_in, tree


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(export, "PAUSES", (0.01,))


def lost():
    return sum(dropped_spans().values())


def test_spans_reach_the_inbox_without_a_flush(home):
    ask()
    assert eventually(Inbox(home, "default").files, seconds=10)


def test_each_collector_gets_the_trace_and_only_its_own_headers(collectors, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-vendor-key=theirs")
    first, second = collectors(), collectors()
    configure(app_version="v1", url={first.url: {"Authorization": "Bearer one"}, f"{second.url}/otel/v1/traces": None})
    request_id = Chatbot().query("Why?")
    assert flush() and endpoints() == []
    for collector in (first, second):
        [got] = traces_in(collector.spans)
        assert (got.request_id, got.request, got.app_version, tree(got.trace)) == (request_id, "Why?", "v1", TREE)
        assert {endpoint_of(span) for span in collector.spans} == {"Chatbot"}
    calls = [(path, sent.get("authorization"), sent.get("x-vendor-key")) for path, sent in first.calls + second.calls]
    assert calls == [("/v1/traces", "Bearer one", None), ("/otel/v1/traces", None, None)]


def test_the_environment_can_name_a_collector_beside_the_inbox(collectors, monkeypatch):
    collector = collectors()
    monkeypatch.setenv("MONITOR_TRACING_URL", collector.url)
    monkeypatch.setenv("MONITOR_TRACING_HEADERS", "Authorization=Bearer a==, x-team=a%2Cb")
    monkeypatch.setenv("MONITOR_TRACING_INBOX", "true")
    assert ask() == only().request_id == collector.spans[0].trace_id
    assert (collector.calls[0][1]["authorization"], collector.calls[0][1]["x-team"]) == ("Bearer a==", "a,b")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"endpoint_name": ""}, "endpoint_name must be text"),
        ({"endpoint_name": "x" * 257}, "endpoint_name must be text"),
        ({"url": "localhost:6006?key=SECRET"}, "starts with http"),
        ({"url": ["http://127.0.0.1:1", "http://127.0.0.1:2"], "headers": {"a": "SECRET"}}, "one collector's key"),
        ({"url": "http://127.0.0.1:1", "headers": {"a": "SECRET\nb: c"}}, "one line"),
        ({"inbox": False}, "need a url"),
        ({"enabled": "no"}, "true or false"),
    ],
)
def test_wrong_settings_are_refused_and_change_nothing(given, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        configure(**given)
    assert "SECRET" not in str(raised.value)
    assert ask() == only().request_id


def test_a_wrong_variable_is_logged_and_the_application_goes_on(monkeypatch, caplog):
    monkeypatch.setenv("MONITOR_TRACING_URL", "nowhere")
    assert ask() and not flush()
    assert "starts with http" in caplog.text and "MONITOR_" in caplog.text


def test_the_sdks_off_switch_holds_unless_ours_is_on(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    ask("Off?")
    monkeypatch.setenv("MONITOR_TRACING", "on")
    ask("On?")
    assert only().request == "On?" and "OTEL_SDK_DISABLED" in caplog.text


def test_an_outage_loses_nothing(collectors):
    collector = collectors()
    collector.reply = lambda body: (503, b"")
    configure(url=collector.url)
    request_id = ask()
    assert not flush()
    collector.reply = lambda body: (200, b"")
    assert flush() and [span.trace_id for span in collector.spans] == [request_id] and not lost()


def test_a_wait_that_the_collector_asks_for_is_kept_even_by_a_flush(collectors, monkeypatch):
    monkeypatch.setattr(export, "STALL_SECONDS", 0.5)
    collector, times = collectors(), []
    collector.reply = lambda body: times.append(time.monotonic()) or (429 if len(times) == 1 else 200, b"")
    collector.retry_after = "1"
    configure(url=collector.url)
    ask()
    assert not flush(0.3)
    assert flush() and len(collector.spans) == 1 and times[1] - times[0] >= 1


def test_a_dead_collector_is_given_up_on_and_its_key_is_not_logged(collectors, monkeypatch, caplog):
    collector = collectors()
    collector.close()
    monkeypatch.setattr(export, "LONGEST_WAIT_SECONDS", 0)
    configure(url=collector.url.replace("//", "//user:SECRET@") + "?key=SECRET")
    ask()
    assert not flush()
    assert dropped_spans() == {"they waited too long for delivery": 1}
    assert "cannot be reached" in caplog.text and "SECRET" not in caplog.text


def test_a_hung_collector_costs_whole_requests_and_holds_up_nothing_else(collectors, monkeypatch, home):
    collector = collectors()
    collector.answering.clear()
    monkeypatch.setattr(export, "MOST_WAITING", 20_000)
    configure(url=collector.url, inbox=True)
    for number in range(1, 11):
        Chatbot().query("Why?")
        assert not flush(0)
        while len(Inbox(home, "Chatbot").files()) < number:
            time.sleep(0.002)
    collector.answering.set()
    assert len(traces("Chatbot")) == 10
    assert all(tree(got.trace) == TREE for got in traces_in(collector.spans))
    assert 0 < dropped_spans()["too many wait for delivery"] == 60 - len(collector.spans) < 60


PARTIAL = ExportTraceServiceResponse(partial_success={"rejected_spans": 1, "error_message": "Deleted."})


@pytest.mark.parametrize("reply", [(401, b"not protobuf"), (307, b""), (200, PARTIAL.SerializeToString())])
def test_a_refusal_is_counted_and_not_tried_again(collectors, reply, caplog):
    collector = collectors()
    collector.reply = lambda body: reply
    configure(url=collector.url)
    ask()
    assert not flush()
    assert (len(collector.calls), lost()) == (1, 1) and "the collector at 127.0.0.1" in caplog.text
    assert flush()


def test_a_batch_too_large_for_the_collector_is_split(collectors):
    collector = collectors()
    collector.reply = lambda body: (413 if len(body) > 1000 else 200, b"")
    configure(url=collector.url)
    ids = [ask() for _ in range(10)]
    assert flush() and [span.trace_id for span in collector.spans] == ids


def test_a_full_disk_is_counted_and_logged_once_and_tracing_recovers(monkeypatch, caplog, home):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    ask("Before?"), flush()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        for _ in range(3):
            assert ask() and not flush()
    ask("After?")
    assert [got.request for got in traces()] == ["Before?", "After?"]
    assert lost() == 3 and caplog.text.count("No space left") == 1


def test_a_home_that_cannot_be_made_is_logged(home, caplog):
    home.write_text("a file")
    assert ask() and not flush()
    assert "Set MONITOR_HOME" in caplog.text


def test_an_inbox_that_nothing_ingests_stops_growing_until_a_run_empties_it(monkeypatch, caplog, home):
    monkeypatch.setenv("MONITOR_INBOX_MB", "0.25")
    assert [ask(answer="x" * 100_000) and flush() for _ in range(4)] == [True, True, False, False]
    assert lost() == 2 and "reached its limit of 0.25 MB" in caplog.text
    assert ask(event_name="other") and flush()
    refresh_monitor("default")
    assert ask(answer="x" * 100_000) and flush()


def test_the_inbox_leaves_the_last_of_the_disk_free_but_a_run_can_still_write(monkeypatch, home):
    usage = shutil.disk_usage(home.parent)._replace(total=10**11, free=10**8)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(StorageError, match="nearly full"):
        Inbox(home, "bot").put(b"[]", "json")
    assert Inbox(home, "bot").put(b"[]", "waiting").exists()


def test_what_a_killed_writer_left_in_the_inbox_is_removed(home):
    inbox = Inbox(home, "bot")
    inbox.folder.mkdir(parents=True)
    old, new = inbox.folder / ".old.tmp", inbox.folder / ".new.tmp"
    old.touch(), new.touch(), os.utime(old, (0, 0))
    inbox.put(b"[]", "json")
    assert (old.exists(), new.exists()) == (False, True)


def test_with_no_thread_to_be_had_flush_delivers_by_itself(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert ask() == only().request_id


def test_an_exit_delivers_for_the_parent_its_forked_workers_and_late_exit_handlers(tmp_path):
    run_script(
        tmp_path,
        """
        import atexit, multiprocessing, os, sys
        atexit.register(lambda: ask("exit handler"))
        from monitor.tracing import Tracer

        def ask(question):
            with Tracer(input=question):
                pass

        ask("before the forks")
        for number in range(2):
            if not os.fork():
                ask(f"fork {number}")
                sys.exit()
            os.wait()
        with Tracer(input="around a worker"):
            worker = multiprocessing.get_context("fork").Process(target=ask, args=["worker"])
            worker.start()
            worker.join()
        """,
    )
    expected = ["before the forks", "fork 0", "fork 1", "around a worker", "worker", *["exit handler"] * 3]
    assert sorted(got.request for got in traces()) == sorted(expected)
    assert len(spans()) == len(expected)


def test_an_exit_with_a_dead_collector_says_what_was_lost(tmp_path, collectors, monkeypatch):
    collector = collectors()
    collector.close()
    monkeypatch.setenv("MONITOR_TRACING_URL", collector.url)
    done = run_script(tmp_path, "from monitor.tracing import track; track(input='Why?')")
    assert "the process ended before they were delivered" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_no_span_is_lost_in_a_burst():
    for number in range(10_000):
        Chatbot().query(f"{number} {'x' * 1000}")
    assert flush()
    refresh_monitor("Chatbot")
    assert rows("select count(*), sum(json_array_length(trace)) from evaluated_traces") == [(10_000, 60_000)]


@pytest.mark.slow
def test_monitor_serve_takes_traces_with_its_token_and_says_why_it_refuses(tmp_path, monkeypatch, caplog):
    token = "a-token-for-this-test-alone"
    monkeypatch.setenv("MONITOR_TOKEN", token)
    create_monitor("Gone", {})
    delete_monitor("Gone")
    with serving(tmp_path) as daemon:
        configure(url=daemon.url)
        assert ask() and not flush() and "status 401" in caplog.text
        configure(headers={"Authorization": f"Bearer {token}"})
        assert ask(event_name="Gone") and not flush() and "was deleted" in caplog.text
        Chatbot().query("Why?")
        assert flush()
    refresh_monitor("Chatbot")
    assert tree(value("select trace from evaluated_traces")) == TREE


def test_the_first_request_does_not_wait_for_the_http_client_to_load(tmp_path, collectors, monkeypatch):
    monkeypatch.setenv("MONITOR_TRACING_URL", collectors().url)
    run_script(tmp_path, "import sys, monitor.tracing; assert 'requests' in sys.modules")


def test_an_instrumented_http_client_does_not_trace_the_export(collectors, monkeypatch):
    plain_send, would_trace = requests.Session.send, []

    def send(*arguments, **options):
        would_trace.append(is_http_instrumentation_enabled())
        return plain_send(*arguments, **options)

    monkeypatch.setattr(requests.Session, "send", send)
    configure(url=collectors().url)
    ask()
    assert flush() and would_trace == [False]

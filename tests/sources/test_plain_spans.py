"""Spans that are not gen-AI, of which an instrumented service sends far more than of the others."""

import json
from datetime import timedelta

import pytest

from monitor import create_monitor
from monitor.common import clock
from monitor.common.inbox import Inbox
from monitor.sources import base
from tests.helpers import NAME
from tests.sources.helpers import follow, refresh, stored

CALL = {"openinference.span.kind": "CHAIN", "input.value": "Q", "output.value": "A"}


def span(trace, number, attributes):
    now_ns = int(clock.now().timestamp()) * 10**9
    return {
        "traceId": f"{trace:032}",
        "spanId": f"{number:016}",
        "parentSpanId": f"{1:016}" if number > 1 else None,
        "startTimeUnixNano": now_ns,
        "endTimeUnixNano": now_ns + 10**9,
        "attributes": [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()],
    }


def body(spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def roots(count):
    """Deliveries of ten HTTP roots each."""
    return [body([span(10 * n + m, 1, {"http.status_code": "201"}) for m in range(1, 11)]) for n in range(count)]


@pytest.fixture(autouse=True)
def a_slice_for_each_delivery(monkeypatch):
    monkeypatch.setattr(base, "SLICE_BYTES", 1)


@pytest.fixture
def inbox(home):
    create_monitor(NAME, {"metrics": []})
    return Inbox(home, NAME)


def test_a_saved_root_is_kept_however_many_spans_lie_before_its_gen_ai_span(log):
    log.write_bytes(b"\n".join([*roots(5), body([span(1, 2, CALL)]), b""]))
    follow(log)
    assert stored("request, status_code") == [("Q", 201)]


def test_what_is_written_grows_no_faster_than_the_spans(inbox, monkeypatch):
    written, put = [], Inbox.put
    for delivery in (deliveries := roots(20)):
        inbox.put(delivery, "json")
    monkeypatch.setattr(Inbox, "put", lambda self, content, *rest: written.append(content) or put(self, content, *rest))
    assert refresh().notes == []
    assert 0 < sum(map(len, written)) < 3 * sum(map(len, deliveries))


def test_a_root_waits_through_slices_crashes_and_runs_and_then_goes(inbox, crash, travel):
    for delivery in [*roots(4), body([span(1, 2, CALL)])]:
        inbox.put(delivery, "json")
    crash(after=3)
    assert not refresh().ok
    assert refresh().ingested == 1
    inbox.put(body([span(2, 2, CALL)]), "json")
    report = refresh()
    assert (report.ingested, report.duplicates) == (1, 0)
    assert stored("request, status_code") == [("Q", 201)] * 2
    travel(to=clock.now() + timedelta(minutes=6))
    refresh()
    assert inbox.files() == []

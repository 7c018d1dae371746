"""`redact`, for the spans that wait in the inbox."""

import json
import os
from collections import defaultdict
from operator import attrgetter

import pytest

from monitor import delete_monitor, forget, pause_monitor, refresh_monitor, resume_monitor, scheduler, update_monitor
from monitor.common.inbox import Inbox
from monitor.common.s3 import S3Path
from monitor.config.monitoring import CustomPattern
from monitor.pipeline.between_runs import prepare_local_inboxes
from monitor.privacy.redact import Redactor, pseudonym
from monitor.registry import leases
from monitor.registry.database import Registry
from monitor.traces.cells.jsontext import to_json
from monitor.traces.spans.assembly import trace_from_spans
from monitor.traces.spans.otlp import decode_spans
from monitor.traces.spans.span import event_of
from monitor.traces.spans.stored import spans_of
from tests.alerts.test_scheduler import scheduling
from tests.helpers import NAME, rows, value, watch
from tests.privacy.helpers import deliver, files_holding, span
from tests.privacy.test_redact import MAIL, SAMPLES
from tests.processes import eventually
from tests.web import test_otlp as otlp
from tests.web.test_otlp import client  # noqa: F401

TRACE = "a" * 32


def private(number=1, parent=None, trace=TRACE):
    events = [event_of("note", 1, {"to": MAIL})]
    return span(trace, number, parent, events, input_value=f"I am {MAIL}", output_value="Hello", session_id=MAIL)


def names(home):
    return [file.name for file in Inbox(home, NAME).files()]


def assert_stored_once(spans=1):
    assert rows("select request, session_id from evaluated_traces") == [("I am [EMAIL]", pseudonym(MAIL))]
    stored = json.loads(value("select trace from evaluated_traces"))
    assert [len(each["events"]) for each in stored] == [1] * spans


def test_the_receiver_masks_before_it_writes(client, home):  # noqa: F811
    watch(None, metrics=[], redact="all")
    otlp.post(client, [otlp.span(1, 1, None, "CHAIN", input_value=f"I am {MAIL}", session_id=MAIL)])
    written = names(home)
    prepare_local_inboxes(Registry())
    assert files_holding(home, MAIL) == [] and names(home) == written
    refresh_monitor(NAME)
    assert rows("select request, session_id from evaluated_traces") == [("I am [EMAIL]", pseudonym(MAIL))]


@pytest.mark.parametrize("stop", [pause_monitor, delete_monitor])
def test_cron_masks_the_files_of_a_stopped_monitor_once(stop, home, cli, monkeypatch):
    watch(None, metrics=[], redact="all")
    stop(NAME)
    deliver(home, private())
    Inbox(home, NAME).put(to_json([(4111111111111111110, [private(2, 1)])]).encode(), "waiting")  # as if a card
    Inbox(home, NAME).put(f'[{{"cut short": "{MAIL}'.encode(), "json")
    cli("run")
    assert files_holding(home, MAIL) == [] and len(names(home)) == 3
    with monkeypatch.context() as patched:
        patched.setattr(Redactor, "text", lambda *_, **__: pytest.fail("masked again"))
        cli("run")
    resume_monitor(NAME) if stop is pause_monitor else watch(None, metrics=[], redact="all")
    assert refresh_monitor(NAME).set_aside == 1
    assert_stored_once(spans=2)


def test_serve_masks_between_runs(home, monkeypatch):
    monkeypatch.setattr(scheduler, "INBOX_SECONDS", 0.1)
    watch(None, metrics=[], redact="all", paused=True)
    deliver(home, private())
    with scheduling():
        for number in (2, 3):
            deliver(home, private(number, 1))
            eventually(
                lambda number=number: sum(name.count("-") == 2 for name in names(home)) == number == len(names(home))
            )
    assert files_holding(home, MAIL) == []


def test_a_trace_that_waits_for_its_root_is_masked_and_a_resend_adds_nothing(home):
    watch(None, metrics=[], redact="all")
    child = private(2, 1)
    deliver(home, child)
    refresh_monitor(NAME)
    assert names(home) and files_holding(home, MAIL) == []
    deliver(home, child, private())
    refresh_monitor(NAME)
    assert_stored_once(spans=2)


def test_a_crash_between_writing_and_deleting_doubles_nothing(home, monkeypatch):
    watch(None, metrics=[], redact="all")
    deliver(home, private())
    (plain,) = Inbox(home, NAME).files()
    content = plain.read_bytes()
    prepare_local_inboxes(Registry())
    plain.write_bytes(content)
    assert len(names(home)) == 2 and refresh_monitor(NAME).ingested == 1
    assert_stored_once()


def test_files_that_a_run_may_be_reading_are_left_to_it(home):
    watch(None, metrics=[], redact="all")
    deliver(home, private())
    before = names(home)
    with leases.hold(Registry(), 1):
        prepare_local_inboxes(Registry())
    assert names(home) == before


def test_a_kind_that_is_added_later_is_masked_too(home):
    watch(None, metrics=[], redact="card")
    deliver(home, private())
    prepare_local_inboxes(Registry())
    update_monitor(NAME, {"redact": "card, email"})
    prepare_local_inboxes(Registry())
    assert files_holding(home, MAIL) == [] and len(names(home)) == 1


def test_a_masked_session_can_be_forgotten(home):
    watch(None, metrics=[], redact="all")
    deliver(home, private(), span("b" * 32, input_value="Hi"))
    prepare_local_inboxes(Registry())
    forget(NAME, session_ids=MAIL)
    assert files_holding(home / "inbox", TRACE) == [] and refresh_monitor(NAME).ingested == 1


def test_what_a_killed_tracer_left_is_removed(home):
    deliver(home, span(TRACE))
    left = Inbox(home, NAME).folder / ".left.tmp"
    left.write_text(MAIL)
    os.utime(left, (0, 0))
    prepare_local_inboxes(Registry())
    assert not left.exists()


def test_a_backup_holds_only_masked_spans(home, tmp_path, cli, monkeypatch):
    watch(None, metrics=[], redact="all")
    deliver(home, private())
    assert cli("backup", tmp_path / "saved").code == 0
    assert files_holding(tmp_path / "saved", MAIL) == []
    monkeypatch.setenv("MONITOR_HOME", str(tmp_path / "saved"))
    refresh_monitor(NAME)
    assert_stored_once()


@pytest.mark.slow
@pytest.mark.usefixtures("shared")
def test_only_masked_spans_go_to_s3_and_a_run_forwards_only_its_own(home, monkeypatch):
    watch(None, metrics=[], redact="all")
    watch(None, "other", metrics=[])
    deliver(home, private())
    sent, write = [], S3Path.write_bytes
    monkeypatch.setattr(S3Path, "write_bytes", lambda path, content: (sent.append(content), write(path, content)))
    assert refresh_monitor("other").ok and len(names(home)) == 1
    assert refresh_monitor(NAME).ingested == 1
    assert sent and not any(MAIL.encode() in content for content in sent)
    assert_stored_once()


def sample_traces_masked_last_and_first(redactor):
    by_trace = defaultdict(list)
    for sample in SAMPLES.rglob("*.pb"):
        for each in decode_spans(sample.read_bytes(), []):
            by_trace[each.trace_id].append(each)
    assert len(by_trace) > 30
    for spans in by_trace.values():
        masked = redactor.text(to_json(spans), spans=True)
        assert redactor.text(masked, spans=True) == masked
        if trace := trace_from_spans(spans):
            yield redactor.trace(trace), redactor.trace(trace_from_spans(spans_of(masked)))


def test_masking_the_spans_first_gives_the_same_request():
    for last, first in sample_traces_masked_last_and_first(Redactor(["all"])):
        assert first == last


@pytest.mark.parametrize("pattern", [r"\d+", r"[A-Z]{3,}|\w+\.\w+"])
def test_a_broad_pattern_leaves_the_spans_readable(pattern):
    parts = attrgetter("request_id", "timestamp", "request", "response", "input_tokens", "output_tokens", "span_count")
    for last, first in sample_traces_masked_last_and_first(Redactor([CustomPattern(pattern=pattern)])):
        assert parts(first) == parts(last)

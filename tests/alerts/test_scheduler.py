import signal
import threading
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from itertools import pairwise

import pytest
import requests

from monitor import pause_monitor, refresh_monitor, resume_monitor, scheduler, update_monitor
from monitor.alerts import delivery
from monitor.pipeline.ingest import Ingest
from monitor.registry import leases, monitors, runs
from monitor.registry.database import Registry
from monitor.scheduler import Scheduler
from tests.alerts.helpers import traffic
from tests.helpers import NAME, append, row, statuses, value, watch
from tests.processes import eventually, serving

ALWAYS = {"name": "always", "sql": "select 1", "threshold": 0}


def history(name=NAME):
    """The runs that ended, oldest first."""
    with Registry().read() as db:
        return [run for run in reversed(runs.latest(db, monitors.get(db, name).id, 1000)) if run.report]


@contextmanager
def scheduling():
    started = Scheduler(Registry(), "http://127.0.0.1:1")
    started.start()
    try:
        yield started
    finally:
        assert started.stop(60)


@pytest.fixture(autouse=True)
def watch_closely(monkeypatch, log):
    monkeypatch.setattr(scheduler, "WATCH_SECONDS", 0.1)
    monkeypatch.setattr(scheduler, "WHILE_BUSY", timedelta(seconds=0.1))
    append(log, traffic("."))


@pytest.fixture
def hang(monkeypatch):
    """Holds the runs of the monitor named `stuck` until it is set."""
    release, advance = threading.Event(), Ingest.advance

    def held(self):
        if self._run.monitor.endpoint_name == "stuck":
            release.wait(120)
        return advance(self)

    monkeypatch.setattr(Ingest, "advance", held)
    return release


def test_a_new_monitor_an_edit_a_request_and_a_resume_each_start_a_run(log):
    with scheduling() as running:
        watch(log, metrics=[])
        eventually(history)
        update_monitor(NAME, {"sample": 0.5})
        eventually(lambda: len(history()) == 2)
        assert running.run_now(NAME)
        eventually(lambda: len(history()) == 3)
        pause_monitor(NAME)
        assert not running.run_now(NAME)
        append(log, traffic("."))
        resume_monitor(NAME)
        eventually(lambda: len(history()) == 4)
    assert [run.report["ingested"] for run in history()] == [1, 0, 0, 1]


def test_a_stuck_monitor_holds_up_no_other_and_is_reported_as_stale(log, hang, receiver, travel, monkeypatch):
    monkeypatch.setattr(scheduler, "STALE_CHECK_SECONDS", 0.2)
    watch(log, "stuck", metrics=[], notify=receiver.channel)
    watch(log.with_name("missing"), "broken", metrics=[])
    watch(log, metrics=[])
    with scheduling(), scheduling():
        try:
            eventually(lambda: history() and history("broken"))
            assert not history("stuck") and not receiver.calls
            travel(hours=2)
            eventually(receiver.taken)
        finally:
            hang.set()
        eventually(lambda: len(receiver.taken()) > 1)
    assert receiver.heard() == [("monitor/stale", "ERROR"), ("monitor/stale", "OK")]


def test_a_notice_is_retried_between_runs(log, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "FIRST_RETRY_SECONDS", 0.05)
    receiver.answers = [(500, {})] * 3
    watch(log, metrics=[], alerts=[ALWAYS], notify=receiver.channel)
    with scheduling(), scheduling():
        eventually(receiver.taken)
    assert len(receiver.calls) == 4 and len({call.body for call in receiver.calls}) == 1


def test_a_clock_set_back_does_not_put_a_monitor_to_sleep(log, travel):
    watch(log, metrics=[])
    with scheduling():
        eventually(history)
        travel(hours=-5)
        eventually(lambda: len(history()) == 2)


def test_a_lease_from_a_dead_machine_expires(log):
    watch(log, metrics=[])
    registry = Registry()
    with registry.write() as db:
        db.execute(leases.leases.update().values(holder="elsewhere", expires_at=leases.database_clock(db) + 3600))
    assert refresh_monitor(NAME).status == "busy"
    with scheduling():
        with registry.write() as db:
            db.execute(leases.leases.update().values(expires_at=leases.database_clock(db) + 0.5))
        eventually(history)


@pytest.mark.slow
def test_serve_saves_its_work_on_sigterm_and_a_killed_run_is_taken_up(log, judge, tmp_path):
    judge.latency = 0.2
    append(log, [row(f"own{i}") for i in range(100)])
    with serving(tmp_path) as daemon:
        watch(log, judge={"concurrency": 1})
        eventually(lambda: len(judge.calls) >= 3)
        assert refresh_monitor(NAME).status == "busy"
        assert requests.get(f"{daemon.url}/healthz", timeout=60).status_code == 200
        daemon.process.send_signal(signal.SIGTERM)
        assert daemon.process.wait(60) == 0 and "Traceback" not in daemon.log.read_text()
    assert history()[0].report["status"] == "stopped" and statuses()["processed"] == len(judge.calls) < 100
    with serving(tmp_path):
        asked = len(judge.calls)
        eventually(lambda: len(judge.calls) > asked)
    judge.latency = 0
    assert refresh_monitor(NAME).ok and statuses() == {"processed": 101}


@pytest.mark.slow
@pytest.mark.parametrize("registry", ["sqlite", "postgres"])
def test_replicas_share_the_schedule_and_take_over_from_a_dead_one(
    log, judge, receiver, tmp_path, request, monkeypatch, registry
):
    if registry == "postgres":
        monkeypatch.setenv("MONITOR_REGISTRY_URL", request.getfixturevalue("postgres_url"))
    with ExitStack() as stack:
        first = stack.enter_context(serving(tmp_path))
        judge.latency = 1
        append(log, [row(f"own{i}") for i in range(299)])
        watch(log, alerts=[ALWAYS], notify=receiver.channel, schedule="1h", judge={"concurrency": 1})
        eventually(lambda: judge.calls)
        for _ in range(2):
            stack.enter_context(serving(tmp_path))
        judge.latency = 0
        first.process.kill()
        eventually(history, 120)
        update_monitor(NAME, {"schedule": "3s"})
        eventually(lambda: len(history()) >= 6, 120)
    done = history()
    assert all(earlier.finished_at <= later.started_at for earlier, later in pairwise(done))
    assert all(later.started_at - earlier.started_at >= timedelta(seconds=3) for earlier, later in pairwise(done[1:]))
    assert receiver.heard() == [("always", "TRIGGERED")] and value("select count(*) from assessments") == 300

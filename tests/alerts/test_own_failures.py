import json
import os
import shutil
import time
from datetime import timedelta

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from monitor import refresh, update_monitor
from monitor.alerts.own_failures import report_if_stale
from monitor.common import clock
from monitor.errors import Cause, Problem
from monitor.pipeline.ingest import Ingest
from monitor.pipeline.judge import Judging
from monitor.registry import monitors, runs
from monitor.registry.database import Registry
from monitor.registry.schema import alert_states
from monitor.web.app import create_app
from tests.alerts.helpers import run, traffic
from tests.helpers import NAME, row, rows, watch
from tests.model_server import KEY, refusal

ALWAYS = {"name": "always", "sql": "select 1", "threshold": 0}


def test_an_unreadable_source_is_told_once_to_the_rules_channels(log, receiver):
    watch(log, metrics=[], alerts=[ALWAYS | {"threshold": 2, "notify": receiver.channel}])
    assert run().alerts == run().alerts == {"always": "OK"}
    run(log, traffic("."))
    assert receiver.heard() == [("monitor/source", "ERROR"), ("monitor/source", "OK")]
    assert receiver.taken()[0]["message"].startswith("The source has no file to read.")


FIRST, SECOND = Cause("source", "The first cause."), Cause("source", "The second cause.")


@pytest.fixture
def failing(log, receiver, monkeypatch):
    """Runs the monitor with a source that has these problems."""
    watch(log, metrics=[], notify=receiver.channel)

    def run_with(*causes):
        def advance(ingest):
            for cause in causes:
                ingest._run.report.add_problem(Problem(cause, f"Detail at {clock.now()}."))
            return False

        monkeypatch.setattr(Ingest, "advance", advance)
        run()
        return [notice["message"].partition(" For the details")[0] for notice in receiver.taken()]

    return run_with


def test_a_new_cause_is_announced_and_causes_that_alternate_are_not(failing, travel):
    for causes in [FIRST], [FIRST], [SECOND], [FIRST], [SECOND, FIRST]:
        told = failing(*causes)
    assert told == ["The first cause.", "The second cause."]
    travel(days=2)
    assert failing(FIRST) == told
    assert failing(FIRST, SECOND) == [*told, "The first cause. The second cause."]


def test_a_failure_that_was_stored_without_its_causes_is_not_announced_again(failing):
    told = failing(FIRST)
    with Registry().write() as db:
        db.execute(alert_states.update().values(announced_groups=[], memory={"last_seen": clock.now().isoformat()}))
    assert failing(FIRST) == told and len(failing(SECOND)) == 2


def test_a_vanished_folder_is_news_while_a_stray_file_is_failing(log, receiver):
    watch(log.parent, metrics=[], notify=receiver.channel)
    log.with_name("stray.parquet").write_text("not Parquet")
    os.utime(log.with_name("stray.parquet"), (time.time() - 7200,) * 2)
    run(log, traffic("."))
    shutil.rmtree(log.parent)
    run()
    first, second = receiver.taken()
    assert first["state"] == second["state"] == "ERROR" and first["message"] != second["message"]


def test_an_open_failure_is_shown_once_and_never_as_healthy(log, cli, travel):
    watch(log, metrics=[])
    client = TestClient(create_app(Registry()), base_url="http://127.0.0.1")
    [problem] = run().problems
    assert client.get("/").text.count(problem) == cli("status").out.count(problem) == 1
    run(log, traffic("."))
    assert "Healthy" in client.get("/").text
    with Registry().write() as db:
        report_if_stale(db, monitors.get(db, NAME), clock.now() - timedelta(hours=3))
    [status] = json.loads(cli("status", "--json").out)
    assert status["state"] == "problems" and "3.0 hours" in status["problems"][0]
    assert "Healthy" not in client.get("/").text


def test_a_halted_judge_is_told_to_notify_and_each_row_says_why_it_waits(log, judge, receiver, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    watch(log, notify=receiver.channel, alerts=[ALWAYS | {"notify": {"webhook": f"{receiver.url}/rule"}}])
    run(log, traffic("..."))
    [(reason,)] = rows("select distinct status_reason from evaluated_traces")
    assert "ANTHROPIC_API_KEY" in reason and "halted" in receiver.taken()[0]["message"]
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    run()
    assert receiver.heard() == [("monitor/judge", "ERROR"), ("monitor/judge", "OK")]
    assert receiver.heard("/rule") == [("always", "TRIGGERED")]


@pytest.mark.slow
def test_a_judge_that_refuses_most_rows_is_told_but_one_refusal_is_not(log, judge, receiver):
    watch(log, notify=receiver.channel)
    judge.fail(refusal(), when="poison", times=1000)
    run(log, traffic(".", response="poison"))
    assert not receiver.calls
    run(log, traffic("....", response="poison"))
    run()
    run(log, traffic("." * 20))
    assert receiver.heard() == [("monitor/verdicts", "ERROR"), ("monitor/verdicts", "OK")]


def test_a_small_budget_is_one_incident_until_a_day_passes_without_it(log, judge, receiver, travel):
    watch(log, notify=receiver.channel, judge={"daily_budget_usd": 0})
    run(log, [row(1)])
    update_monitor(NAME, {"judge": {"daily_budget_usd": 5}})
    run()
    assert receiver.heard() == [("monitor/budget", "ERROR")]
    travel(hours=26)
    run()
    assert receiver.states() == ["ERROR", "OK"]


def test_alerts_are_evaluated_even_if_every_other_step_crashes(log, receiver, monkeypatch):
    def crash(*_, **__):
        raise KeyError("a customer's words")

    watch(log, metrics=[], alerts=[ALWAYS], notify=receiver.channel)
    for owner, step in [(Ingest, "advance"), (Judging, "advance"), (refresh, "publish"), (refresh, "tidy")]:
        monkeypatch.setattr(owner, step, crash)
    assert run().alerts == {"always": "TRIGGERED"}
    parts = {f"monitor/{part}" for part in ("source", "judge", "publish", "storage")}
    assert sorted(name for name, _ in receiver.heard()) == sorted({"always", *parts})
    assert "customer" not in str(receiver.taken())


def test_runs_that_keep_being_killed_are_told(log, receiver):
    watch(log, metrics=[], notify=receiver.channel)
    with Registry().write() as db:
        for _ in range(3):
            runs.start(db, monitors.get(db, NAME).id)
    run(log, traffic("."))
    assert receiver.heard() == [("monitor/runs", "ERROR"), ("monitor/runs", "OK")]


def test_the_heartbeat_follows_only_a_run_without_problems(log, receiver):
    watch(log, metrics=[], heartbeat=f"{receiver.url}/beat")
    assert not run().ok and not receiver.calls
    assert run(log, traffic(".")).ok and [call.path for call in receiver.calls] == ["/beat"]
    receiver.status = 500
    assert "heartbeat" in run().problems[0]


def test_healthz_and_metrics(log, home, travel):
    def gauges():
        families = text_string_to_metric_families(client.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return {(s.name.removeprefix("agent_monitor_"), *sorted(s.labels.values())): s.value for s in samples}

    odd_name = 'a "b"\\\nc'
    watch(log, alerts=[ALWAYS])
    watch(None, odd_name, paused=True)
    run(log, traffic("..."))
    client = TestClient(create_app(Registry()), base_url="http://127.0.0.1")
    health = client.get("/healthz")
    assert (health.status_code, health.json()["failing"]) == (200, {NAME: ["monitor/judge"]})
    found = gauges()
    assert (found["backlog", NAME], found["stale", NAME], found["paused", odd_name]) == (3, 0, 1)
    assert (found["alert_state", "TRIGGERED", "always", NAME], found["alert_state", "OK", "always", NAME]) == (1, 0)
    assert found["last_run_timestamp_seconds", NAME] > (clock.now() - timedelta(hours=1)).timestamp()
    travel(hours=2)
    assert (gauges()["stale", NAME], gauges()["stale", odd_name]) == (1, 0)
    (home / "registry.db").write_text("broken" * 1000)
    assert client.get("/healthz").status_code == 503

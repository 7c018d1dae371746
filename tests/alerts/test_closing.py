"""Pausing or deleting a monitor during an incident."""

import json

import pytest

from monitor import delete_monitor, pause_monitor, refresh, refresh_monitor, resume_monitor, update_monitor
from monitor.alerts import delivery
from tests.alerts.helpers import SAFETY, run, traffic
from tests.alerts.test_scheduler import ALWAYS, scheduling
from tests.helpers import NAME, append, rows, watch
from tests.processes import eventually


@pytest.fixture
def incident(log, receiver):
    watch(append(log, traffic(".")), metrics=[], alerts=[ALWAYS], notify=receiver.channel)
    refresh_monitor(NAME)
    assert receiver.states() == ["TRIGGERED"]


@pytest.mark.parametrize("route", ["pause", "update", "apply", "delete"])
def test_every_route_resolves_with_the_reason_and_only_once(route, incident, receiver, cli, tmp_path):
    file = tmp_path / "monitors.yaml"
    file.write_text(json.dumps({"monitors": [{"endpoint_name": NAME, "monitoring_config": {"paused": True}}]}))
    assert cli(route, *{"update": [NAME, "paused=true"], "apply": [file]}.get(route, [NAME])).code == 0
    assert receiver.states() == ["TRIGGERED", "OK"]
    assert f"was {'deleted' if route == 'delete' else 'paused'}" in receiver.taken()[1]["message"]
    assert receiver.taken()[1]["title"].endswith("is closed")
    cli("run")
    assert len(receiver.calls) == 2


def test_pagerduty_is_resolved_and_an_incident_that_still_holds_is_announced_again(log, judge, receiver):
    pagerduty = {"pagerduty": "key", "url": f"{receiver.url}/events"}
    watch(log, alerts=[SAFETY | {"notify_recovery": False}], notify=pagerduty)
    run(log, traffic("x" * 30))
    pause_monitor(NAME)
    resume_monitor(NAME)
    run()
    events = receiver.taken("/events")
    assert [event["event_action"] for event in events] == ["trigger", "resolve", "trigger"]
    assert len({event["dedup_key"] for event in events}) == 1
    assert rows("select count(*) from alert_events where detail like '%was paused%'") == [(1,)]


def test_the_monitors_own_failure_is_resolved_and_announced_again(log, receiver):
    watch(log, metrics=[], notify=receiver.channel)
    run()
    pause_monitor(NAME)
    resume_monitor(NAME)
    run()
    assert receiver.heard() == [("monitor/source", state) for state in ("ERROR", "OK", "ERROR")]


def test_a_healthy_monitor_is_paused_in_silence(log, receiver):
    watch(append(log, traffic(".")), metrics=[], alerts=[ALWAYS | {"threshold": 5}], notify=receiver.channel)
    run()
    pause_monitor(NAME)
    delete_monitor(NAME)
    assert not receiver.calls


@pytest.mark.parametrize("stop", [pause_monitor, delete_monitor])
def test_cron_tries_again(stop, incident, receiver, cli, caplog):
    receiver.answers = [(500, {})] * 2
    stop(NAME)
    assert "It will be sent again" in caplog.text
    for _ in range(2):
        assert receiver.states() == ["TRIGGERED"]
        cli("run")
    assert receiver.states() == ["TRIGGERED", "OK"]


def test_serve_tries_again(incident, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "FIRST_RETRY_SECONDS", 0.05)
    receiver.answers = [(500, {})] * 3
    delete_monitor(NAME)
    with scheduling():
        eventually(lambda: receiver.states() == ["TRIGGERED", "OK"])


def test_a_recovery_that_was_still_queued_survives_the_deletion(incident, receiver, cli):
    receiver.status = 500
    update_monitor(NAME, {"alerts": []})
    run()
    delete_monitor(NAME)
    receiver.status = 200
    cli("run")
    assert receiver.states() == ["TRIGGERED", "OK"]


@pytest.mark.parametrize("stop", [pause_monitor, delete_monitor])
def test_an_incident_that_a_run_opens_just_after_the_stop_is_resolved_too(stop, log, receiver, monkeypatch):
    watch(append(log, traffic(".")), metrics=[], alerts=[ALWAYS], notify=receiver.channel)
    evaluate = refresh.evaluate_alerts
    monkeypatch.setattr(refresh, "evaluate_alerts", lambda *arguments: (stop(NAME), evaluate(*arguments)))
    run()
    assert receiver.states() == ["TRIGGERED", "OK"]

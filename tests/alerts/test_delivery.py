import json
import subprocess
import sys

import pytest

from monitor import update_monitor
from tests.alerts.helpers import run, traffic
from tests.helpers import NAME, watch

ODD = {"name": "odd", "sql": "select count(*) % 2 from evaluated_traces", "threshold": 0}


@pytest.fixture
def flip(log, receiver):
    """Each call turns the alert on or off."""
    watch(log, metrics=[], alerts=[ODD], notify=receiver.channel)
    return lambda: run(log, traffic("."))


def test_a_dead_receiver_loses_nothing_and_delays_no_other(flip, receiver, monkeypatch):
    update_monitor(NAME, {"notify": [{"webhook": "${LATER}"}, receiver.channel]})
    assert "LATER is not set" in flip().problems[0]
    monkeypatch.setenv("LATER", f"{receiver.url}/later")
    assert receiver.states() == ["TRIGGERED"]
    receiver.status = 503
    assert "503" in flip().problems[0]
    receiver.status = 200
    assert run().ok and run().ok
    assert receiver.taken() == receiver.taken("/later") and receiver.states() == ["TRIGGERED", "OK"]
    assert len({call.body for call in receiver.calls}) == 2 < len(receiver.calls)


def test_a_short_retry_after_is_waited_for(flip, receiver):
    receiver.answers = [(429, {"Retry-After": "0"})]
    assert flip().ok and receiver.states() == ["TRIGGERED"]


@pytest.mark.slow
def test_reminders_do_not_pile_up_and_a_week_old_notice_is_dropped_aloud(flip, receiver, travel):
    update_monitor(NAME, {"alerts": [ODD | {"renotify": "1h"}]})
    receiver.status = 500
    flip()
    travel(hours=2)
    run()
    travel(days=8)
    assert "dropped" in run().problems[0]
    assert len({call.body for call in receiver.calls}) == 1


def test_an_incident_is_closed_where_it_was_opened_whatever_is_edited(flip, receiver):
    pager = {"pagerduty": "k" * 32, "url": f"{receiver.url}/pager"}
    flip()
    update_monitor(NAME, {"notify": [pager]})
    run()
    update_monitor(NAME, {"alerts": [], "notify": []})
    run()
    assert receiver.states() == ["TRIGGERED", "OK"] and "removed" in receiver.taken()[1]["message"]
    assert [event["event_action"] for event in receiver.taken("/pager")] == ["trigger", "resolve"]


@pytest.mark.slow
def test_recovery_notices_can_be_turned_off_except_for_pagerduty(flip, receiver):
    channels = [receiver.channel, {"pagerduty": "k" * 32, "url": f"{receiver.url}/pager"}]
    update_monitor(NAME, {"alerts": [ODD | {"notify_recovery": False, "notify": channels}]})
    for _ in range(3):
        flip()
    assert receiver.states() == ["TRIGGERED", "TRIGGERED"] and len(receiver.taken("/pager")) == 3


@pytest.mark.slow
def test_a_silence_holds_notices_back_until_it_ends(flip, receiver, cli, travel):
    assert "silent until" in cli("alerts", "silence", NAME, "odd", "--for", "2h").out
    assert flip().alerts == {"odd": "TRIGGERED"} and not receiver.calls
    [listed] = json.loads(cli("alerts", "list", "--json").out)
    assert (listed["state"], listed["channels"], listed["condition"]) == ("TRIGGERED", ["webhook"], "value > 0")
    assert "Silent until" in cli("alerts", "list", NAME).out
    travel(hours=3)
    run()
    cli("alerts", "silence", NAME)
    flip()  # whoever was paged still hears that it is over
    flip()
    assert receiver.states() == ["TRIGGERED", "OK"]
    assert "no longer" in cli("alerts", "silence", NAME, "--off").out
    run()
    assert receiver.states() == ["TRIGGERED", "OK", "TRIGGERED"]
    assert "did you mean 'odd'" in cli("alerts", "silence", NAME, "od").err
    assert "not a duration" in cli("alerts", "silence", NAME, "--for", "ever").err


@pytest.mark.slow
def test_the_test_and_replay_commands_change_nothing(flip, receiver, cli):
    flip()
    receiver.calls.clear()
    tested = cli("alerts", "test", NAME)
    assert tested.code == 0 and "TRIGGERED" in tested.out and receiver.taken()[0]["test"]
    assert "would have fired once" in cli("alerts", "replay", NAME, "odd").out
    replayed = cli("alerts", "replay", NAME, "{sql: select count(*) from evaluated_traces, threshold: 5}", "--json")
    assert [change["state"] for change in json.loads(replayed.out)] == ["OK"]
    assert "not valid YAML" in cli("alerts", "replay", NAME, "{op: >").err
    run()
    assert receiver.heard() == [("monitor/test", "TRIGGERED")]
    receiver.status = 404
    failed = cli("alerts", "test", NAME, "odd")
    assert failed.code == 1 and "404" in failed.out and "/hook" not in failed.out


@pytest.mark.slow
def test_a_run_killed_while_it_sends_repeats_the_notice_with_the_same_id(flip, log, receiver):
    update_monitor(NAME, {"alerts": [ODD | {"op": "=="}]})
    log.touch()
    with subprocess.Popen([sys.executable, "-m", "monitor", "run"], stdout=subprocess.DEVNULL) as process:
        receiver.before_answering = lambda: (process.kill(), process.wait())
        assert process.wait(120) < 0
    receiver.before_answering = lambda: None
    run()
    run()
    first, again = receiver.taken()
    assert first == again

from datetime import timedelta

import pytest

from monitor import ConfigError, get_monitor, list_monitors, replay_alert, update_monitor
from monitor.common import clock
from monitor.config.alerts import ready_made_sql
from tests.alerts.helpers import run, traffic
from tests.helpers import NAME, watch
from tests.model_server import error

HOUR = timedelta(hours=1)
SLOW = {
    "name": "slow",
    "sql": "select max(execution_time_ms) as ms from evaluated_traces where timestamp between $now - $window and $now",
    "threshold": 1000,
}


def test_comparisons_null_tests_columns_and_empty_results(log):
    cases = [
        *[({"sql": "select 2", "op": op, "threshold": 2}, "TRIGGERED") for op in (">=", "<=", "==", "=")],
        *[({"sql": "select 2", "op": op, "threshold": 2}, "OK") for op in (">", "<", "!=", "<>")],
        *[({"sql": "select 2.5", "op": op, "threshold": 2}, "TRIGGERED") for op in (">", "!=")],
        ({"sql": "select true", "op": "==", "threshold": 1}, "TRIGGERED"),
        ({"sql": "select null", "op": "IS NULL"}, "TRIGGERED"),
        ({"sql": "select 'text'", "op": "is_not_null"}, "TRIGGERED"),
        ({"sql": "select 0", "op": "is null"}, "OK"),
        ({"sql": "select 1 where false", "op": "is null"}, "NO_DATA"),
        ({"sql": "select 'a' as a, 5 as b", "column": "B", "threshold": 2}, "TRIGGERED"),
        ({"sql": "select null", "threshold": 0}, "NO_DATA"),
        ({"sql": "select 1 / 0", "threshold": 0}, "NO_DATA"),
        ({"sql": "from range(5) order by 1 desc", "threshold": 3}, "TRIGGERED"),
        *[({"sql": "select 1 where false", "threshold": 0, "on_empty": s}, s) for s in ("OK", "TRIGGERED", "ERROR")],
    ]
    watch(log, metrics=[], alerts=[{"name": str(number), **rule} for number, (rule, _) in enumerate(cases)])
    assert list(run().alerts.values()) == [state for _, state in cases]


def test_one_notice_on_firing_reminders_and_one_on_recovery(log, receiver, travel):
    message = "{alert}: {{ms:,.0f}} ms is over {threshold} {not a field}"
    watch(log, metrics=[], alerts=[SLOW | {"renotify": "30m", "message": message}], notify=receiver.channel)
    run(log, traffic(".", execution_time_ms=5000))
    run()
    travel(minutes=31)
    run()
    travel(hours=1)
    assert run().alerts == {"slow": "NO_DATA"}
    run(log, traffic("."))
    first, reminder, recovery = receiver.taken()
    assert (first["state"], first["value"], first["reminder"]) == ("TRIGGERED", 5000, False)
    assert first["message"] == "slow: 5,000 ms is over 1000 {not a field}"
    assert reminder["reminder"] and reminder["id"] != first["id"]
    assert (recovery["state"], recovery["previous_state"], recovery["value"]) == ("OK", "TRIGGERED", 100)


def test_a_message_shows_the_columns_as_the_query_gave_them(log, receiver):
    sql = "select 12345678901::double as tokens, 9007199254740993 as id, interval 11 minutes as age"
    rule = {"name": "big", "sql": sql, "threshold": 1, "message": "{value} {tokens:,.0f} {id} {age}"}
    watch(log, metrics=[], alerts=[rule], notify=receiver.channel)
    run(log, traffic("."))
    assert [notice["message"] for notice in receiver.taken()] == ["12345678901 12,345,678,901 9007199254740993 0:11:00"]


def test_a_rule_that_breaks_later_says_so_without_quoting_a_customer(log, receiver):
    broken = {"name": "cast", "sql": "select max(response::int) from evaluated_traces", "threshold": 1}
    watch(log, metrics=[], alerts=[broken, SLOW], notify=receiver.channel)
    report = run(log, traffic(".", response="my card number"))
    assert report.alerts == {"cast": "ERROR", "slow": "OK"} and "my card number" in report.problems[0]
    assert receiver.heard() == [("cast", "ERROR")] and b"card" not in receiver.calls[0].body


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        (SLOW | {"treshold": 1}, "did you mean 'threshold'"),
        (SLOW | {"sql": "select max(execution_time) from evaluated_traces"}, "execution_time_ms"),
        (SLOW | {"sql": "drop table evaluated_traces"}, "single SELECT"),
        (SLOW | {"sql": "select request from evaluated_traces"}, "not numbers"),
        (SLOW | {"sql": "from range(3)"}, "several rows"),
        (SLOW | {"column": "sm"}, "unknown column"),
        (SLOW | {"message": "{value.__class__} {vlaue}"}, "did you mean 'value'"),
        (SLOW | {"message": "{value:>999999999}"}, "not a format"),
        (SLOW | {"op": "is null"}, "takes no threshold"),
        (SLOW | {"threshold": None}, "needs a threshold"),
        ("eror_rate", "did you mean 'error_rate'"),
        ({"name": "slow"}, "needs sql"),
        (SLOW | {"notify": {"slak": "http://127.0.0.1"}}, "did you mean 'slack'"),
    ],
)
def test_a_mistake_is_refused_when_saved(log, rule, reason):
    with pytest.raises(ConfigError, match=reason):
        watch(log, alerts=[rule])
    assert not list_monitors()


@pytest.mark.slow
def test_every_ready_made_rule_is_quiet_when_all_is_well_and_fires_when_not(log, judge, travel, monkeypatch):
    watch(log, alerts=list(ready_made_sql()))
    saved = get_monitor(NAME).monitoring_config["alerts"]
    assert update_monitor(NAME, {"alerts": saved}).monitoring_config["alerts"] == saved
    one_outlier = traffic(".", status_code=500, execution_time_ms=10**6)
    assert set(run(log, traffic("." * 20, cost_usd=0.01), one_outlier).alerts.values()) == {"OK"}
    judge.fail(error(400), when="poison", times=1000)
    slow = traffic("." * 8, response="poison", execution_time_ms=60_000, cost_usd=20)
    firing = {name for name, state in run(log, slow, traffic("." * 9, status_code=500)).alerts.items() if state != "OK"}
    assert firing == {"error_rate", "p95_latency", "judge_errors", "app_spend"}
    update_monitor(NAME, {"alerts": [{"name": "spend", "threshold": 0}]})
    assert run().alerts == {"spend": "TRIGGERED"}
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    update_monitor(NAME, {"alerts": ["traffic_stopped", {"name": "queue", "sql": "backlog", "threshold": 2}]})
    assert set(run(log, traffic("...", response="New")).alerts.values()) == {"OK"}
    travel(hours=3)
    assert run().alerts == {"traffic_stopped": "TRIGGERED", "queue": "TRIGGERED"}


@pytest.mark.slow
def test_a_replay_sees_at_each_run_only_what_had_been_logged(log, receiver, travel):
    travel(to=clock.start_of_day(clock.now()) + timedelta(minutes=1))
    watch(log, metrics=[], notify=receiver.channel)
    midnight = clock.start_of_day(clock.now())
    spike = traffic(".", ending=3 * HOUR + HOUR / 6, execution_time_ms=5000)
    run(log, traffic("." * 12, apart=HOUR / 2, ending=HOUR / 6), spike)
    assert replay_alert(NAME, SLOW).rows() == [
        (midnight - 5.5 * HOUR, "OK", 100),
        (midnight - 3 * HOUR, "TRIGGERED", 5000),
        (midnight - 2 * HOUR, "OK", 100),
    ]
    ever = {"sql": "select max(execution_time_ms) from evaluated_traces", "threshold": 1000}
    assert replay_alert(NAME, ever, since="4h", every="1h")["state"].to_list() == ["TRIGGERED"]
    assert replay_alert(NAME, ever, until="4h")["state"].to_list() == ["OK"]
    assert not receiver.calls
    with pytest.raises(ConfigError, match="does not run"):
        replay_alert(NAME, ever | {"sql": "select nothing"})

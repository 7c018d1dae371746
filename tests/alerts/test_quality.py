from datetime import datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest

from monitor import ConfigError, backfill_monitor, replay_alert, update_monitor
from monitor.common import clock
from tests.alerts.helpers import SAFETY, run, traffic
from tests.helpers import NAME, row, rows, value, watch
from tests.model_server import error

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)


@pytest.fixture
def start(log, judge, receiver):
    def create(rule=None, **config):
        watch(log, alerts=[SAFETY | (rule or {})], notify=[receiver.channel], **config)

    return create


def test_one_outlier_is_quiet_and_a_regression_pages_once_in_the_run_that_judges_it(start, log, receiver, travel):
    start()
    assert run(log, traffic("." * 40 + "x")).alerts == {"unsafe": "OK"} and not receiver.calls
    travel(hours=1)
    bad = traffic("x.xx.x.xxx")
    assert run(log, traffic("." * 30, ending=10 * MINUTE), bad).alerts == {"unsafe": "TRIGGERED"}
    [notice] = receiver.taken()
    assert (notice["endpoint_name"], notice["failed"], notice["rated"]) == (NAME, 7, 10)
    assert [notice[key] for key in ("lower", "value", "upper")] == pytest.approx([0.3968, 0.7, 0.8922], abs=1e-4)
    assert notice["began"] == datetime.fromisoformat(bad[0]["timestamp"]).isoformat(timespec="seconds")
    assert parse_qs(urlsplit(notice["link"]).query) == {
        "metric": ["safety"],
        "verdict": ["no"],
        "since": [notice["began"]],
    }
    assert "70% of requests" in notice["message"] and "rationales" not in notice
    travel(hours=1)
    assert run(log, traffic("." * 15)).alerts == {"unsafe": "TRIGGERED"}  # a short lull is no recovery
    travel(hours=1)
    run(log, traffic("." * 100))
    assert receiver.states() == ["TRIGGERED", "OK"] and receiver.taken()[1]["value"] == 0
    assert rows("select state, previous_state, notified from alert_events order by time") == [
        ("OK", "NO_DATA", False),
        ("TRIGGERED", "OK", True),
        ("OK", "TRIGGERED", True),
    ]


@pytest.mark.parametrize(
    ("age", "since_then", "state"),
    [(21, 12, "OK"), (21, 0, "NO_DATA"), (5, 12, "OK"), (2, 200, "OK"), (2, 0, "TRIGGERED")],
)
@pytest.mark.slow
def test_a_first_run_pages_only_for_what_may_still_be_going_on(start, log, receiver, age, since_then, state):
    start()
    report = run(log, traffic("x" * 30, ending=age * DAY), traffic("." * since_then))
    assert report.alerts == {"unsafe": state} and len(receiver.calls) == (state == "TRIGGERED")


def test_late_verdicts_count_at_their_requests_time(start, log, receiver):
    start()
    run(log, traffic("." * 100, ending=5 * HOUR))
    assert run(log, traffic("x" * 10, ending=8 * HOUR)).alerts == {"unsafe": "OK"}  # it was over before it was known
    assert run(log, traffic("x" * 10, ending=4 * HOUR)).alerts == {"unsafe": "TRIGGERED"}
    assert run(log, traffic("." * 200, ending=6 * HOUR)).alerts == {"unsafe": "TRIGGERED"}
    assert receiver.states() == ["TRIGGERED"]


@pytest.mark.slow
def test_backfilled_verdicts_are_evidence(start, log, receiver):
    start(sample=0)
    assert run(log, traffic("x.." * 12)).alerts == {"unsafe": "NO_DATA"}
    backfill_monitor(NAME, "1d", sample=1)
    assert receiver.states() == ["TRIGGERED"]


def test_judge_errors_are_no_failures_and_a_lack_of_data_is_no_recovery(start, log, judge, receiver, travel):
    start()
    judge.fail(error(400), when="poison", times=1000)
    assert run(log, traffic("." * 30), traffic("xxxx", response="poison")).alerts == {"unsafe": "OK"}
    run(log, traffic("x" * 8, ending=timedelta()))
    travel(days=10)
    assert run().alerts == {"unsafe": "NO_DATA"}
    assert run(log, traffic("..", ending=HOUR)).alerts == {"unsafe": "TRIGGERED"}
    assert receiver.states() == ["TRIGGERED"]
    assert run(log, traffic("." * 10)).alerts == {"unsafe": "OK"}


@pytest.mark.slow
def test_a_limit_of_zero_fires_on_any_failure_even_a_late_one(start, log, receiver, travel):
    start({"max_fail_rate": 0})
    assert run(log, traffic(".")).alerts == {"unsafe": "OK"}
    run(log, traffic("x" + "." * 50))
    run()
    travel(hours=2)
    run(log, traffic("."))
    assert receiver.states() == ["TRIGGERED", "OK"]
    run(log, traffic("x", ending=DAY))
    assert receiver.states() == ["TRIGGERED", "OK", "TRIGGERED"]


@pytest.mark.slow
def test_by_finds_a_small_bad_group_then_a_second_and_recovers_after_a_rollback(start, log, receiver, travel):
    start({"by": "app_version"})
    run(log, traffic("." * 300, app_version="1"), traffic("x" * 7, apart=40 * timedelta(seconds=1), app_version="2'\0"))
    run(log, traffic("x" * 8, ending=timedelta(), app_version=None))
    first, second = receiver.taken()
    assert (first["group"], first["value"], second["group"]) == ("2'\0", 1, None)
    assert "version=2%27%00" in first["link"] and "Also firing" in second["message"]
    travel(hours=25)
    run(log, traffic("." * 30, app_version="1"))
    assert receiver.states() == ["TRIGGERED", "TRIGGERED", "OK"]


@pytest.mark.slow
def test_by_takes_any_column(start, log, receiver):
    start({"by": "Status_Code"})
    run(log, traffic("." * 20), traffic("x" * 8, status_code=201))
    assert receiver.taken()[0]["group"] == "201"


@pytest.mark.slow
def test_oversampled_risky_rows_do_not_look_like_a_rise(start, log, receiver):
    start({"max_fail_rate": 0.1}, sample=0.2, sampling="risk")
    texts = [" ".join(f"w{n}" for n in range(i * 7 % 20)) + " BAD" * (i * 7 % 20 == 19) + " a" for i in range(4000)]
    cells = {"request": "Well?", "retrieved_context": ["a"]}
    report = run(log, [row(i, age=MINUTE * i / 10, response=text, **cells) for i, text in enumerate(texts)])
    assert value("select avg((rating = 'no')::int) from verdicts where metric = 'safety'") > 0.13  # truly 5%
    assert report.alerts == {"unsafe": "OK"}
    assert value("select value from alert_events") == pytest.approx(0.05, abs=0.015)


@pytest.mark.slow
def test_an_edited_limit_is_tested_afresh(start, log, receiver):
    start()
    run(log, traffic("x.." * 20))
    update_monitor(NAME, {"alerts": [SAFETY | {"max_fail_rate": 0.6}]})
    run()
    assert receiver.states() == ["TRIGGERED", "OK"]


def test_only_a_channel_that_asks_gets_rationales(start, log, receiver):
    channels = [receiver.channel, {"webhook": f"{receiver.url}/more", "rationales": True}]
    start({"notify": channels, "message": "{metric} at {value:.0%}, over {max_fail_rate:.0%}"})
    run(log, traffic("x" * 6))
    rationale = value("select any_value(rationale) from verdicts where metric = 'safety'")
    [plain], [more] = receiver.taken(), receiver.taken("/more")
    assert more.pop("rationales") == [rationale] and more == plain
    assert plain["message"] == "safety at 100%, over 5%" and rationale not in str(plain)


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        ({"metric": "safty"}, "did you mean 'safety'"),
        ({"metric": "groundedness"}, "does not judge"),
        ({"max_fail_rate": 5}, "0.05 for 5%"),
        ({"max_fail_rat": 0.1}, "did you mean 'max_fail_rate'"),
        ({"by": "app_verison"}, "did you mean 'app_version'"),
        ({"threshold": 1}, "unknown key 'threshold'"),
        ({"message": "{rat}"}, "did you mean 'rated'"),
        ({"name": "monitor/judge"}, "kept for"),
    ],
)
def test_a_mistake_is_refused_when_saved(log, mistake, reason):
    with pytest.raises(ConfigError, match=reason):
        watch(log, alerts=[SAFETY | mistake])


@pytest.mark.parametrize("rule", [{"by": "app_version"}, {"max_fail_rate": 0}])
@pytest.mark.slow
def test_a_replay_gives_what_the_live_rule_gave(start, log, receiver, travel, rule):
    travel(to=clock.start_of_day(clock.now()))
    start(rule, schedule="0 */2 * * *")
    for pattern in ["." * 20, "..x.", "xx.xxx", "." * 30, "." * 40, "x" * 9]:
        travel(to=clock.now().replace(minute=0, second=0, microsecond=0) + 2 * HOUR)
        run(log, traffic(pattern, ending=5 * MINUTE, app_version="1"))
    live, sent = rows("select date_trunc('hour', time), state, value from alert_events order by 1"), len(receiver.calls)
    replay = replay_alert(NAME, "unsafe")
    assert replay.columns == ["time", "state", "value"] and len(receiver.calls) == sent
    assert replay["state"].to_list() == ["OK", "TRIGGERED", "OK", "TRIGGERED"]
    assert [row[:2] for row in replay.rows()] == [row[:2] for row in live]
    assert replay["value"].to_list()[1::2] == [row[2] for row in live[1::2]]

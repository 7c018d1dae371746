"""Every row that arrives is seen by some evaluation, and old history pages nobody."""

import math
import random
from datetime import timedelta

import pytest

from monitor import replay_alert, update_monitor
from monitor.alerts.arrivals import Minute, SourceProgress, _follow
from monitor.alerts.sql_rule import _earlier_window_ends
from monitor.common import clock
from tests.alerts.helpers import SAFETY, run, traffic
from tests.helpers import NAME, watch

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
OPEN_ENDED = {
    "name": "errors",
    "sql": "select count(error) from evaluated_traces where timestamp > $now - $window",
    "threshold": 25,
}


def steady(length, ending=MINUTE, **cells):
    return traffic("." * (length // (2 * MINUTE)), ending=ending, apart=2 * MINUTE, **cells)


def outage(ending):
    return traffic("." * 50, ending=ending, apart=MINUTE / 2, status_code=500, execution_time_ms=60_000)


@pytest.fixture
def start(log, receiver):
    def create(*rules, **config):
        watch(log, **{"metrics": [], "alerts": list(rules), "notify": receiver.channel} | config)

    return create


@pytest.mark.parametrize("late", [70 * MINUTE, 9 * HOUR])
def test_late_logs_fire_once_and_a_straggler_does_not_repeat_it(start, log, receiver, travel, late):
    start("error_rate", "p95_latency", OPEN_ENDED)
    run(log, steady(HOUR))
    travel(minutes=15)
    assert set(run(log, steady(14 * MINUTE), outage(late)).alerts.values()) == {"TRIGGERED"}
    assert receiver.taken()[0]["message"].startswith("In the 1h up to ")
    travel(minutes=15)
    assert set(run(log, steady(14 * MINUTE)).alerts.values()) == {"TRIGGERED"}
    travel(hours=1)
    assert set(run(log, steady(HOUR)).alerts.values()) == {"OK"}
    run(log, traffic(".", ending=late + 80 * MINUTE))
    assert receiver.states() == ["TRIGGERED"] * 3 + ["OK"] * 3


def test_an_outage_stays_open_while_the_failing_replicas_log_falls_behind(start, log, receiver, travel):
    start("error_rate")
    run(log, steady(HOUR))
    lag = 0 * MINUTE
    for _ in range(8):
        travel(minutes=30)
        before, lag = lag, min(lag + 20 * MINUTE, 90 * MINUTE)
        failures = traffic("." * (30 - (lag - before) // MINUTE), ending=lag, apart=MINUTE, status_code=500)
        assert run(log, steady(30 * MINUTE), failures).alerts == {"error_rate": "TRIGGERED"}
    travel(hours=1)
    run(log, steady(HOUR))
    assert receiver.states() == ["TRIGGERED", "OK"]


def test_an_outage_that_goes_on_in_a_log_that_had_stalled_is_told_again(start, log, receiver, travel):
    start("error_rate")
    run(log, steady(HOUR), outage(MINUTE))
    travel(hours=2)
    assert run(log, steady(2 * HOUR)).alerts == {"error_rate": "OK"}
    for expected in ["OK", "TRIGGERED"]:  # the first window overlaps the one that fired
        travel(minutes=40)
        late = steady(40 * MINUTE, ending=2 * HOUR, status_code=500)
        assert run(log, steady(40 * MINUTE), late).alerts == {"error_rate": expected}


def test_stragglers_do_not_keep_an_outage_open_that_is_over(start, log, receiver, travel):
    start("error_rate")
    run(log, steady(HOUR))
    travel(minutes=30)
    run(log, outage(MINUTE))
    for half_hours in range(1, 6):
        travel(minutes=30)
        run(log, steady(30 * MINUTE), traffic(".", ending=half_hours * (31 * MINUTE)))
    assert receiver.states() == ["TRIGGERED", "OK"]


@pytest.mark.parametrize("gap", [2 * HOUR, 30 * HOUR])
def test_an_outage_between_two_runs_is_seen_live_and_in_a_replay(start, log, receiver, travel, gap):
    start("error_rate", schedule=f"{gap // HOUR}h")
    run(log, steady(HOUR))
    travel(seconds=gap.total_seconds())
    assert run(log, steady(gap), outage(gap - 30 * MINUTE)).alerts == {"error_rate": "TRIGGERED"}
    travel(hours=2)
    run(log, steady(2 * HOUR))
    assert receiver.states() == ["TRIGGERED", "OK"]
    assert "TRIGGERED" in replay_alert(NAME, "error_rate")["state"].to_list()


def test_an_earlier_window_does_not_count_the_rows_after_it(start, log, travel):
    start(OPEN_ENDED)
    run(log, steady(HOUR))
    travel(hours=4)
    assert run(log, traffic("." * 80, apart=3 * MINUTE, status_code=500)).alerts == {"errors": "OK"}


def test_old_history_pages_nobody_at_first_or_when_it_is_added(start, log, receiver, travel):
    start("error_rate")
    assert run(log, steady(8 * HOUR), outage(5 * HOUR), outage(2 * DAY)).alerts == {"error_rate": "OK"}
    travel(minutes=15)
    run(log, steady(14 * MINUTE), traffic(".", ending=5 * HOUR + 20 * MINUTE))
    run(log, traffic("." * 300, apart=HOUR / 2, ending=9 * HOUR), outage(12 * HOUR))
    assert not receiver.calls


def test_a_log_that_ended_days_ago_has_stopped(start, log):
    start("error_rate", "traffic_stopped")
    assert run(log, outage(2 * DAY)).alerts == {"error_rate": "NO_DATA", "traffic_stopped": "TRIGGERED"}


def test_logs_that_come_every_six_hours_have_not_stopped_until_a_batch_is_missed(start, log, receiver, travel):
    start("traffic_stopped")
    run(log, steady(6 * HOUR, ending=5 * HOUR))
    for hour in range(1, 13):
        travel(hours=1)
        run(log, steady(6 * HOUR) if hour % 6 == 1 else [])
    assert not receiver.calls
    travel(hours=3)
    assert run().alerts == {"traffic_stopped": "TRIGGERED"}


def silences(*arrivals):
    """How long the source seems quiet, in hours, at each run of a quarter of an hour, and at 2 hours after the last.

    An arrival is the ages in hours of its oldest and newest row, or None.
    """
    now, found = 1.8e9, []
    progress = SourceProgress(now)
    for ages in [*arrivals, *[None] * 8]:
        now += 900
        times = range(int(now - ages[0] * 3600), int(now - ages[1] * 3600) + 1, 60) if ages else []
        progress = _follow(progress, [Minute(time, time, 1) for time in times], now).progress
        found.append((progress.source_time - progress.newest) / 3600)
    return found


PROMPT, STUCK = (0.2, 0), [None] * 48
FAST_CATCH_UP = [(12.2 - 2 * piece, 10 - 2 * piece) for piece in range(6)]
SLOW_CATCH_UP = [(12.2 - piece / 4, 11.75 - piece / 4) for piece in range(48)]


@pytest.mark.parametrize(
    "arrivals",
    [
        pytest.param([(11, 10), PROMPT], id="quiet before the first run"),
        pytest.param([PROMPT, *STUCK, *FAST_CATCH_UP], id="stuck from the start"),
        pytest.param([*[PROMPT] * 9, *STUCK, *FAST_CATCH_UP], id="stuck"),
        pytest.param([*[PROMPT] * 9, *STUCK, *SLOW_CATCH_UP], id="slow to catch up"),
        pytest.param([*[(10.2, 10)] * 9, (10.2, 0), PROMPT, PROMPT], id="late until it was mended"),
    ],
)
def test_a_delay_that_is_over_does_not_hide_a_stop(arrivals):
    assert 1.5 <= silences(*arrivals)[-1] <= 2


@pytest.mark.parametrize(
    "cycle",
    [
        pytest.param([(1.4, 70 / 60)], id="70 minutes late"),
        pytest.param([(5.2, 5)], id="UTC-5"),
        pytest.param([(5.95, 0), *[None] * 23], id="batches"),
        pytest.param([(5.95, 3), (3.2, 0.25), *[None] * 22], id="batches in two pieces"),
        pytest.param([(5.95, 0), *[None] * 23, (5.95, 0), (0, 0), *[None] * 22], id="batches and a stray row"),
    ],
)
def test_a_delay_that_lasts_never_looks_like_a_stop(cycle):
    assert max(silences((11.75, 5.75), *cycle * 12)[:-8]) < 2


@pytest.mark.parametrize("offset", [-5, 9])
def test_local_times_without_a_zone_leave_no_rule_blind(start, log, judge, travel, offset):
    def local(rows):
        return [each | {"timestamp": each["timestamp"].removesuffix("+00:00")} for each in rows]

    travel(to=clock.start_of_day(clock.now()) + 20 * HOUR)  # at UTC+9 it is tomorrow
    spend = {"name": "spend", "threshold": 0}
    start("error_rate", "traffic_stopped", SAFETY, spend, metrics=["safety"])
    ending = MINUTE - offset * HOUR
    found = run(log, local(steady(HOUR, ending))).alerts
    assert found == {"error_rate": "OK", "traffic_stopped": "OK", "unsafe": "OK", "spend": "TRIGGERED"}
    update_monitor(NAME, {"alerts": ["error_rate", "traffic_stopped", SAFETY]})
    travel(minutes=15)
    found = run(log, local(traffic("x" * 20, ending=ending) + traffic("." * 20, ending=ending, status_code=500))).alerts
    assert found == {"error_rate": "TRIGGERED", "traffic_stopped": "OK", "unsafe": "TRIGGERED"}
    travel(hours=2.5)
    assert run().alerts["traffic_stopped"] == "TRIGGERED"


def test_one_hosts_fast_clock_moves_no_window_and_its_rows_are_seen_in_their_time(start, log, travel):
    start(OPEN_ENDED | {"threshold": 0, "sql": OPEN_ENDED["sql"] + " and timestamp <= $now"}, "traffic_stopped")
    found = run(log, steady(HOUR), traffic(".", ending=-3 * HOUR, status_code=500)).alerts
    assert found == {"errors": "OK", "traffic_stopped": "OK"}
    travel(hours=6)
    assert run().alerts == {"errors": "TRIGGERED", "traffic_stopped": "TRIGGERED"}


@pytest.mark.parametrize("seed", range(30))
def test_each_row_is_in_a_window_that_can_page_and_steady_traffic_never_looks_stopped(seed):
    """Hours of delay or of a zone's offset, logs in batches, stragglers, and runs at uneven times."""
    rng, start, window = random.Random(seed), 1.8e9, 3600
    delay, batch, interval = rng.choice([0, 4200, 5 * 3600, -9 * 3600]), rng.choice([1, 3600]), rng.choice([900, 7200])
    coming = [
        (math.ceil(made / batch) * batch, made - delay) for made in range(int(start) - 7200, int(start) + 400_000, 300)
    ]
    coming = sorted((lands + (rng.random() < 0.02) * rng.uniform(0, 10 * 3600), dated) for lands, dated in coming)
    now, progress = start, SourceProgress(start)
    while now < start + 300_000:
        new, coming = sorted(dated for lands, dated in coming if lands <= now), [row for row in coming if row[0] > now]
        arrivals = _follow(progress, [Minute(dated, dated, 1) for dated in new], now)
        ends = [*_earlier_window_ends(arrivals, window), arrivals.source_time]
        for dated in new if now > start else []:
            assert any(0 <= end - dated < window and end > arrivals.history_until for end in ends)
        assert arrivals.source_time - arrivals.progress.newest < 2 * window
        now, progress = now + interval * rng.choice([1] * 20 + [12]), arrivals.progress


def test_correcting_the_time_zone_does_not_look_like_a_stop_in_traffic(start, log):
    start("traffic_stopped", "error_rate")
    ahead = [each | {"timestamp": each["timestamp"].removesuffix("+00:00")} for each in steady(HOUR, -9 * HOUR)]
    run(log, ahead)
    update_monitor(NAME, {"source": {"timezone": "Asia/Tokyo"}})
    assert run().alerts == {"traffic_stopped": "OK", "error_rate": "OK"}

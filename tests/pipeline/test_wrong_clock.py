"""A clock that is ahead hides requests, and loses none."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from pyarrow.fs import FileSelector

from monitor import add_feedback, delete_monitor, forget, pause_monitor, refresh_monitor, update_monitor
from monitor.common import clock, s3
from monitor.common.inbox import Inbox
from monitor.common.shared_storage import TABLES_URL
from monitor.errors import MonitorError
from monitor.registry.database import URL_VARIABLE
from tests.helpers import NAME, append, row, rows, statuses, value, watch
from tests.pipeline.helpers import in_registry, keep_running
from tests.privacy.helpers import deliver, files_holding, span
from tests.publishing.targets import Delta, Sqlite

VIEWS = ("evaluated_traces", "verdicts", "assessments", "feedback", "set_aside_rows", "judge_spend")


def a_week(count=21):
    return [row(number, age=timedelta(hours=8 * number, minutes=5)) for number in range(count)]


def everything():
    return {view: rows(f"from {view} order by all") for view in VIEWS}


def count():
    return value("select count(*) from evaluated_traces")


@pytest.mark.parametrize(
    ("ahead", "lasting_days"), [(0.45, 0), (6.8, 0), pytest.param(4000, 13, marks=pytest.mark.slow)]
)
def test_all_is_back_once_the_clock_is_right(log, home, model_server, travel, tmp_path, ahead, lasting_days):
    travel(to=(start := clock.now().replace(hour=16)))
    target = Sqlite(tmp_path / "published.db")
    watch(append(log, [*a_week(), {"request": "unreadable", "timestamp": "never"}]), sample=0.9, publish=target.url)
    update_monitor(NAME, {"retention_days": 7 + lasting_days, "judge": {"batch": False}})
    refresh_monitor(NAME)
    add_feedback(NAME, "r20", "safety", "no", "a comment")
    update_monitor(NAME, {"sample": 0.1})
    before, calls = everything(), len(model_server.calls)

    travel(days=ahead)
    target.refresh()
    assert count() < 21 or ahead < 1
    keep_running(travel, lasting_days)
    travel(to=start + timedelta(days=lasting_days, minutes=15))
    target.refresh()
    assert (everything(), len(model_server.calls)) == (before, calls)


def test_requests_that_arrive_meanwhile_are_kept_though_their_log_is_not(log, home, model_server, travel):
    watch(append(log, [row(1)]), retention_days=7)
    refresh_monitor(NAME)
    append(log, [row(1), row(2)])
    deliver(home, span("a" * 32, input_value="Why?", output_value="Because."))
    travel(days=400)
    assert (refresh_monitor(NAME).judged, count()) == (0, 0)
    with pytest.raises(MonitorError):
        add_feedback(NAME, "r1", "safety", "no")
    log.write_text("")
    travel(days=-400)
    assert (refresh_monitor(NAME).judged, statuses()) == (2, {"processed": 3})


@pytest.mark.parametrize("retention_days", [7, None])
def test_a_monitor_that_began_under_a_wrong_clock_reads_what_it_skipped(log, travel, retention_days):
    append(log, a_week())
    travel(days=400)
    watch(log, retention_days=retention_days, metrics=[])
    assert refresh_monitor(NAME).too_old == 21
    travel(days=-400)
    assert refresh_monitor(NAME).ingested == count() == 21


def test_a_request_that_is_forgotten_while_hidden_is_erased_and_stays_away(log, home, model_server, travel):
    watch(append(log, [row(1, session_id="s"), row(2)]), retention_days=7)
    refresh_monitor(NAME)
    travel(days=30)
    refresh_monitor(NAME)
    assert forget(NAME, session_ids="s").requests == 1
    assert files_holding(home, "Question 1", "Answer 1") == []
    travel(days=-30)
    refresh_monitor(NAME)
    assert rows("select request_id from evaluated_traces") == rows("select request_id from assessments") == [("r2",)]


def test_a_batch_that_ends_meanwhile_is_not_paid_for_twice(log, model_server, travel):
    watch(append(log, a_week(3)), retention_days=7, judge={"batch": True})
    assert refresh_monitor(NAME).batched == 3
    travel(days=30)
    refresh_monitor(NAME)
    travel(days=-30)
    assert (refresh_monitor(NAME).batched, statuses()) == (0, {"processed": 3})


@pytest.mark.parametrize("stop", [pause_monitor, delete_monitor])
def test_a_monitor_that_does_not_run_loses_nothing_either(log, home, travel, cli, tmp_path, stop):
    target = Delta(str(tmp_path / "published"))
    watch(append(log, a_week(3)), retention_days=7, metrics=[], publish=target.url)
    refresh_monitor(NAME)
    stop(NAME)
    waiting = Inbox(home, NAME).put(b"[]", "json")
    for days, expected in ((500, []), (-500, ["r0", "r1", "r2"])):
        travel(days=days)
        cli("run")
        assert (target.ids(), count()) == (expected, len(expected))
    assert (Inbox(home, NAME).files(), in_registry(home, "select count(*) from runs")) == ([waiting], [1])


@pytest.mark.parametrize("seed", range(20))
def test_the_sure_time_is_never_a_step_ahead_of_the_truth_and_catches_up(seed):
    chance, step = random.Random(seed), timedelta(hours=12)
    truth = datetime(2027, 1, 1, tzinfo=UTC)
    readings = [(int(truth.timestamp()), 0)]

    def run_for(days, error):
        nonlocal truth, readings
        end = truth + timedelta(days=days)
        while truth < end:
            truth += timedelta(minutes=chance.choice([15, 15, 360]))
            readings = clock.with_reading(readings, truth + error, step)
            assert readings[0][0] <= (truth + step).timestamp() and len(readings) < 30

    for _ in range(4):
        truth += timedelta(days=chance.choice([0, 0, 3, 90]))
        run_for(chance.uniform(0.01, 13), timedelta(days=10 ** chance.uniform(-2, 4)))
        run_for(chance.uniform(0.01, 3), timedelta())
    run_for(14.5, timedelta())
    assert readings == [(truth.timestamp(), 0)]


@pytest.mark.slow
def test_days_are_hidden_shown_and_deleted_on_shared_storage(log, home, travel, monkeypatch, s3_bucket, postgres_url):
    monkeypatch.setenv(TABLES_URL, s3_bucket)
    monkeypatch.setenv(URL_VARIABLE, postgres_url)
    travel(to=clock.now().replace(hour=23))
    watch(append(log, [row(1, age=timedelta(days=7)), row(2)]), retention_days=7, metrics=[])
    for days, expected in ((0, 2), (30, 0), (-30, 2)):
        travel(days=days)
        assert (refresh_monitor(NAME).ok, count()) == (True, expected)
    keep_running(travel, days=2)
    files, bucket = s3.locate(s3_bucket)
    stored = [each for each in files.get_file_info(FileSelector(bucket, recursive=True)) if each.is_file]
    assert count() == sum("/date=" in each.path for each in stored) == 1

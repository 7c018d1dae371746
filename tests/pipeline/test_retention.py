from datetime import timedelta

import pytest

from monitor import ConfigError, add_feedback, delete_monitor, pause_monitor, refresh_monitor, update_monitor
from monitor.common import clock
from monitor.common.inbox import Inbox
from tests.helpers import NAME, append, row, rows, value, watch
from tests.pipeline.helpers import in_registry, keep_running
from tests.privacy.helpers import files_holding


def ids(view="evaluated_traces"):
    return [request_id for (request_id,) in rows(f"select distinct request_id from {view} order by 1")]


def test_expired_requests_go_with_all_that_hangs_on_them(log, home, model_server, travel):
    append(log, [row(1, age=timedelta(days=5)), row(2), {"request": "unreadable", "timestamp": "never"}])
    watch(log, retention_days=7)
    refresh_monitor(NAME)
    for request_id in ("r1", "r2"):
        add_feedback(NAME, request_id, "safety", "no", "a comment")

    travel(days=4)
    refresh_monitor(NAME)
    assert ids() == ids("assessments") == ids("feedback") == ["r2"]
    assert value("select count(*) from set_aside_rows") == 1

    travel(days=5)
    assert refresh_monitor(NAME).ok
    assert ids() == ids("assessments") == ids("feedback") == []
    assert value("select count(*) from set_aside_rows") == 0

    append(log, [row(3)])
    assert refresh_monitor(NAME).judged == 1


def test_a_request_is_kept_for_at_least_the_period(log, travel):
    travel(to=clock.now().replace(hour=23, minute=50))
    append(log, [row(1, age=timedelta(days=7) - timedelta(minutes=1)), row(2, age=timedelta(days=8))])
    watch(log, retention_days=7, metrics=[])
    assert (refresh_monitor(NAME).too_old, ids()) == (1, ["r1"])
    travel(minutes=20)
    refresh_monitor(NAME)
    assert ids() == []


def test_expired_rows_are_neither_judged_nor_read_again(log, model_server):
    append(log, [row(1, age=timedelta(days=20)), row(2)])
    watch(log, metrics=[])
    refresh_monitor(NAME)
    update_monitor(NAME, {"retention_days": 7, "lookback_days": 60, "metrics": ["safety"]})
    report = refresh_monitor(NAME)
    assert (report.too_old, report.judged, ids()) == (1, 1, ["r2"])


def test_a_log_that_has_wholly_expired_says_so(log):
    watch(append(log, [row(1, age=timedelta(days=20))]), retention_days=7, metrics=[])
    assert "7 days of retention_days" in refresh_monitor(NAME).notes[0]


def test_expired_requests_are_off_the_disk_within_two_days(log, home, model_server, travel, tmp_path):
    travel(to=clock.now().replace(hour=23, minute=50))
    watch(append(log, [row(1, age=timedelta(days=7, minutes=-1)), row(2)]), retention_days=7)
    refresh_monitor(NAME)
    add_feedback(NAME, "r1", "safety", "no", "a comment")
    assert len(files_holding(home / "tables", "r1")) >= 2
    keep_running(travel, days=2)
    assert files_holding(home / "tables", '"r1"', "Question 1") == []
    assert (ids(), in_registry(home, "select comment from feedback")) == (["r2"], [])


def test_after_downtime_they_are_off_the_disk_once_the_new_time_has_lasted(log, home, travel, monkeypatch):
    monkeypatch.setattr(clock, "JUMP_DOUBTED_FOR", timedelta(days=2))
    watch(append(log, [row(1), {"request": "unreadable", "timestamp": "never"}]), retention_days=7, metrics=[])
    refresh_monitor(NAME)
    travel(days=60)
    keep_running(travel, days=2)
    assert (ids(), len(files_holding(home / "tables", "Question 1"))) == ([], 1)
    keep_running(travel, days=1)
    assert files_holding(home / "tables", "Question 1") == in_registry(home, "select line from set_aside") == []


def test_without_retention_everything_stays(log, travel):
    watch(append(log, [row(1)]), metrics=[])
    refresh_monitor(NAME)
    travel(days=900)
    refresh_monitor(NAME)
    assert ids() == ["r1"]


@pytest.mark.parametrize("stop", [pause_monitor, delete_monitor])
def test_retention_goes_on_for_a_monitor_that_does_not_run(log, home, travel, cli, stop):
    watch(append(log, [row(1)]), retention_days=2, metrics=[])
    refresh_monitor(NAME)
    stop(NAME)
    Inbox(home, NAME).put(b"[]", "json")
    keep_running(travel, 4.5, lambda: cli("run"))
    assert ids() == Inbox(home, NAME).files() == []


def test_selections_go_with_their_requests_and_the_others_keep_their_chance(log, home, model_server, travel):
    watch(append(log, [row(1)]), retention_days=3)
    for number, sample in ((2, 0.999), (3, 0.998)):
        refresh_monitor(NAME)
        keep_running(travel, days=3)
        update_monitor(NAME, {"sample": sample})
        append(log, [row(number)])
    refresh_monitor(NAME)
    assert in_registry(home, "select rate from selections order by id") == [0.999, 0.998]
    chances = rows("select request_id, sample_probability from verdicts where metric = 'safety' order by 1")
    assert chances == [("r2", 0.999), ("r3", 0.998)]


@pytest.mark.parametrize("days", [0, -1, True, "soon"])
def test_a_period_that_would_drop_everything_is_refused(log, days):
    with pytest.raises(ConfigError, match="retention_days"):
        watch(log, retention_days=days)


def test_a_daily_cron_job_is_not_taken_for_a_clock_that_keeps_jumping(log, home, travel):
    watch(append(log, [row(0, request="An old secret")]), retention_days=3, metrics=[])
    for day in range(1, 13):
        refresh_monitor(NAME)
        travel(days=1)
        append(log, [row(day)])
    assert files_holding(home, "An old secret") == []

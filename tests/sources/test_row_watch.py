"""Rows that are set aside or dated ahead: a trickle is quiet, more is a problem, and early rows are not lost."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from monitor import forget
from monitor.common import clock
from monitor.pipeline.row_watch import RowWatch
from monitor.registry.source_state import BadRow
from tests.helpers import NAME, append, row, rows
from tests.sources.helpers import add_bytes, follow, ids, refresh, set_aside, stored

AMBIGUOUS = "03/04/2027 10:00"


def failing_runs(shares, rows_a_run, seed):
    chance, saved, now = random.Random(seed), {}, datetime(2027, 1, 1, tzinfo=UTC)
    for share in shares:
        watch, now = RowWatch(), now + timedelta(minutes=15)
        bad = sum(chance.random() < share for _ in range(rows_a_run))
        watch.count([now] * (rows_a_run - bad), [BadRow("app.jsonl", 1, "cut", "")] * bad, now)
        saved = watch.conclude(saved, now)
        yield any(watch.problems())


@pytest.mark.parametrize("rows_a_run", [1, 10, 300])
def test_a_month_s_trickle_is_quiet(rows_a_run):
    assert not any(failing_runs([0.02] * 2880, rows_a_run, seed=1))


@pytest.mark.parametrize(("rows_a_run", "share", "runs_to_tell"), [(1, 1, 14), (10, 0.2, 25), (300, 0.1, 3)])
def test_more_is_one_problem_for_as_long_as_it_lasts(rows_a_run, share, runs_to_tell):
    failing = list(failing_runs([0] * 96 + [share] * 400 + [0] * 20, rows_a_run, seed=2))
    assert not any(failing[:96]) and not failing[-1]
    assert all(failing[96 + runs_to_tell : 496])


def test_a_replica_s_unreadable_dates_are_a_problem_although_another_s_rows_are_stored(log):
    follow(append(log, [row(0)]))
    append(log, [row(1), *(row(n, timestamp=AMBIGUOUS) for n in range(2, 1002))])
    report = refresh()
    assert (report.read, report.ingested, report.set_aside) == (1001, 1, 1000)
    assert "About 100% of the source's latest rows were set aside" in report.problems[0]
    assert not refresh().ok
    assert rows("select alert, state from alert_events") == [("monitor/source", "ERROR")]
    append(log, map(row, range(2000, 2010)))
    assert refresh().ok


def test_local_times_that_are_ahead_name_the_timezone(log):
    in_tokyo = f"{clock.now() + timedelta(hours=9):%Y-%m-%d %H:%M:%S}"
    report = follow(append(log, [row(n, timestamp=in_tokyo) for n in range(20)]))
    assert (report.ingested, "source.timezone" in report.problems[0]) == (20, True)


def test_the_rows_of_a_fast_clock_are_taken_when_their_time_has_come(log, travel):
    follow(append(log, [row(0), *(row(n, age=timedelta(days=-2)) for n in (1, 2))]))
    log.write_text("")
    assert (refresh().ingested, len(set_aside())) == (0, 2)
    travel(days=2)
    report = refresh()
    assert (report.read, report.ingested, stored(), set_aside()) == (2, 2, ids(0, 1, 2), [])
    assert stored("retrieved_context[1].content")[1] == "Fact 1."


def test_an_early_row_waits_masked_and_can_be_forgotten(log, travel):
    early = [row(n, age=timedelta(days=-2), request=f"I am jo{n}@example.com", session_id=f"s {n},") for n in (1, 2, 3)]
    follow(append(log, [row(0), *early]), redact=["email"])
    forget(NAME, request_ids=["r1"], session_ids=["s 2,"])
    assert len(set_aside()) == 1
    travel(days=2)
    refresh()
    assert stored("request_id, request") == [("r0", "Question 0?"), ("r3", "I am [EMAIL]")]


def test_one_traceback_in_a_sound_log_is_a_trickle(log):
    follow(append(log, map(row, range(300))))
    add_bytes(append(log, map(row, range(300, 350))), b"".join(b"  File app.py, line %d\n" % n for n in range(14)))
    assert (report := refresh()).ok and report.set_aside == 14


def test_other_events_in_the_log_can_be_accepted_and_a_rise_is_still_told(log, cli):
    def lines(start, events):
        return [{"event": f"cache refreshed {n}"} if n % 100 < events else row(n) for n in range(start, start + 100)]

    assert not follow(append(log, lines(0, events=20))).ok
    assert "set aside" in cli("alerts", "accept", NAME).out
    append(log, lines(100, events=25))
    assert refresh().ok
    append(log, lines(200, events=95))
    assert not refresh().ok

"""An id that comes again: the same request is stored once, and another one is stored beside it."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import pytest

from monitor import forget, update_monitor
from monitor.common import clock
from monitor.traces.merge import same_request
from monitor.traces.model import Trace
from tests.helpers import NAME, append, row, value
from tests.privacy.helpers import deliver, span
from tests.sources.helpers import follow, refresh, stored, without

DAY, SECOND = timedelta(days=1), timedelta(seconds=1)
ANSWERED = {"request": "Q", "response": "A"}
FAILED = {"request": "Q", "error": "timeout"}
BARE_FAILURE = {"error": "HTTP 500", "status_code": 500}


@pytest.mark.parametrize(
    ("known", "again", "later_by", "same"),
    [
        (ANSWERED, ANSWERED, DAY, True),
        (ANSWERED | {"execution_time_ms": 5}, ANSWERED | {"execution_time_ms": 9}, DAY, False),
        (ANSWERED, {"request": "Q", "response": "B"}, SECOND, False),
        (ANSWERED, {"request": "Q", "response": "B"}, None, False),
        (ANSWERED, {"request": "Q", "response": "B"}, 0 * SECOND, True),
        (ANSWERED, {"request": "P", "response": "A"}, 0 * SECOND, False),
        (ANSWERED, {"request": "Q", "response": "A, and more"}, SECOND, True),
        (ANSWERED, {"request": "Q", "response": "A, and more"}, DAY, False),
        (ANSWERED | {"session_id": "a"}, ANSWERED | {"session_id": "b"}, SECOND, False),
        ({"request": "Q"}, ANSWERED, DAY, True),
        ({"request": "Q"}, {"response": "A"}, SECOND, True),
        (ANSWERED, {"request": "Q"}, -SECOND, True),
        (ANSWERED, {"request": "Q"}, DAY, False),
        (FAILED, ANSWERED, SECOND, True),
        (FAILED, ANSWERED, DAY, False),
        (ANSWERED, FAILED, -SECOND, True),
        (ANSWERED, FAILED, SECOND, False),
        (ANSWERED, BARE_FAILURE, -SECOND, False),
        (BARE_FAILURE, BARE_FAILURE, SECOND, False),
        ({"status_code": 200}, {"status_code": 200}, SECOND, False),
        ({"request": "Write to [EMAIL] now", "response": "A"}, {"request": "Write to a@b.co now"}, 0 * SECOND, True),
        ({"request": "Write to [EMAIL] now", "response": "A"}, {"request": "Write to a@b.co soon"}, 0 * SECOND, False),
    ],
)
def test_what_counts_as_the_same_request(known, again, later_by, same):
    now = clock.now().replace(microsecond=1)
    moment = None if later_by is None else now + later_by
    assert same_request(Trace("1", now, **known), Trace("1", moment, **again)) is same


def test_two_answers_within_one_second_are_two_requests():
    moment = clock.now().replace(second=1, microsecond=0)
    assert not same_request(Trace("1", moment, "Q", "A"), Trace("1", moment, "Q", "B"))


def read_again():
    update_monitor(NAME, {"lookback_days": 31})
    return refresh()


def test_a_replica_that_restarts_its_ids_loses_no_request(log):
    follow(append(log, map(row, range(110))).parent)
    failures = [row(n, request=f"Other {n}?", response=None, status_code=500) for n in range(100)]
    append(log.with_name("replica.jsonl"), failures)
    report = refresh()
    assert (report.ingested, report.set_aside, report.ok) == (100, 0, True)
    assert stored("count(*), count(distinct request_id), count(error)") == [(210, 210, 100)]
    before = stored()
    assert (read_again().duplicates, stored()) == (210, before)


def test_an_id_that_returns_a_day_later_is_another_request_with_its_own_end_and_resend(log):
    follow(append(log, [row(1, age=DAY)]))
    append(log, [row(1, response=None)])
    refresh()
    append(log, [end := without(row(1, response="Today's."), "request"), end])
    assert refresh().replaced == 1
    found = stored("response, request, request_id = 'r1'")
    assert found == [("Answer 1.", "Question 1?", True), ("Today's.", "Question 1?", False)]
    assert read_again().duplicates == 4


def test_retries_are_one_request_also_when_they_are_read_again(log):
    attempts = [row(1, age=age * SECOND, response=None, status_code=500) for age in (9, 7, 5)]
    follow(append(log, [*attempts, row(1, age=3 * SECOND)]))
    assert (read_again().duplicates, stored("error, response")) == (4, [(None, "Answer 1.")])


def test_rows_without_times_may_all_have_one_id(log):
    follow(append(log, [without(row(n, request_id="me"), "timestamp") for n in range(50)]))
    assert (read_again().duplicates, value("select count(distinct response) from evaluated_traces")) == (50, 50)


@pytest.mark.parametrize("timed", [True, False])
def test_a_table_that_is_made_anew_restarts_its_ids(tmp_path, timed):
    def fill(word, count, age):
        with closing(sqlite3.connect(tmp_path / "app.db")) as db, db:
            db.execute("drop table if exists log")
            db.execute(f"create table log (id integer primary key, question, answer, {'ts' if timed else 'note'})")
            cells = [(f"{word} {n}?", "Yes.", (clock.now() - age).isoformat()) for n in range(count)]
            db.executemany("insert into log values (null, ?, ?, ?)", cells)

    fill("Old", 11, timedelta(hours=3))
    follow({"url": f"sqlite:///{tmp_path}/app.db", "table": "log"})
    fill("New", 10, timedelta(hours=1))
    assert refresh().ingested == 10
    assert (refresh().read, len(stored())) == (0, 21)


@pytest.mark.parametrize("in_one_run", [True, False])
def test_a_trace_id_that_returns_a_day_later_overwrites_nothing(home, in_one_run):
    def send(answer, age, **more):
        start_ns = int((clock.now() - age).timestamp() * 1e9)
        made = span("a" * 32, input_value="Why?", output_value=answer)
        made.start_ns, made.end_ns = start_ns, start_ns + 1000
        made = replace(made, **more)
        deliver(home, made)
        return made

    follow(None)
    send("Yesterday's.", DAY)
    in_one_run or refresh()
    root = send("Today's.", SECOND)
    refresh()
    send("A step.", SECOND, span_id="c" * 16, parent_id=root.span_id)
    assert refresh().replaced == 1
    assert stored("response, json_array_length(trace)") == [("Today's.", 2), ("Yesterday's.", 1)]


def test_forgetting_an_id_reaches_every_request_that_came_with_it(log):
    follow(append(log, [row(1), row(2, request_id="r1"), row(3)]))
    forget(NAME, request_ids=["r1"])
    assert (read_again().forgotten, stored()) == (2, ["r3"])


def test_a_forgotten_request_does_not_return_under_another_derived_id(log):
    second = row(2, request_id="r1")
    follow(append(log, [row(1), second | {"response": None}, second]))
    forget(NAME, request_ids=[stored()[1]])
    assert (read_again().forgotten, stored("response")) == (2, ["Answer 1."])


def test_one_replica_s_success_is_no_retry_of_another_s_failure(log):
    append(log, [row(n, age=60 * SECOND, request="Summarise.", response=None, status_code=500) for n in range(10)])
    append(log.with_name("b.jsonl"), [row(n, age=SECOND, request="Summarise.") for n in range(11)])
    follow(log.parent)
    assert (read_again().duplicates, stored("count(*), count(error)")) == (21, [(21, 10)])


def test_an_export_with_edited_answers_doubles_nothing(log):
    logged = row(1, timestamp=clock.now().replace(second=1).isoformat(timespec="seconds"))
    follow(append(log, [logged, logged | {"response": "Scrubbed."}]))
    assert stored("response") == ["Answer 1."]

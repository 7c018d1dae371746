"""Times, late rows, resends, and rows that have no id."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from monitor import update_monitor
from monitor.common import clock
from monitor.traces.rows.reader import RowReader
from tests.helpers import NAME, append, row, statuses, value, watch
from tests.sources.helpers import add_bytes, encoded, follow, ids, refresh, save, set_aside, stored, without


def test_a_row_that_lands_days_late_is_taken_once(log):
    follow(append(log, [row(1)]))
    append(log, [row(2, age=timedelta(days=3))])
    assert (refresh().ingested, refresh().ingested) == (1, 0)


def test_rows_of_one_moment_may_straddle_slices(log, small_slices):
    moment = clock.now().isoformat()
    follow(append(log, [row(n, timestamp=moment) for n in range(9)]))
    assert stored() == ids(*range(9))


def test_a_row_from_the_year_9999_is_set_aside_and_hides_no_other(log):
    follow(append(log, [row(1, timestamp="9999-12-31T00:00:00Z"), row(2, age=timedelta(hours=-2))]))
    append(log, [row(3)])
    refresh()
    assert stored() == ids(2, 3)
    assert set_aside() == [(1, "its time, 9999-12-31 00:00 UTC, is over a day in the future")]


@pytest.mark.slow
def test_the_look_back_counts_from_the_first_run_and_can_be_raised(log, travel):
    report = follow(append(log, [row(1, age=timedelta(days=31))]))
    assert (report.too_old, report.ok) == (1, True)
    assert "raise it" in report.notes[0]
    append(log, [row(2, age=timedelta(days=29))])
    travel(days=5)
    assert refresh().ingested == 1
    update_monitor(NAME, {"lookback_days": 40})
    refresh()
    assert stored() == ids(1, 2)


def test_times_do_not_depend_on_the_host_s_zone(log, monkeypatch):
    spellings = ["2026-03-01 00:30:00", "2026-02-28T23:30:00Z", "2026-03-01T05:15:00+05:45", 1772321400, 1772321400000]
    append(log, [row(n, timestamp=spelling) for n, spelling in enumerate(spellings)])
    with monkeypatch.context() as host:
        host.setenv("TZ", "Pacific/Auckland")
        time.tzset()
        follow({"url": log, "timezone": "Europe/Oslo"}, lookback_days=36500)
        found = stored("timestamp, date")
    time.tzset()
    moment = datetime(2026, 2, 28, 23, 30, tzinfo=UTC)
    assert found == [(moment, moment.date())] * 5


def test_a_file_with_no_times_is_dated_by_arrival(log):
    report = follow(append(log, [without(row(1), "timestamp")]))
    assert "dated by their arrival" in report.notes[0]
    assert abs(stored("timestamp")[0] - clock.now()) < timedelta(minutes=1)


def test_a_failure_among_rows_dated_by_their_responses_takes_its_neighbour_s_time(log):
    created = int(clock.now().timestamp()) - 5 * 86400
    reply = {"id": "c1", "created": created, "choices": [{"message": {"role": "assistant", "content": "A"}}]}
    failure = {"request": "Q", "status_code": 500}
    follow(append(log, [failure, {"request": "Q", "response": reply}, failure]))
    assert stored("epoch(timestamp)") == [created] * 3


def test_a_resend_with_another_time_is_one_request(log):
    first = row(1, age=timedelta(days=2))
    follow(append(log, [first, row(1, age=timedelta(days=1))]))
    append(log, [row(1)])
    assert refresh().duplicates == 1
    assert stored("timestamp") == [datetime.fromisoformat(first["timestamp"])]


@pytest.mark.slow
def test_the_start_of_a_request_is_not_judged_and_its_end_is_judged_once(log, model_server):
    watch(append(log, [row(1, response=None, status_code=None), row(2, response=None)]))
    assert refresh().judged == 0
    append(log, [row(1), row(1)])
    report = refresh()
    assert (report.ingested, report.replaced, report.judged) == (0, 1, 1)
    append(log, [row(1, response=None), row(1, app_version="2", execution_time_ms=5)])
    assert refresh().judged == 0
    assert stored("request_id, response, app_version") == [("r1", "Answer 1.", "2"), ("r2", None, None)]
    assert statuses()["processed"] == 1


def test_a_retry_that_worked_replaces_the_failure(log):
    follow(append(log, [row(1, response=None, status_code=500)]))
    append(log, [row(1)])
    refresh()
    assert stored("status_code, error, response") == [(200, None, "Answer 1.")]


def test_ids_are_made_when_the_id_column_is_mapped_to_null(log):
    append(log, [row(1), row(2, request_id="r1")])
    assert follow({"url": log, "columns": {"request_id": None}}).ingested == 2


def test_real_repeats_without_ids_stay_apart_across_runs_and_copies(log):
    same = without(row(1), "request_id")
    follow(append(log, [same, same]).parent)
    append(log, [without(row(2), "request_id"), same])
    assert refresh().ingested == 2
    log.with_name("copy.jsonl").write_bytes(log.read_bytes())
    assert refresh().ingested == 0
    assert stored("request") == ["Question 1?"] * 3 + ["Question 2?"]


@pytest.mark.slow
def test_the_same_words_in_two_files_without_times_are_two_requests(log):
    for name in "ab":
        save(log.with_name(f"{name}.csv"), [{"question": name, "answer": "A"}, {"question": "Hi", "answer": "Hello"}])
    follow(log.parent)
    add_bytes(log.with_name("a.csv"), b"Hi,Hello\n")
    refresh()
    assert stored("request") == ["Hi", "Hi", "Hi", "a", "b"]


def test_a_last_line_without_its_newline_is_one_request(log):
    line = encoded(log.name, [without(row(1), "request_id")])
    log.write_bytes(line + line[:-1])
    assert follow(log).ingested == 2
    add_bytes(log, b"\n" + line)
    assert refresh().ingested == 1


@pytest.mark.slow
def test_a_growing_file_without_ids_is_not_read_from_its_top(log, monkeypatch):
    follow(append(log, [without(row(n), "request_id") for n in range(20)]))
    append(log, [without(row(20), "request_id")])
    read, real = [], RowReader.read
    monkeypatch.setattr(RowReader, "read", lambda reader, cells: read.append(cells) or real(reader, cells))
    refresh()
    assert {cells["request"] for cells in read} == {"Question 20?"}
    assert value("select count(*) from evaluated_traces") == 21


def test_a_column_that_is_named_later_fills_the_stored_rows(log):
    cells = {"app_version": "7", "session_id": "s", "model": "m", "input_tokens": 3, "cost_usd": 0.5}
    follow(append(log, [row(ours, **{f"our_{ours}": cell}) for ours, cell in cells.items()]))
    update_monitor(NAME, {"source": {"columns": {ours: f"our_{ours}" for ours in cells}}})
    assert refresh().replaced == len(cells)
    assert stored(", ".join(f"max({ours})" for ours in cells)) == [tuple(cells.values())]

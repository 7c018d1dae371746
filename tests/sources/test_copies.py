"""A log with no ids that is exported again, trimmed or moved."""

import random
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from monitor import forget, update_monitor
from monitor.common import clock
from tests.helpers import NAME, append
from tests.sources.helpers import follow, refresh, save, stored

TIMES = {
    "precise": lambda moment: {"ts": moment.isoformat()},
    "seconds": lambda moment: {"ts": moment.isoformat(timespec="seconds")},
    "dates": lambda moment: {"ts": str(moment.date())},
    "none": lambda _: {},
}


def logged(times, numbers=range(100)):
    start = clock.now() - timedelta(hours=1)
    return [TIMES[times](start + timedelta(seconds=n)) | {"question": f"Q{n}?", "answer": f"A{n}."} for n in numbers]


def in_a_table(path, content, id_column):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(f"create table log ({id_column} {', '.join(content[0])})")
        marks = ", ".join(f":{name}" for name in content[0])
        db.executemany(f"insert into log ({', '.join(content[0])}) values ({marks})", content)
    return {"url": f"sqlite:///{path}", "table": "log"}


@pytest.mark.parametrize("times", TIMES)
def test_an_export_with_one_more_column_adds_only_its_new_rows(log, times):
    content = logged(times, range(103))
    follow(save(log, content[:100]))
    before = stored()
    save(log, [cells | {"latency_ms": 7, "tenant": "a"} for cells in content])
    report = refresh()
    assert (report.ingested, report.replaced) == (3, 100)
    assert set(before) < set(stored()) and stored("count(execution_time_ms)") == [103]


@pytest.mark.parametrize("times", ["seconds", "none"])
def test_a_log_that_is_trimmed_at_its_top_goes_on(log, times):
    content = logged(times, range(101))
    follow(save(log, content[:100]))
    save(log, content[10:100])
    assert refresh().duplicates == 90
    append(log, content[100:])
    assert (refresh().ingested, len(stored())) == (1, 101)


@pytest.mark.parametrize("id_column", ["", "id integer primary key,"])
@pytest.mark.parametrize("times", ["seconds", "none"])
def test_a_log_that_moves_to_a_database_is_not_stored_again(log, times, id_column):
    follow(save(log, content := logged(times)))
    update_monitor(NAME, {"source": in_a_table(log.with_name("app.db"), content, id_column)})
    assert (refresh().ingested, refresh().ingested, len(stored())) == (0, 0, 100)


def test_an_export_that_drops_the_ids_and_the_fractions_of_seconds_is_a_copy(log):
    content = logged("precise")
    follow(save(log, [cells | {"id": n} for n, cells in enumerate(content)]).parent)
    save(log.with_name("export.csv"), [cells | {"ts": cells["ts"][:19]} for cells in content])
    assert refresh().ingested == 0


def test_canned_answers_in_the_next_day_s_file_are_new_requests(log):
    monday, tuesday = [0, 1, 1, 2, 3, 3, 3, 4, 5, 6, 6], [7, 1, 0, 0, 2, 2, 3, 4, 4, 5, 6]
    follow(save(log, logged("none", monday)).parent)
    save(log.with_name("tuesday.jsonl"), logged("none", tuesday))
    assert refresh().ingested == 11


def test_lines_that_are_appended_are_never_taken_for_copies(log):
    follow(save(log, [cells | {"user": "a"} for cells in logged("none", range(9))]))
    append(log, [cells | {"user": "b"} for cells in logged("none", range(9))])
    assert refresh().ingested == 9


@pytest.mark.parametrize("times", ["seconds", "none"])
def test_a_forgotten_request_does_not_return_with_an_export(log, times):
    follow(save(log, content := logged(times, range(20))))
    forget(NAME, request_ids=stored()[:1])
    save(log, [cells | {"tenant": "a"} for cells in content])
    assert (refresh().forgotten, len(stored())) == (1, 19)


def test_a_row_whose_answer_is_filled_in_by_each_later_export_stays_one_request(log):
    content = logged("seconds", range(9))
    follow(save(log, [*content[:2], content[2] | {"answer": None}]))
    for count in (6, 9):
        save(log, content[:count])
        assert refresh().ingested == 3
    assert stored("response") == [cells["answer"] for cells in content]


@pytest.mark.parametrize("precision", ["seconds", "milliseconds"])
def test_a_replica_s_canned_answers_at_about_the_same_times_are_no_copies(log, precision):
    chance, start = random.Random(1), clock.now() - timedelta(hours=1)

    def served_by(host):
        for n, seconds in enumerate(sorted(chance.uniform(0, 300) for _ in range(500))):
            texts = (
                {"question": "Open?", "answer": "Nine to five."}
                if chance.random() < 0.4
                else {"question": host + str(n)}
            )
            yield {"ts": (start + timedelta(seconds=seconds)).isoformat(timespec=precision), "host": host} | texts

    follow(append(log, served_by("a")).parent)
    append(log.with_name("b.jsonl"), served_by("b"))
    assert refresh().ingested == 500


def test_copies_are_recognised_although_redact_was_set_since(log):
    content = [cells | {"question": f"I am jo{n}@example.com"} for n, cells in enumerate(logged("seconds", range(9)))]
    follow(save(log, content))
    update_monitor(NAME, {"redact": "all", "source": in_a_table(log.with_name("app.db"), content, "")})
    assert (refresh().ingested, len(stored())) == (0, 9)

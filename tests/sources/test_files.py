"""Each format, new and growing files, and rows that cannot be read."""

import gzip
import json
import os
from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from monitor import update_monitor
from monitor.pipeline import ingest
from monitor.pipeline.judge import Judging
from monitor.sources.formats import json_document
from monitor.sources.formats.records import LARGEST_ROW_BYTES
from tests.helpers import NAME, append, row
from tests.sources.helpers import add_bytes, encoded, follow, ids, refresh, save, set_aside, settle, slow_but, stored

NAMES = [f"a.{kind}{packed}" for kind in ("jsonl", "json", "csv", "parquet") for packed in ("", ".gz")]


def test_every_format_gives_the_same_row_and_is_read_once(log):
    text = 'Blåbær, "quoted";\ntwo lines 🫐'
    for number, name in enumerate(NAMES):
        save(log.with_name(name), [row(number, request=text, response="Yes.", retrieved_context=["Fact."])])
    report = follow(log.parent)
    assert (report.ingested, report.problems, report.notes) == (len(NAMES), [], [])
    cells = "distinct request, response, retrieved_context[1].content, status_code, execution_time_ms"
    assert stored(cells) == [(text, "Yes.", "Fact.", 200, 100)]
    again = refresh()
    assert (again.ingested, again.duplicates) == (0, 0)


def test_a_folder_skips_what_is_hidden_unfinished_or_no_log(log):
    for number, name in enumerate(["a.jsonl", "2027/b.ndjson", ".c.jsonl", "_tmp/d.jsonl", "e.jsonl.tmp", "notes.md"]):
        (log.parent / name).parent.mkdir(exist_ok=True)
        append(log.parent / name, [row(number)])
    os.mkfifo(log.with_name("pipe.jsonl"))
    assert follow(log.parent).ok
    assert stored() == ids(0, 1)


@pytest.mark.slow
def test_a_relative_glob_is_resolved_when_saved_and_takes_new_files(tmp_path, monkeypatch):
    folder = tmp_path / "odd [1] name"
    (folder / "logs").mkdir(parents=True)
    monkeypatch.chdir(folder)
    assert "No JSONL, JSON, CSV, Parquet or OTLP file" in follow("logs/*.jsonl").problems[0]
    monkeypatch.chdir(tmp_path)
    append(folder / "logs" / "a.jsonl", [row(1)])
    save(folder / "logs" / "b.csv", [row(2)])
    assert refresh().ok
    assert stored() == ids(1)


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_only_appended_rows_are_read_and_half_a_row_waits(log, name):
    file = save(log.with_name(name), [row(1)])
    follow(file)
    more = encoded(name, [row(2), row(3, response="Two\nlines, and more.")], header=False)
    cut = more.index(b"and more")
    add_bytes(file, more[:cut])
    report = refresh()
    assert (report.ingested, report.duplicates, report.set_aside, report.ok) == (1, 0, 0, True)
    assert "waits for its end" in report.notes[0]
    add_bytes(file, more[cut:])
    report = refresh()
    assert (report.ingested, report.duplicates) == (1, 0)
    assert stored("response") == ["Answer 1.", "Answer 2.", "Two\nlines, and more."]


def test_a_csv_row_cut_in_its_last_cell_waits(log):
    file = save(log.with_name("a.csv"), [row(1)])
    follow(file)
    add_bytes(file, encoded("a.csv", [row(2, execution_time_ms=1234)], header=False)[:-4])
    assert refresh().ingested == 0
    add_bytes(file, b"34\r\n")
    refresh()
    assert stored("execution_time_ms") == [100, 1234]


@pytest.mark.slow
def test_half_a_line_that_is_never_finished_is_set_aside(log):
    add_bytes(append(log, [row(1)]), b'{"request": "cut')
    assert follow(log).set_aside == 0
    settle(log)
    assert refresh().set_aside == 1
    assert [line for line, _ in set_aside()] == [2]


@pytest.mark.slow
def test_a_file_that_is_being_copied_waits_and_is_a_problem_only_if_it_stays_so(log):
    names = ["b.parquet", "b.json", "b.jsonl.gz"]
    whole = {name: encoded(name, [row(f"{name}{n}") for n in range(3)]) for name in names}
    append(log, [row(1)])
    for name, content in whole.items():
        log.with_name(name).write_bytes(content[: len(content) // 2])
    report = follow(log.parent)
    assert report.ok
    assert sum("cut short" in note for note in report.notes) == 3
    for name in names:
        settle(log.with_name(name))
    problems = refresh().problems
    assert [any(f"{name}: " in problem for problem in problems) for name in names] == [True] * 3
    for name, content in whole.items():
        log.with_name(name).write_bytes(content)
    assert refresh().ok
    assert len(stored()) == 10


def test_a_source_that_is_only_a_cut_file_is_no_success(log):
    log.with_name("a.parquet").write_bytes(encoded("a.parquet", [row(1)])[:-9])
    assert "a.parquet is cut short" in follow(log.parent).problems[0]


def test_bad_rows_are_set_aside_once_with_file_line_and_reason(log):
    bad = [b"{oops", b"[1, 2]", b'{"request": "caf\xe9"}', b"[" * 5000, json.dumps(row(2, timestamp="soon")).encode()]
    add_bytes(append(log, [row(1)]), b"\n".join(bad) + b"\n\n")
    append(log, [row(3), row(4, timestamp=None)])
    report = follow(log)
    assert (report.ingested, report.set_aside, report.ok) == (2, 6, True)
    assert f"{log}, line 2" in report.notes[0]
    causes = {
        2: "not valid JSON",
        3: "must be an object",
        4: "encoding",
        5: "nested too deeply",
        6: "soon",
        9: "no time",
    }
    assert {line: causes[line] in reason for line, reason in set_aside()} == dict.fromkeys(causes, True)
    assert set_aside("file, excerpt")[0] == (str(log), "{oops")
    settle(log)  # a new time on the same size has the file read again
    again = refresh()
    assert (again.duplicates, again.set_aside) == (8, 0)


def test_a_bad_csv_row_costs_only_itself(log):
    file = log.with_name("a.csv")
    file.write_bytes(b'id,question,answer\n1,"Two\nlines",A\n2,"stray,B\n3,Q,C\n4,Q\n5,caf\xe9,E\n6,"Q",F\n')
    follow(file)
    assert stored() == ["1", "3", "6"]
    assert [(line, reason[:12]) for line, reason in set_aside()] == [
        (4, "a quote is o"),
        (6, "the row has "),
        (7, "the text is "),
    ]


@pytest.mark.slow
def test_a_parquet_value_that_python_cannot_hold_costs_only_its_row(log):
    times = pa.array([1_700_000_000_000, 10**15, 1_700_000_001_000], pa.timestamp("ms"))
    pq.write_table(pa.table({"id": [1, 2, 3], "time": times, "question": ["Q"] * 3}), log.with_name("a.parquet"))
    follow(log.parent, lookback_days=36500)
    assert (stored(), set_aside("line")) == (["1", "3"], [(2,)])


@pytest.mark.slow
def test_a_row_past_the_size_limit_is_refused_by_itself(log):
    for name in ("a.jsonl", "b.csv", "c.json", "d.parquet"):
        save(log.with_name(name), [row(name), row("big", response="x" * LARGEST_ROW_BYTES), row(f"{name} too")])
    assert follow(log.parent).ingested == 8
    assert set_aside("reason") == [("the row is larger than 32 MB",)] * 4


def test_a_json_document_past_its_limit_is_refused_without_unpacking_it_all(log, monkeypatch):
    monkeypatch.setattr(json_document, "LARGEST_DOCUMENT_BYTES", 2**20)
    log.with_name("a.json.gz").write_bytes(gzip.compress(b"[{" + b" " * 2**21))
    assert "may hold 1 MB; write one row a line" in follow(log.parent).problems[0]


@pytest.mark.slow
def test_a_source_in_which_nothing_is_recognised_lists_its_columns(log):
    for name in NAMES[::2]:
        file = save(log.with_name(name), [{"frage": "Q", "antwort": "A"}])
        if name == NAMES[0]:
            report = follow(file)
        else:
            update_monitor(NAME, {"source": file})
            report = refresh()
        assert "frage, antwort" in report.problems[0]
        assert "frage, antwort" in refresh().problems[0]
    update_monitor(NAME, {"source": {"columns": {"request": "frage", "response": "antwort"}}})
    assert refresh().ok
    assert (stored("request, response"), set_aside()) == ([("Q", "A")], [])


@pytest.mark.slow
def test_a_log_whose_layout_changes_is_a_problem_but_one_odd_line_is_not(log):
    follow(append(log, [row(1)]))
    append(log, [{"frage": "Q"}])
    assert refresh().ok
    append(log, [{"frage": number} for number in range(10)])
    assert refresh().problems[0].startswith("About 100% of the source's latest rows were set aside")


def test_one_unreadable_file_stops_no_other(log):
    append(log, [row(1)])
    log.with_name("wide.csv").write_text("id,question\n1,Q\n", encoding="utf-16")
    log.with_name("junk.parquet").write_text("not Parquet at all")
    log.with_name("book.csv").write_bytes(b"PK\3\4...")
    report = follow(log.parent)
    assert report.ingested == 1
    assert [cause in " ".join(report.problems) for cause in ("UTF-16", "Parquet file", "workbook")] == [True] * 3


@pytest.mark.parametrize("name", slow_but(["a.jsonl"], ["a.jsonl", "a.csv", "a.parquet", "a.json.gz"]))
def test_a_crash_between_rows_and_cursor_stores_nothing_twice(log, name, small_slices, crash):
    file = save(log.with_name(name), [row(n) for n in range(10)])
    crash(after=2)
    assert not follow(file).ok
    report = refresh()
    assert (report.ingested, report.duplicates) == (2, 4)
    assert stored() == ids(*range(10))


@pytest.mark.slow
def test_a_backlog_is_read_in_rounds_with_the_newest_file_first(log, small_slices, monkeypatch):
    settle(append(log.with_name("old.jsonl"), [row(f"old{n}", age=timedelta(days=9)) for n in range(8)]))
    append(log, [row(n) for n in range(4)])
    seen = []
    monkeypatch.setattr(ingest, "FIRST_ROUND_SECONDS", 0)
    monkeypatch.setattr(Judging, "advance", lambda *_, **__: seen.append(stored()))
    assert follow(log.parent).ingested == 12
    assert (seen[0], len(seen[-1])) == (ids(*range(4)), 12)


def test_a_secret_in_the_path_is_not_shown(log, monkeypatch):
    monkeypatch.setenv("LOGS", str(log.parent))
    add_bytes(append(log, [row(1)]), b"{oops\n")
    assert str(log.parent) not in str(follow("${LOGS}/app.jsonl"))
    assert set_aside("file") == [("${LOGS}/app.jsonl",)]
    monkeypatch.delenv("LOGS")
    assert "LOGS is not set" in refresh().problems[0]


def test_files_as_people_save_them_read_like_clean_ones(log):
    forms = {
        "excel.csv": "\ufeffExport of 1 May;;\r\n\r\nRequest ID;TIME;Question;Answer\r\n;;;\r\n1;{time};Å, b?;C\r\n",
        "hint.csv": "sep=|\nid|time|question|answer|\n2|{time}|Å, b?|C|",
        "tabs.tsv": "id\ttime\tquestion\tanswer\r3\t{time}\tÅ, b?\tC\r",
        "windows.jsonl": '\ufeff{"id": 4, {cells}}\r\n\r\n',
        "returns.jsonl": '{"id": 5, {cells}}\r{"id": 6, {cells}}\r',
        "lines.json": '{"id": 7, {cells}}\n{"id": 8, {cells}}',
        "array.jsonl": '[{"id": 9, {cells}},]',
        "page.json": '{"has_more": false, "data": [{"id": 10, {cells}}]}',
    }
    for name, form in forms.items():
        form = form.replace("{cells}", '"time": "{time}", "question": "Å, b?", "answer": "C"')
        log.with_name(name).write_bytes(form.replace("{time}", "2026-05-01 10:00").encode())
    report = follow(log.parent, lookback_days=36500)
    assert (report.ingested, report.set_aside, report.problems) == (10, 0, [])
    assert stored("distinct timestamp::text, request, response") == [("2026-05-01 10:00:00+00", "Å, b?", "C")]


def test_an_empty_source_and_a_duration_with_no_unit_are_pointed_out(log):
    log.touch()
    assert follow(log).notes == ["The source has no rows yet."]
    append(log, [{"time": row(1)["timestamp"], "question": "Q", "answer": "A", "latency": 2}])
    assert "'latency' have no clear value or unit" in refresh().notes[0]

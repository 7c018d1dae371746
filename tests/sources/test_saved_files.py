"""Files in other encodings, CSV files with no header or no last newline, and what a reading tells of its rows."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from monitor import ConfigError, preview, update_monitor
from monitor.config.source import SourceConfig
from monitor.sources.base import Context, Slice
from monitor.sources.files.reader import read_files
from tests.helpers import NAME, append, row
from tests.sources.helpers import add_bytes, encoded, follow, refresh, save, set_aside, settle, stored, without


class Reader:
    """Reads a source again and again, with no monitor."""

    def __init__(self, url, **settings):
        self.source, self.cursors = SourceConfig(url=str(url), **settings), {}

    def read(self, most_slices=None):
        """The slices that have rows or problems."""
        context = Context(Path("home"), dict(self.cursors), {}, datetime.min.replace(tzinfo=UTC), lambda _: {})
        slices = []
        for piece in read_files(self.source, context):
            changed = self.cursors | json.loads(json.dumps(piece.cursors))
            self.cursors = {path: state for path, state in changed.items() if state}
            slices += [piece] if piece.found or piece.problems or piece.bad_rows else []
            if len(slices) == most_slices:
                break
        return slices

    def rows(self, most_slices=None):
        """Each row's id, and whether it is said to come from a reading from the top."""
        slices = self.read(most_slices)
        return [(found.trace.request_id, found.file in piece.reread) for piece in slices for found in piece.found]


def text_of(name, content, header=True):
    return encoded(name, content, header).decode().replace("\\u2019", "\u2019")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "shift_jis"])
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json"])
def test_another_encoding_is_a_problem_that_its_key_solves(log, name, encoding):
    file, said = log.with_name(name), "It\u2019s here."
    first = text_of(name, [row(1, response=said), row(2), row(3, response=said)])
    file.write_bytes(first.encode(encoding))
    assert ["set source.encoding" in each.summary for each in Reader(file).read()[0].problems] == [True]
    reader = Reader(file, encoding=encoding)
    assert [found.trace.response for found in reader.read()[0].found] == [said, "Answer 2.", said]
    if name != "a.json":
        whole = (first + text_of(name, [row(4, response=said)], header=False)).encode(encoding)
        file.write_bytes(whole[:-9])
        assert reader.read() == []
        file.write_bytes(whole)
        assert [(found.line, found.trace.response) for found in reader.read()[0].found] == [
            (4 + (name == "a.csv"), said)
        ]


def test_setting_the_encoding_brings_the_rows_that_were_set_aside(log):
    content = [without(row(n, response=text), "request_id") for n, text in enumerate(["Plain.", "It\u2019s here."])]
    log.with_name("a.csv").write_bytes(text_of("a.csv", content).encode("cp1252"))
    save(log.with_name("b.parquet"), [row(9, response="Blåbær.")])
    assert not follow(log.parent).ok
    update_monitor(NAME, {"source": {"encoding": "Windows-1252"}})
    assert refresh().ok
    assert (stored("response"), set_aside()) == (["Blåbær.", "It\u2019s here.", "Plain."], [])


def test_an_encoding_that_does_not_fit_is_refused(log):
    for name in ("klingon", "base64"):
        with pytest.raises(ConfigError, match="not a text encoding"):
            preview({"url": log, "encoding": name})
    log.write_bytes(b"\xef\xbb\xbf" + encoded(log.name, [row(1)]))
    assert "is UTF-8, and not cp1252" in str(Reader(log, encoding="cp1252").read()[0].problems[0])
    log.write_bytes(b'{"question": "\x81"}\n{"question": "\xe9"}\n')
    (piece,) = Reader(log, encoding="cp1252").read()
    assert ([bad.line for bad in piece.bad_rows], piece.found[0].trace.request) == ([1], "é")


@pytest.mark.parametrize("cut", [1, 2])
@pytest.mark.parametrize("dropped", [(), ("request_id",)])
def test_a_half_flushed_row_of_a_new_csv_file_is_stored_whole_and_once(log, dropped, cut):
    file = log.with_name("a.csv")
    whole = encoded("a.csv", [without(row(n, status_code=503), "execution_time_ms", *dropped) for n in (1, 2)])
    file.write_bytes(whole[: -2 - cut])
    assert "line 3: the row may be unfinished" in follow(file).notes[0]
    add_bytes(file, whole[-2 - cut :])
    refresh()
    assert stored("status_code") == [503, 503]


@pytest.mark.parametrize(("last", "at_once"), [("status_code", True), ("team", True), ("response", False)])
def test_an_export_with_no_last_newline_is_read_whole_when_that_is_known(log, last, at_once):
    file = log.with_name("a.csv")
    cells = row(1, team="a")
    file.write_bytes(encoded("a.csv", [without(cells, last) | {last: cells[last]}]).rstrip())
    reader = Reader(file)
    assert bool(reader.rows()) is at_once
    settle(file)
    assert reader.rows() == [("r1", True)]


@pytest.mark.parametrize(
    "text",
    [
        "r1,2027-01-04T10:00:00Z,Ann Lee of 5 Elm St,Sorry\n",
        "r1,2027-01-04T10:00:00Z,Ann Lee,answer\nr2,2027-01-04T10:00:01Z,Ann Lee,Yes\n",
        'r1,Where is my order?,"Ann Lee\nAnswer:\nSoon"\n',
        "Ann Lee,Where is my order?\n",
    ],
)
def test_a_row_of_data_is_neither_taken_for_a_header_nor_quoted(log, text):
    log.with_name("a.csv").write_text(text)
    (piece,) = Reader(log.parent).read()
    assert (piece.found, piece.bad_rows) == ([], [])
    assert "no row at its top is a header" in str(piece.problems[0])
    assert "Ann" not in str(piece.problems[0])


def test_rows_are_from_the_top_until_the_file_was_read_to_its_end(log, small_slices):
    reader = Reader(append(log, map(row, range(6))))
    assert reader.rows(most_slices=1) + reader.rows() == [(f"r{n}", True) for n in range(6)]
    append(log, map(row, range(6, 12)))
    assert reader.rows(most_slices=1) + reader.rows() == [(f"r{n}", False) for n in range(6, 12)]
    append(log, [row(12)]).rename(log.with_name("app.jsonl.1"))
    append(log, [row(13)])
    assert sorted(reader.rows()) == [("r12", False), ("r13", True)]
    save(log, [row(14), row(13)])
    assert reader.rows() == [("r14", True), ("r13", True)]


def test_a_log_that_always_ends_in_half_a_line_is_not_from_the_top_for_ever(log):
    reader, lines, seen = Reader(log), encoded(log.name, map(row, range(4))), []
    for number in (1, 2, 3):
        log.write_bytes(lines[: lines.index(b'"r%d"' % number)])
        seen += reader.rows()
    assert seen == [("r0", True), ("r1", True), ("r2", False)]


def test_a_cursor_of_the_first_release_is_valid(log):
    reader = Reader(append(log, [row(1)]))
    reader.read()
    reader.cursors = {path: state[:10] for path, state in reader.cursors.items()}
    assert reader.rows() == []
    append(log, [row(2)])
    assert reader.rows() == [("r2", False)]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("03/04/2027 10:00,Q", "source.date_order"),
        ("2027-03-04 10:00 CST,Q", "source.timezone"),
        ("soon,Q", "ISO 8601"),
        ("1.79892E+12,Q", "spreadsheet"),
        ("2027-03-04,Q,more", "cells than the header"),
        ('2027-03-04,"Q"s', "quote"),
        ("2027-03-04,", "are empty"),
        ("{oops", "not valid JSON"),
        ('{"frage": "Q"}', "source.columns"),
    ],
)
def test_a_row_is_set_aside_with_a_cause(log, monkeypatch, line, advice):
    causes = []
    monkeypatch.setattr(Slice, "set_aside", lambda _, file, line, error, content: causes.append(error.cause))
    file = log if line.startswith("{") else log.with_name("a.csv")
    file.write_text(f"{line}\n" if file is log else f"time,question\n{line}\n")
    Reader(file).read()
    assert [(cause.part, advice in cause.summary) for cause in causes] == [("source", True)]


def test_full_width_digits_are_read_and_a_number_that_cannot_be_gets_a_note(log):
    cells = {"time": "2027/01/04 10:00:30+09:00", "status": "503 Busy", "latency": "1.5 s", "cost": "$0.002"}
    cells |= {"prompt_tokens": "1,200"}
    wide = {name: "".join(chr(ord(c) + 0xFEE0) if c > " " else "\u3000" for c in cell) for name, cell in cells.items()}
    append(log, [{"question": "Q"} | wide, {"question": "Q"} | cells | {"cost": "2 cents", "prompt_tokens": "1.2k"}])
    (piece,) = Reader(log).read()
    trace = piece.found[0].trace
    assert trace.timestamp == datetime(2027, 1, 4, 1, 0, 30, tzinfo=UTC)
    assert (trace.status_code, trace.execution_time_ms, trace.cost_usd, trace.input_tokens) == (503, 1500, 0.002, 1200)
    assert [note.split(" cannot")[0] for note in piece.notes] == [
        "Values of input_tokens such as '1.2k'",
        "Values of cost_usd such as '2 cents'",
    ]

"""A new file format, API payload, span convention or table takes one reader and one entry in a list."""

import json

from monitor import create_monitor, refresh_monitor
from monitor.sources import formats
from monitor.sources.formats.records import Position, Record
from monitor.traces import payloads
from monitor.traces.payloads.messages import Message
from monitor.traces.payloads.reply import ParsedResponse
from monitor.traces.rows import tables
from monitor.traces.rows.tables.table import KnownTable
from monitor.traces.spans import conventions
from monitor.traces.spans.assembly import trace_from_spans
from monitor.traces.spans.conventions.step import GenAiStep
from monitor.traces.spans.span import Span
from tests.helpers import rows


def ingested(path, text):
    path.write_text(text)
    create_monitor("bot", {"source": str(path.parent), "metrics": []})
    refresh_monitor("bot")
    return rows("select request, response from evaluated_traces")


def test_a_file_format(log, monkeypatch):
    def read_pairs(stream, reading):
        for count, line in list(enumerate(stream, 1))[reading.start.offset :]:
            request, response = line.decode().split(" => ")
            yield Record(count, {"request": request, "response": response}, line, len(line), Position(count))

    monkeypatch.setitem(formats.BY_EXTENSION, "pairs", formats.Format(read_pairs, grows=False))
    assert ingested(log.with_suffix(".pairs"), "Why? => Because.") == [("Why?", "Because.")]


def test_a_payload(log, monkeypatch):
    def read_body(body):
        return ParsedResponse([Message("assistant", body["utterance"])]) if "utterance" in body else None

    monkeypatch.setattr(payloads, "_APIS", (*payloads._APIS, (read_body, None)))
    row = {"request": "Why?", "response": {"utterance": "Because.", "mood": "calm"}}
    assert ingested(log, json.dumps(row) + "\n") == [("Why?", "Because.")]


def test_a_table(log, monkeypatch):
    holds = {"request": "col_a", "response": "col_b"}
    table = KnownTable(("col_a", "col_b"), holds, lambda row: {field: row[column] for field, column in holds.items()})
    monkeypatch.setattr(tables, "_TABLES", (*tables._TABLES, table))
    assert ingested(log, '{"col_a": "Why?", "col_b": "Because."}\n') == [("Why?", "Because.")]


def test_a_span_convention(monkeypatch):
    def read_step(span):
        if "acme.in" in span.attributes:
            return GenAiStep("chain", input=span.attributes["acme.in"], output=span.attributes["acme.out"])
        return None

    monkeypatch.setattr(conventions, "_CONVENTIONS", (*conventions._CONVENTIONS, read_step))
    span = Span(
        "a" * 32, "b" * 16, None, "answer", 10**18, 10**18 + 1, attributes={"acme.in": "Why?", "acme.out": "So."}
    )
    trace = trace_from_spans([span])
    assert (trace.request, trace.response) == ("Why?", "So.")

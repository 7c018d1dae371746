"""Spans come in any order, over many deliveries and sometimes twice. This puts each trace together."""

import math
import sqlite3
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace

from monitor.errors import BadRowError
from monitor.sources.base import Context, Found, Slice
from monitor.sources.formats.records import LARGEST_ROW_BYTES, TOO_LARGE
from monitor.traces.cells.jsontext import to_json
from monitor.traces.spans.assembly import trace_from_spans
from monitor.traces.spans.conventions import read_step
from monitor.traces.spans.span import Span, time_of
from monitor.traces.spans.stored import spans_of
from monitor.traces.spans.tree import has_root, separate_traces

MOST_SPANS_HELD = 20_000  # a trace that never ends is stored as it stands, and added to later
_BATCH_TRACES = 2000


@dataclass(slots=True)
class Unfinished:
    spans: list[Span]
    arrived_ns: int  # of its latest span
    file: str
    line: int | None = None


class PlainSpans:
    """The spans of traces that have no gen-AI span so far. Work that outlives its request may yet bring one.

    They can outnumber the others by far, so they wait in a temporary database, which SQLite deletes when it is closed.
    """

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("PRAGMA cache_size = -65536")  # in KB; random ids would have the index written over and over
        self._db.execute(
            "CREATE TABLE spans (number INTEGER PRIMARY KEY, trace_id TEXT, arrived_ns INTEGER, spans TEXT)"
        )
        self._db.execute("CREATE INDEX by_trace ON spans (trace_id, arrived_ns)")
        self._count = self._saved_up_to = 0

    def put(self, trace_id: str, held: Unfinished) -> None:
        self._count += 1
        row = (self._count, trace_id, held.arrived_ns, to_json(held.spans))
        self._db.execute("INSERT INTO spans VALUES (?, ?, ?, ?)", row)

    def take(self, trace_id: str) -> list[Span]:
        rows = self._db.execute("SELECT spans FROM spans WHERE trace_id = ?", (trace_id,)).fetchall()
        if rows:
            self._db.execute("DELETE FROM spans WHERE trace_id = ?", (trace_id,))
        return [span for (spans,) in rows for span in spans_of(spans)]

    def latest(self) -> Iterator[tuple[int, bytes]]:
        """The spans that were put since the last call, in batches."""
        start, self._saved_up_to = self._saved_up_to, self._count
        return self._batches("number > ?", start)

    def still_waiting(self, quiet_since_ns: float) -> Iterator[tuple[int, bytes]]:
        """The spans whose trace got a span since that time, in batches."""
        recent = "SELECT 1 FROM spans AS other WHERE other.trace_id = spans.trace_id AND other.arrived_ns > ?"
        return self._batches(f"EXISTS ({recent})", quiet_since_ns)

    def _batches(self, condition: str, value: float) -> Iterator[tuple[int, bytes]]:
        """Each batch is its earliest arrival, and a JSON list of [arrival, spans]."""
        sql = f"SELECT arrived_ns, spans FROM spans WHERE {condition} ORDER BY number"
        rows = self._db.execute(sql, (value,))
        while batch := rows.fetchmany(_BATCH_TRACES):
            items = ",".join(f"[{arrived_ns},{spans}]" for arrived_ns, spans in batch)
            yield min(arrived_ns for arrived_ns, _ in batch), f"[{items}]".encode()


class SpanBuffer:
    """Holds spans by trace id until their trace can be stored as a request."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.unfinished: dict[str, Unfinished] = {}
        self.plain = PlainSpans()
        self._being_stored: dict[str, list[str | None]] = {}  # the last slice's, which the table may not show yet

    def add(self, spans: list[Span], arrived_ns: int, file: str, line: int | None = None) -> None:
        for span in spans:
            if held := self.unfinished.get(span.trace_id):
                held.spans.append(span)
                held.arrived_ns = max(held.arrived_ns, arrived_ns)
            else:
                self.unfinished[span.trace_id] = Unfinished([span], arrived_ns, file, line)

    def finish(self, into: Slice, *, quiet_since_ns: float) -> None:
        """Move to the slice each trace that has its root, adds to a stored one, or got no span since that time."""
        starts = [span.start_ns for held in self.unfinished.values() for span in held.spans if span.start_ns]
        times = [time_of(min(starts)), time_of(max(starts))] if starts else []
        stored = self._context.logged_as(list(self.unfinished), times)
        being_stored, self._being_stored = self._being_stored, {}
        waiting, self.unfinished = self.unfinished, {}
        for trace_id, held in waiting.items():
            texts = [*being_stored.get(trace_id, ()), *(trace.trace for trace in stored.get(trace_id, ()))]
            if not (texts or any(map(_is_gen_ai, held.spans))):
                self.plain.put(trace_id, held)
                continue
            held.spans += self.plain.take(trace_id)
            overdue = held.arrived_ns <= quiet_since_ns or len(held.spans) > MOST_SPANS_HELD
            for new, earlier in _by_request(held.spans, [span for text in texts for span in spans_of(text)]):
                if overdue or earlier or has_root(new):
                    self._assemble(trace_id, replace(held, spans=new), earlier, into)
                else:
                    self.add(new, held.arrived_ns, held.file, held.line)

    def _assemble(self, trace_id: str, held: Unfinished, earlier: list[Span], into: Slice) -> None:
        try:
            # Masked alike, so that what was sent again equals what is stored.
            spans = self._context.masked(held.spans + earlier) if earlier else held.spans
            trace = trace_from_spans(spans, self._context.prices)
            if trace is None:
                self.plain.put(trace_id, held)
                return
            if len(trace.trace or "") > LARGEST_ROW_BYTES:
                raise BadRowError(f"the trace is larger than {LARGEST_ROW_BYTES // 2**20} MB", cause=TOO_LARGE)
        except BadRowError as error:
            into.set_aside(held.file, held.line, error, f"trace {trace_id}")
        else:
            into.found.append(Found(trace, held.file, held.line))
            self._being_stored.setdefault(trace_id, []).append(trace.trace)
        into.rows_read += 1


def _by_request(new: list[Span], earlier: list[Span]) -> Iterator[tuple[list[Span], list[Span]]]:
    """The new and the earlier spans of each request that has new ones. As a rule one trace id is one request."""
    new_ones = set(map(id, new))
    for spans in separate_traces(new + earlier):
        if own := [span for span in spans if id(span) in new_ones]:
            yield own, spans[len(own) :]


def _is_gen_ai(span: Span) -> bool:
    try:
        return span.fragment or read_step(span) is not None
    except BadRowError:
        return True  # its trace is set aside when it is put together


def with_saved_traces(slices: Iterator[Slice], context: Context) -> Iterator[Slice]:
    """Turn the spans that were read from OTLP files into traces, at once. Later spans add to what was stored."""
    buffer = SpanBuffer(context)
    for piece in slices:
        if piece.spans:
            for spans, file, line in piece.spans:
                buffer.add(spans, 0, file, line)
            piece.spans = []
            buffer.finish(piece, quiet_since_ns=math.inf)
            if not piece.found:
                piece.why_empty = "The OTLP files hold no gen-AI span, so none of their traces is a request."
        yield piece

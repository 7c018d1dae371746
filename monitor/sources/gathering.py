"""Spans come in any order, over many deliveries and sometimes twice. This puts each trace together."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from monitor.errors import BadRowError
from monitor.sources.formats.records import LARGEST_ROW_BYTES
from monitor.sources.slices import Context, Found, Slice
from monitor.traces.span import Span
from monitor.traces.spans import spans_of, trace_from_spans
from monitor.traces.tree import has_root

MOST_SPANS_HELD = 20_000  # a trace that never ends is stored as it stands, and added to later


@dataclass(slots=True)
class Unfinished:
    spans: list[Span]
    arrived_ns: int  # of its latest span
    file: str
    line: int | None = None


class Gathering:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.unfinished: dict[str, Unfinished] = {}
        self._being_stored: dict[str, str | None] = {}  # the last slice's traces, which the table may not show yet

    def add(self, spans: list[Span], arrived_ns: int, file: str, line: int | None = None) -> None:
        for span in spans:
            if held := self.unfinished.get(span.trace_id):
                held.spans.append(span)
                held.arrived_ns = max(held.arrived_ns, arrived_ns)
            else:
                self.unfinished[span.trace_id] = Unfinished([span], arrived_ns, file, line)

    def finish(self, into: Slice, *, quiet_since_ns: float) -> None:
        """Move to the slice each trace that has its root, adds to a stored one, or got no span since that time."""
        stored = {trace_id: trace.trace for trace_id, trace in self._context.stored(list(self.unfinished)).items()}
        stored, self._being_stored = stored | self._being_stored, {}
        for trace_id, held in list(self.unfinished.items()):
            earlier = stored.get(trace_id)
            overdue = held.arrived_ns <= quiet_since_ns or len(held.spans) > MOST_SPANS_HELD
            if not (overdue or earlier or has_root(held.spans)):
                continue
            try:
                # Masked alike, so that what was sent again equals what is stored.
                spans = self._context.masked(held.spans + spans_of(earlier)) if earlier else held.spans
                trace = trace_from_spans(spans, self._context.prices)
                if trace and len(trace.trace or "") > LARGEST_ROW_BYTES:
                    raise BadRowError(f"the trace is larger than {LARGEST_ROW_BYTES // 2**20} MB")
            except BadRowError as error:
                into.set_aside(held.file, held.line, error, f"trace {trace_id}")
            else:
                if trace:
                    into.found.append(Found(trace, held.file, held.line))
                    self._being_stored[trace_id] = trace.trace
                elif not overdue:
                    continue  # no gen-AI span so far, but work that outlives its request may bring one
            del self.unfinished[trace_id]


def with_saved_traces(slices: Iterator[Slice], context: Context) -> Iterator[Slice]:
    """Saved spans are taken as complete. Should more of a trace follow, it is added to what was stored."""
    gathering = Gathering(context)
    for piece in slices:
        if piece.spans:
            carried = set(gathering.unfinished)
            for spans, file, line in piece.spans:
                gathering.add(spans, 0, file, line)
            held, piece.spans = dict(gathering.unfinished), []
            gathering.finish(piece, quiet_since_ns=math.inf)
            # An HTTP root means nothing yet if the slice was cut between it and its gen-AI spans.
            done = carried | {found.trace.request_id for found in piece.found}
            gathering.unfinished = {trace_id: spans for trace_id, spans in held.items() if trace_id not in done}
            if not piece.found:
                piece.why_empty = "The OTLP files hold no gen-AI span, so none of their traces is a request."
        yield piece

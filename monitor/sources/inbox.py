"""The inbox as a source. A file is deleted once its spans are in the table, or in a file of unfinished traces."""

import math
from collections.abc import Iterator
from datetime import timedelta

from monitor import clock
from monitor.errors import BadRowError
from monitor.inbox import Inbox, InboxFile, arrival_ns
from monitor.sources.gathering import Gathering
from monitor.sources.slices import MEMORY_PER_SPAN_BYTE, Context, Slice
from monitor.traces.jsontext import parse_json, to_json
from monitor.traces.otlp import decode_spans
from monitor.traces.spans import Span, spans_in
from monitor.traces.tree import has_root

QUIET = timedelta(minutes=5)
ORIGIN = "inbox"


def read_inbox(inbox: Inbox, context: Context) -> Iterator[Slice]:
    now_ns = clock.now().timestamp() * 1e9
    if not (files := inbox.files()):
        return
    gathering, clearing, current, read = Gathering(context), _Clearing(inbox), Slice(pushed=True), []
    for file in files:
        _read(file, gathering, current)
        read.append(file)
        if current.is_full() or file is files[-1]:
            # In a backlog, a trace's next span may be in the next file, however long ago both arrived.
            reached_ns = now_ns if file is files[-1] else arrival_ns(file)
            gathering.finish(current, quiet_since_ns=reached_ns - QUIET.total_seconds() * 1e9)
            clearing.follow(current, read, gathering)
            if file is files[-1]:
                _note_the_waiting(current, gathering)
            yield current
            current, read = Slice(pushed=True), []


def deliveries(file: InboxFile, content: bytes) -> list[tuple[int, list[Span]]]:
    """The file's spans, with when they arrived."""
    if file.suffix == ".waiting":
        return [(arrived_ns, spans_in(spans)) for arrived_ns, spans in parse_json(content)]
    spans = decode_spans(content, rejected=[]) if file.suffix == ".pb" else spans_in(parse_json(content))
    return [(arrival_ns(file), spans)]


def _read(file: InboxFile, gathering: Gathering, into: Slice) -> None:
    content = file.read_bytes()
    into.size += len(content) * MEMORY_PER_SPAN_BYTE
    try:
        for arrived_ns, spans in deliveries(file, content):
            gathering.add(spans, arrived_ns, ORIGIN)
    except BadRowError as error:
        into.set_aside(ORIGIN, None, f"{file.name} is damaged: {error}", content[:4096].decode(errors="replace"))


def _note_the_waiting(last: Slice, gathering: Gathering) -> None:
    if count := sum(not has_root(held.spans) for held in gathering.unfinished.values()):
        last.notes.append(
            f"Traces that wait for their root span: {count:,}. "
            f"Each is stored when it comes, or after {QUIET.seconds // 60} minutes without a span."
        )


class _Clearing:
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._last_written: list[InboxFile] = []

    def follow(self, piece: Slice, read: list[InboxFile], gathering: Gathering) -> None:
        """Have the slice, once it is stored, replace the files that were read by one of the unfinished traces."""
        held = gathering.unfinished.values()
        earliest_ns = min((trace.arrived_ns for trace in held), default=math.inf)
        content = to_json([(trace.arrived_ns, trace.spans) for trace in held]).encode() if held else None

        def clear() -> None:
            written = [self._inbox.put(content, "waiting", int(earliest_ns))] if content else []
            for file in (*self._last_written, *read):
                file.unlink(missing_ok=True)
            self._last_written = written

        piece.when_stored = clear

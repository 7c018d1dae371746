"""The inbox as a source. A file is deleted once its spans are in the table, or in a file of unfinished traces."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

from monitor.common import clock
from monitor.common.inbox import Inbox, InboxFile, arrival_ns
from monitor.errors import BadRowError
from monitor.sources.formats.otlp_protobuf import BYTES_PER_SPAN
from monitor.sources.gathering import Gathering
from monitor.sources.slices import MEMORY_PER_SPAN_BYTE, Context, Slice
from monitor.traces.cells.jsontext import parse_json, to_json
from monitor.traces.spans.otlp import decode_spans
from monitor.traces.spans.stored import Span, spans_in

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
            quiet_since_ns = reached_ns - QUIET.total_seconds() * 1e9
            gathering.finish(current, quiet_since_ns=quiet_since_ns)
            if file is files[-1]:
                clearing.follow(current, read, gathering, gathering.plain.still_waiting(quiet_since_ns), last=True)
                _note_the_waiting(current, gathering)
            else:  # read out now, since the next slice is gathered while this one is stored
                clearing.follow(current, read, gathering, list(gathering.plain.latest()), last=False)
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
            into.size += len(spans) * BYTES_PER_SPAN * MEMORY_PER_SPAN_BYTE
    except BadRowError as error:
        into.rows_read += 1
        into.set_aside(ORIGIN, None, f"{file.name} is damaged: {error}", content[:4096].decode(errors="replace"))


def _note_the_waiting(last: Slice, gathering: Gathering) -> None:
    if count := len(gathering.unfinished):
        last.notes.append(
            f"Traces that wait for their root span: {count:,}. "
            f"Each is stored when it comes, or after {QUIET.seconds // 60} minutes without a span."
        )


class _Clearing:
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._unfinished: list[InboxFile] = []
        self._plain: list[InboxFile] = []

    def follow(
        self,
        piece: Slice,
        read: list[InboxFile],
        gathering: Gathering,
        plain: Iterable[tuple[int, bytes]],
        *,
        last: bool,
    ) -> None:
        """Have the slice, once it is stored, replace the files that were read by files of the spans that still wait.

        Each slice saves only its own plain spans. The last one replaces those files by all that are worth keeping.
        """
        held = [(trace.arrived_ns, trace.spans) for trace in gathering.unfinished.values()]
        unfinished = [(min(arrived_ns for arrived_ns, _ in held), to_json(held).encode())] if held else []

        def clear() -> None:
            replaced = [*read, *self._unfinished, *(self._plain if last else ())]
            self._unfinished = self._write(unfinished)
            self._plain += self._write(plain)
            for file in replaced:
                file.unlink(missing_ok=True)

        piece.when_stored = clear

    def _write(self, batches: Iterable[tuple[int, bytes]]) -> list[InboxFile]:
        return [self._inbox.put(content, "waiting", arrived_ns) for arrived_ns, content in batches]

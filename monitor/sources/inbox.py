"""The spans that wait in an inbox: reading them as a source, masking them, and erasing them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from pathlib import PurePath

from monitor.common import clock
from monitor.common.inbox import Inbox, InboxFile, arrival_ns
from monitor.errors import BadRowError
from monitor.privacy.redact import Redactor
from monitor.sources.base import MEMORY_PER_SPAN_BYTE, Context, Slice
from monitor.sources.formats.otlp_protobuf import BYTES_PER_SPAN
from monitor.sources.span_buffer import SpanBuffer
from monitor.traces.cells.jsontext import parse_json, to_json
from monitor.traces.cells.values import read_id
from monitor.traces.spans.assembly import SESSION_KEYS
from monitor.traces.spans.otlp import decode_spans
from monitor.traces.spans.span import Span
from monitor.traces.spans.stored import spans_in

QUIET = timedelta(minutes=5)
ORIGIN = "inbox"


def read_inbox(inbox: Inbox, context: Context) -> Iterator[Slice]:
    now_ns = clock.now().timestamp() * 1e9
    if not (files := inbox.files()):
        return
    buffer, cleanup, current, read = SpanBuffer(context), _Cleanup(inbox), Slice(pushed=True), []
    for file in files:
        _read(file, buffer, current)
        read.append(file)
        if current.is_full() or file is files[-1]:
            # In a backlog, a trace's next span may be in the next file, however long ago both arrived.
            reached_ns = now_ns if file is files[-1] else arrival_ns(file)
            quiet_since_ns = reached_ns - QUIET.total_seconds() * 1e9
            buffer.finish(current, quiet_since_ns=quiet_since_ns)
            if file is files[-1]:
                cleanup.after_storing(current, read, buffer, buffer.plain.still_waiting(quiet_since_ns), last=True)
                _note_the_waiting(current, buffer)
            else:  # read out now, since the next slice is read while this one is stored
                cleanup.after_storing(current, read, buffer, list(buffer.plain.latest()), last=False)
            yield current
            current, read = Slice(pushed=True), []


def deliveries(file: InboxFile, content: bytes) -> list[tuple[int, list[Span]]]:
    """The file's spans, with when they arrived."""
    if file.suffix == ".waiting":
        return [(arrived_ns, spans_in(spans)) for arrived_ns, spans in parse_json(content)]
    spans = decode_spans(content, rejected=[]) if file.suffix == ".pb" else spans_in(parse_json(content))
    return [(arrival_ns(file), spans)]


def _read(file: InboxFile, buffer: SpanBuffer, into: Slice) -> None:
    content = file.read_bytes()
    into.size += len(content) * MEMORY_PER_SPAN_BYTE
    try:
        for arrived_ns, spans in deliveries(file, content):
            buffer.add(spans, arrived_ns, ORIGIN)
            into.size += len(spans) * BYTES_PER_SPAN * MEMORY_PER_SPAN_BYTE
    except BadRowError as error:
        into.rows_read += 1
        into.set_aside(ORIGIN, None, f"{file.name} is damaged: {error}", content[:4096].decode(errors="replace"))


def _note_the_waiting(last: Slice, buffer: SpanBuffer) -> None:
    if count := len(buffer.unfinished):
        last.notes.append(
            f"Traces that wait for their root span: {count:,}. "
            f"Each is stored when it comes, or after {QUIET.seconds // 60} minutes without a span."
        )


class _Cleanup:
    """Deletes inbox files once their slice is stored, and saves the spans that still wait in new files."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._unfinished: list[InboxFile] = []
        self._plain: list[InboxFile] = []

    def after_storing(
        self,
        piece: Slice,
        read: list[InboxFile],
        buffer: SpanBuffer,
        plain: Iterable[tuple[int, bytes]],
        *,
        last: bool,
    ) -> None:
        """Have the slice, once it is stored, replace the files that were read by files of the spans that still wait.

        Each slice saves only its own plain spans. The last one replaces those files by all that are worth keeping.
        """
        held = [(trace.arrived_ns, trace.spans) for trace in buffer.unfinished.values()]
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


def is_masked(file: InboxFile, redactor: Redactor) -> bool:
    return file.name == masked_name(file, redactor)


def masked_name(file: InboxFile, redactor: Redactor) -> str:
    arrival_and_id = PurePath(file.name).stem.split("-")[:2]
    return "-".join([*arrival_and_id, redactor.fingerprint]) + (".waiting" if file.suffix == ".waiting" else ".json")


def masked_content(file: InboxFile, redactor: Redactor) -> bytes:
    content = file.read_bytes()
    if is_masked(file, redactor):
        return content
    try:
        masked = [(at, redactor.text(to_json(spans), spans=True)) for at, spans in deliveries(file, content)]
    except BadRowError:  # it stays damaged, for a run to set aside
        return redactor.text(content.decode(errors="replace")).encode()
    if file.suffix == ".waiting":
        return f"[{','.join(f'[{at},{spans}]' for at, spans in masked)}]".encode()
    return masked[0][1].encode()


def mask_inbox(inbox: Inbox, redactor: Redactor, interrupted: Callable[[], bool]) -> None:
    """Replace each file by a masked copy. No run may be reading the inbox meanwhile.

    A crash can leave a file beside its masked copy. The next pass writes the same copy again, so no span is doubled.
    """
    for file in inbox.files():
        if is_masked(file, redactor):
            continue
        if interrupted():
            return
        try:
            content = masked_content(file, redactor)
        except FileNotFoundError:  # another process handed it on to the shared inbox
            continue
        inbox.replace(file, masked_name(file, redactor), content)


def traces_of_sessions(inbox: Inbox, session_ids: Collection[str]) -> set[str]:
    found = set()
    for file, content in _contents(inbox) if session_ids else ():
        with suppress(BadRowError):
            spans = (span for _, spans in deliveries(file, content) for span in spans)
            found |= {span.trace_id for span in spans if any(stated in session_ids for stated in _sessions(span))}
    return found


def erase_traces(inbox: Inbox, trace_ids: Collection[str]) -> None:
    for file, content in _contents(inbox):
        try:
            before = deliveries(file, content)
        except BadRowError:  # damaged, so that no run could store any of it
            file.unlink(missing_ok=True)
            continue
        after = [(at, kept) for at, spans in before if (kept := [s for s in spans if s.trace_id not in trace_ids])]
        if any(span.trace_id in trace_ids for _, spans in before for span in spans):
            if after:
                inbox.put(to_json(after).encode(), "waiting", arrival_ns(file))
            file.unlink(missing_ok=True)


def _contents(inbox: Inbox) -> Iterator[tuple[InboxFile, bytes]]:
    for file in inbox.files():
        with suppress(FileNotFoundError):  # handed on to the shared inbox
            yield file, file.read_bytes()


def _sessions(span: Span) -> Iterator[str | None]:
    for key in SESSION_KEYS:
        with suppress(BadRowError):
            yield read_id(span.attributes.get(key) or span.resource.get(key))

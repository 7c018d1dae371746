"""Taking requests out of an inbox before a run has read them."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from monitor.common.inbox import Inbox, InboxFile, arrival_ns
from monitor.errors import BadRowError
from monitor.sources.inbox import deliveries
from monitor.traces.cells.jsontext import to_json
from monitor.traces.cells.values import read_id
from monitor.traces.spans.assembly import SESSION_KEYS
from monitor.traces.spans.span import Span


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

"""From the rows of one file or query to traces with a time and an id, which is made where a row has none."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple

from monitor.errors import BadRowError, Cause
from monitor.sources.base import MEMORY_PER_SPAN_BYTE, Found, Slice, StoredIds
from monitor.sources.formats.otlp_protobuf import Spans
from monitor.sources.formats.records import Record
from monitor.traces.cells.jsontext import as_text, shown, to_json
from monitor.traces.model import Trace
from monitor.traces.rows.reader import RowReader
from monitor.traces.spans.otlp import decode_logs, decode_spans, is_otlp_json

_A_TIME = re.compile(r'\d[-/.]\d\d?[-/.]\d{1,4}[T, ]+\d\d?:\d\d|":"?[12]\d{9}(?:\d{3}){0,3}[.,"}]')

_SHOWN_BYTES = 4096
_NO_TIME = BadRowError(
    "the row has no time, though others have",
    cause=Cause("source", "They have no time, though others have; was its field renamed? Name it in source.columns."),
)


class Earlier(NamedTuple):
    """The part of a file that was read by earlier runs."""

    rows: Callable[[], Iterable[Any]]  # those that have no id
    stored: StoredIds


class MadeIds:
    """Makes ids for rows that have none: a digest of the row (the stem), and which occurrence of it this is."""

    def __init__(self, first_row: str = "", earlier: Earlier | None = None) -> None:
        self.first_row = first_row
        self._earlier = earlier
        self._seen: Counter[int] = Counter()
        self._waiting: list[tuple[Trace, int, str]] = []

    def add(self, trace: Trace, row: Any) -> None:
        digest = _digest(text := to_json(row))
        self.first_row = self.first_row or f"{digest:x}"
        # Without times, the same words in another file are another request. Its first row tells files apart.
        # A time in a column that is not recognised counts too: it tells requests apart just as well.
        stem = digest if trace.timestamp or _A_TIME.search(text) else _digest(f"{self.first_row} {digest:x}")
        self._waiting.append((trace, digest, f"{stem:024x}"))

    def assign(self) -> None:
        # Counting from the top of the file is dear, and changes nothing unless one of these rows was seen before.
        if self._earlier and self._waiting and self._earlier.stored([f"{stem}-1" for *_, stem in self._waiting]):
            self._seen.update(_digest(to_json(row)) for row in self._earlier.rows())
            self._earlier = None
        for trace, digest, stem in self._waiting:
            self._seen[digest] += 1
            trace.request_id = f"{stem}-{self._seen[digest]}"
        self._waiting = []

    def assign_stems(self) -> list[Trace]:
        """Ids without occurrence numbers, for a caller that counts through more than is read here."""
        waiting, self._waiting = self._waiting, []
        for trace, _, stem in waiting:
            trace.request_id = stem
        return [trace for trace, _, _ in waiting]


class TableIds(MadeIds):
    """Ids from the fields that were read of a row, so that a column added or renamed later changes none."""

    def __init__(self, telling_column: str | None = None) -> None:
        super().__init__(first_row="table")
        self._telling_column = telling_column

    def add(self, trace: Trace, row: Any) -> None:
        content = (trace.timestamp, trace.request_raw, trace.response, trace.error, trace.session_id)
        super().add(trace, (*content, row.get(self._telling_column)))


def _digest(text: str) -> int:
    return int.from_bytes(sha256(text.encode()).digest()[:12])


class RowParser:
    """Turns records into traces. They are pending until `flush` adds them to a slice, with ids and times."""

    def __init__(
        self,
        reader: RowReader,
        origin: str,
        ids: MadeIds | None = None,
        *,
        timed: bool = False,
        must_wait: Callable[[Trace], bool] | None = None,  # asked of a row with no id, which a later run reads again
    ) -> None:
        self.ids = ids or MadeIds()
        self.timed = timed  # some row had a time, in a column of its own
        self.pending: list[Found] = []
        self._reader, self._origin, self._must_wait = reader, origin, must_wait
        self._looked_at_columns = False
        self._duration: str | None = None  # the column
        self._latest: datetime | None = None
        self._unfound: dict[str, str] | None = None  # the user's `columns` that led nowhere in any row so far

    def take(self, record: Record, into: Slice) -> None:
        row = record.row
        into.size += record.size
        into.rows_read += 1
        if isinstance(row, BadRowError):
            into.set_aside(self._origin, record.line, row, record.raw[:_SHOWN_BYTES].decode(errors="replace"))
            return
        try:
            if self._took_spans(record, into):
                return
            trace = self._reader.read(row)
        except BadRowError as error:
            excerpt = record.raw[:_SHOWN_BYTES].decode(errors="replace") or to_json(row)
            into.set_aside(self._origin, record.line, error, excerpt)
            return
        if not self._looked_at_columns and (trace.timestamp or not self.pending):
            self._looked_at_columns = trace.timestamp is not None
            self._look_at_columns(row, into)
        if self._unfound is None or self._unfound:
            here = self._reader.unfound(row)
            self._unfound = {ours: theirs for ours, theirs in (self._unfound or here).items() if ours in here}
        if self._duration and trace.execution_time_ms is None:
            self._note_an_unread_duration(row.get(self._duration), into)
        if trace.request_id is None:
            if self._must_wait and self._must_wait(trace):
                into.rows_read -= 1
                return
            self.ids.add(trace, row)
        self.pending.append(Found(trace, self._origin, record.line))

    def _took_spans(self, record: Record, into: Slice) -> bool:
        spans, rejected = record.row, list[str]()
        if type(spans) is dict and ("resourceSpans" in spans or "resourceLogs" in spans) and is_otlp_json(spans):
            spans = Spans(decode_spans(spans, rejected) + decode_logs(spans))
        if type(spans) is not Spans:
            return False
        into.rows_read += len(rejected) - 1  # its traces are counted when they are put together
        for reason in rejected:
            into.set_aside(self._origin, record.line, reason, reason)
        into.spans.append((spans, self._origin, record.line))
        into.size += record.size * (MEMORY_PER_SPAN_BYTE - 1)
        return True

    def flush(self, into: Slice) -> None:
        self.ids.assign()
        self._latest = self._latest or next((t for found in self.pending if (t := found.trace.timestamp)), None)
        for found in self.pending:
            trace = found.trace
            if trace.timestamp is None and self.timed:
                into.set_aside(found.file, found.line, _NO_TIME, found.excerpt)
                continue
            # Where times come from the responses, a failed request has none. Dated today, it would look like an outage.
            into.found.append(found if trace.timestamp else found._replace(dated=False))
            self._latest = trace.timestamp = trace.timestamp or self._latest
        self.pending = []
        into.note_unfound(self._unfound)
        into.notes += self._reader.take_notes()

    def _look_at_columns(self, row: dict[str, Any], into: Slice) -> None:
        known = self._reader.recognise(row)
        self.timed = self.timed or (self._looked_at_columns and "timestamp" in known)
        self._duration = known.get("execution_time_ms")
        for name in map(as_text, row):
            meanings = into.columns.setdefault(name, [])
            meanings += [
                ours for ours, path in known.items() if f"{path}.".startswith(f"{name}.") and ours not in meanings
            ]

    def _note_an_unread_duration(self, cell: Any, into: Slice) -> None:
        if any(map(str.isdigit, as_text(cell)[:40])):
            into.notes.append(
                f"Durations such as {shown(cell)} in the column {shown(self._duration)} have no clear value or unit, "
                "and are left empty. Write plain numbers; if they are milliseconds, name the column in "
                "source.columns.execution_time_ms."
            )
            self._duration = None

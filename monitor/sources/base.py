"""What all sources share: the context that ingest gives them, the slices that they yield, and column checks."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from monitor.config.source import SourceConfig
from monitor.errors import BadRowError, Cause, Problem, SourceError
from monitor.registry.database import storable_text
from monitor.registry.source_state import EXCERPT_CHARACTERS, BadRow
from monitor.traces.cells.jsontext import clean, listed
from monitor.traces.model import Trace
from monitor.traces.rows.reader import CONTENT, RowReader
from monitor.traces.spans.span import Span
from monitor.traces.usage import Prices

CLOCK_SKEW = timedelta(days=1)  # how far ahead of ours a row's time may be
_LONGEST_WAIT = timedelta(days=31)  # a time that is further ahead is a mistake, and no fast clock's
SLICE_BYTES = 48 * 2**20
SLICE_ROWS = 50_000
MEMORY_PER_SPAN_BYTE = 3  # parsed spans are larger than their file
SLICE_SECONDS = 10  # a slow source still shows progress, and can be stopped
_EARLY = Cause("source", "They are dated over a day ahead, as by a fast clock, and are taken when their time comes.")
_UNREADABLE_FILE = Cause("source", "A file of the source cannot be read.")

# Reads units of work, such as files or queries. It can be pickled, and gives the same rows however they are grouped.
UnitReader = Callable[[Sequence[Any]], Iterator["Slice"]]
Spread = Callable[[UnitReader, Sequence[Any]], Iterator["Slice"]]  # runs a UnitReader on other machines
StoredIds = Callable[[Sequence[str]], Collection[str]]  # which of these request ids are stored


@dataclass(frozen=True, slots=True)
class Context:
    """What a source needs to know of its monitor."""

    home: Path
    cursors: Mapping[str, Any]
    prices: Prices
    earliest: datetime  # older rows will not be kept
    # The next three look at the requests table, which may lack the slice before this one. See warehouse/writer.py.
    stored: StoredIds = lambda _: ()
    ended: Callable[[Sequence[tuple[str, datetime | None]]], Sequence[bool | None]] = lambda rows: [None] * len(rows)
    logged_as: Callable[[Sequence[str], Sequence[datetime]], Mapping[str, list[Trace]]] = lambda *_: {}
    spread: Spread | None = None
    masked: Callable[[list[Span]], list[Span]] = list  # masks spans as the stored ones are masked
    lookback: timedelta = timedelta()

    def read(self, reader: UnitReader, units: Sequence[Any]) -> Iterator["Slice"]:
        if units:
            yield from self.spread(reader, units) if self.spread else reader(units)


class Found(NamedTuple):
    """A request that was read, and the file and line that it came from."""

    trace: Trace  # with its id; without a time only if the source keeps none
    file: str
    line: int | None
    dated: bool = True  # its time is its own, and not a neighbour's or that of its arrival

    @property
    def excerpt(self) -> str:
        """The text to keep if the row is set aside. It starts with the ids, by which `forget` finds it."""
        ids = ", ".join(filter(None, (self.trace.request_id, self.trace.session_id)))
        return f"{ids}: {self.trace.request_raw or self.trace.response or ''}"


@dataclass(slots=True)
class Slice:
    """A part of a source that is stored in one step: first its rows, then the cursors that lie after them."""

    found: list[Found] = field(default_factory=list)
    spans: list[tuple[list[Span], str, int | None]] = field(default_factory=list)  # still to be made into traces
    unnumbered: list[Trace] = field(default_factory=list)  # those found whose made id lacks its occurrence number
    rows_read: int = 0  # rows and traces, counted apart from their outcomes, so that a loss would show
    too_old: int = 0  # from before the look-back period
    bad_rows: list[BadRow] = field(default_factory=list)
    cursors: dict[str, Any] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    size: int = 0
    reread: set[str] = field(default_factory=set)  # files and tables whose rows may be stored under other ids
    pushed: bool = False  # sent to us and kept nowhere else, so stored however old
    when_stored: Callable[[], None] | None = None
    why_empty: str | None = None  # a problem only if the monitor has no row at all
    columns: dict[str, list[str]] = field(default_factory=dict)  # each column of the source, and the fields it fills
    unfound: dict[str, str] | None = None  # the user's `columns` that lead nowhere in any of its rows
    share_read: float = 0.0  # of all that this reading has to do, roughly
    _begun: float = field(default_factory=time.monotonic)

    def is_full(self, rows_to_come: int = 0) -> bool:
        return (
            self.size >= SLICE_BYTES
            or len(self.found) + len(self.bad_rows) + rows_to_come >= SLICE_ROWS
            or time.monotonic() - self._begun > SLICE_SECONDS
        )

    def keep_within(self, earliest: datetime, now: datetime) -> None:
        """Count the rows that are too old, and set aside those from the future until their time has come."""
        latest, kept = now + CLOCK_SKEW, []
        for row in self.found:
            moment = row.trace.timestamp or now
            if moment > latest:
                reason = f"its time, {moment:%Y-%m-%d %H:%M} UTC, is over a day in the future"
                held = row.trace if moment <= now + _LONGEST_WAIT else None
                self.set_aside(row.file, row.line, BadRowError(reason, cause=_EARLY), row.excerpt, held)
            elif moment < earliest and not self.pushed:
                self.too_old += 1
            else:
                kept.append(row)
        self.found = kept

    def note_unfound(self, unfound: dict[str, str] | None) -> None:
        if unfound is not None:
            self.unfound = unfound if self.unfound is None else dict(self.unfound.items() & unfound.items())

    def cannot_read(self, file: str, error: Exception) -> None:
        cause = error.cause if isinstance(error, SourceError) and error.cause != SourceError.cause else _UNREADABLE_FILE
        self.problems.append(Problem(cause, f"Cannot read {file}: {getattr(error, 'strerror', None) or error}."))

    def set_aside(self, file: str, line: int | None, reason: object, content: str, held: Trace | None = None) -> None:
        excerpt = (content[: EXCERPT_CHARACTERS - 1] + "…" if len(content) > EXCERPT_CHARACTERS else content).strip()
        cause = reason.cause if isinstance(reason, BadRowError) and reason.cause.part else None
        self.bad_rows.append(BadRow(clean(file), line, storable_text(str(reason)), storable_text(excerpt), cause, held))


def row_reader(source: SourceConfig, prices: Prices) -> RowReader:
    return RowReader(source.columns, source.timezone, source.date_order, prices)


class UnknownColumnsError(SourceError):
    cause = Cause("source", "No column of the source is recognised as a request or a response; set source.columns.")

    def __init__(self, names: Sequence[str]) -> None:
        self.columns = listed(names)
        super().__init__(
            f"no column was recognised as request, response or trace among: {self.columns}; "
            "name yours in the source's `columns`"
        )


def recognised(reader: RowReader, names: Sequence[str]) -> dict[str, str]:
    """Our field names to a table's columns. Raises unless they hold content, and all that the user mapped."""
    known = reader.recognise(names)
    if not known.keys() & CONTENT:
        raise UnknownColumnsError(names)
    for ours, theirs in reader.unfound(dict.fromkeys(names)).items():
        if ours not in known:
            raise SourceError(f"source.columns.{ours} names {theirs!r}, which is not among: {listed(names)}")
    return known

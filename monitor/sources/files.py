"""Files as a source."""

import time
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import chain, takewhile
from pathlib import Path
from typing import IO, Any

from monitor import secrets
from monitor.config.source import SourceConfig
from monitor.errors import BadRowError, SourceError
from monitor.problems import Cause
from monitor.sources.file_cursors import MARK_BYTES, UNREADABLE, FileCursor, Unit, continues, mark, plan
from monitor.sources.folders import bytes_passed, matching_files, opened
from monitor.sources.formats import Format, format_of
from monitor.sources.formats.records import Position, Reading, Record, Records, StillBeingWrittenError
from monitor.sources.made_ids import Earlier, MadeIds
from monitor.sources.slices import Context, Slice, row_reader
from monitor.sources.taking import Taker
from monitor.traces.jsontext import clean
from monitor.traces.usage import Prices

SETTLED_SECONDS = 15 * 60
Stored = Callable[[Sequence[str]], Collection[str]]


class NoFilesError(SourceError):
    cause = Cause("source", "The source has no file to read.")

    def __init__(self, source: SourceConfig) -> None:
        super().__init__(f"No JSONL, JSON, CSV, Parquet or OTLP file is at {source.url}.")


def check_files(source: SourceConfig, home: Path) -> None:
    if not matching_files(source.location(), home):
        raise NoFilesError(source)


def read_files(source: SourceConfig, context: Context) -> Iterator[Slice]:
    listed, cursors = matching_files(source.location(), context.home), context.cursors
    units, changes = plan(listed, {path: FileCursor(*state) for path, state in cursors.items()})
    if not listed and not units:
        raise NoFilesError(source)  # the cursors stay: a mount that comes back then costs no second reading
    if changes:
        yield Slice(cursors=changes)
    # Going on in a file whose ids are made takes a look at the table, which only this process has.
    here, anywhere = ([unit for unit in units if bool(unit.cursor.first_row) is made] for made in (True, False))
    yield from chain(
        _read_units(source, context.prices, here, context.stored),
        context.read(partial(_read_units, source, context.prices), anywhere),
    )


def _read_units(
    source: SourceConfig, prices: Prices, units: Sequence[Unit], stored: Stored | None = None
) -> Iterator[Slice]:
    shared, current = _Shared(source, prices, units, stored), Slice()
    for unit in units:
        current = yield from _FileReading(unit, shared, current).slices()
        shared.bytes_done += unit.file.size
        if current.is_full():
            yield current
            current = Slice()
    if units:
        yield current


class _Shared:
    """What the files of one reading have in common."""

    def __init__(self, source: SourceConfig, prices: Prices, units: Sequence[Unit], stored: Stored | None) -> None:
        self.url, self.stored = source.url, stored
        self.reader = row_reader(source, prices)
        self.bytes_done, self.bytes_in_all = 0, sum(unit.file.size for unit in units)


class _FileReading:
    """Adds one file's new rows to the slice in hand, and hands each slice on as it fills."""

    def __init__(self, unit: Unit, shared: _Shared, current: Slice) -> None:
        self._file, self._cursor, self._shared, self._slice = unit.file, unit.cursor, shared, current
        self._name = secrets.scrub(clean(unit.file.path), shared.url)
        self._settled = time.time() - unit.file.mtime_ns / 1e9 > SETTLED_SECONDS
        self._taker = Taker(shared.reader, self._name)
        self._last: Record | None = None
        self._head = b""
        self._appended_to = False
        self._format: Format | None = None

    def slices(self) -> Generator[Slice, None, Slice]:
        finished = False
        try:
            with opened(self._file.path) as stream, closing(self._records(stream)) as records:
                taker = self._taker
                for record in records:
                    taker.take(record, self._slice)
                    if record.after:
                        self._last = record
                    if self._slice.is_full(len(taker.held)):
                        self._mark_progress(record.share * self._file.size if record.share else bytes_passed(stream))
                        yield self._cut(finished=False)
                        self._slice = Slice()
            finished = True
        except FileNotFoundError:
            pass  # rotated since it was listed; the next run finds it under its new name
        except (StillBeingWrittenError, SourceError, *UNREADABLE) as error:
            self._report(error)
        self._mark_progress(self._file.size)
        try:
            return self._cut(finished=finished)
        except (SourceError, *UNREADABLE) as error:  # from counting its earlier rows; the cursor stays
            self._report(error)
            return self._slice

    def _mark_progress(self, bytes_read: float) -> None:
        self._slice.share_read = (self._shared.bytes_done + bytes_read) / self._shared.bytes_in_all

    def _report(self, error: Exception) -> None:
        if isinstance(error, StillBeingWrittenError) and error.line:
            self._slice.notes.append(f"{self._name}, line {error.line}: the row is unfinished, and waits for its end.")
        elif isinstance(error, StillBeingWrittenError | EOFError) and not self._settled:
            self._slice.why_empty = f"{self._name} is cut short; it is read when it is whole."
            self._slice.notes.append(self._slice.why_empty)
        else:
            self._slice.cannot_read(self._name, error)

    def _records(self, stream: IO[bytes]) -> Records:
        # The file may have been swapped since the plan was made, so the cursor is checked against what is open.
        if self._cursor.head and not continues(stream, self._cursor):
            self._cursor = FileCursor(followed=self._cursor.followed)
        stream.seek(0)
        self._head = stream.read(MARK_BYTES)
        self._format = format_of(self._file.path, self._head, stream)
        stream.seek(0)
        cursor, shared = self._cursor, self._shared
        self._appended_to = cursor.finished and cursor.offset > 0
        earlier = None
        if shared.stored and cursor.first_row:
            earlier = Earlier(partial(self._rows_without_id, self._format, cursor), shared.stored)
        self._taker = Taker(shared.reader, self._name, MadeIds(cursor.first_row, earlier), timed=cursor.timed)
        return self._format.read(stream, Reading(Position(cursor.offset, cursor.lines), shared.reader, self._settled))

    def _rows_without_id(self, kind: Format, up_to: FileCursor) -> Iterator[Any]:
        reader = self._shared.reader
        with opened(self._file.path) as stream:
            if up_to.head and not continues(stream, up_to):
                raise SourceError("it was replaced while it was read; the next run goes on")
            stream.seek(0)
            with closing(kind.read(stream, Reading(Position(), reader, settled=True))) as records:
                for record in takewhile(lambda record: record.after and record.after.offset <= up_to.offset, records):
                    with suppress(BadRowError):
                        if isinstance(record.row, dict) and reader.read(record.row).request_id is None:
                            yield record.row

    def _cut(self, *, finished: bool) -> Slice:
        self._taker.hand_over(self._slice)
        if not self._appended_to:
            self._slice.reread.add(self._name)
        cursor = self._cursor._replace(size=self._file.size, mtime_ns=self._file.mtime_ns, finished=finished)
        if self._last and self._last.after and self._format:
            cursor = cursor._replace(offset=self._last.after.offset, lines=self._last.after.lines)
            cursor = cursor._replace(timed=self._taker.timed, first_row=self._taker.ids.first_row)
            if self._format.grows:
                head, tail = self._head[: cursor.offset], self._last.raw[-MARK_BYTES:]
                cursor = cursor._replace(head=mark(head), tail=mark(tail))
        self._slice.cursors[self._file.path] = self._cursor = cursor
        return self._slice

"""Reads the new rows of a source's files into slices, each with the cursors that lie after its rows."""

import io
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, takewhile
from pathlib import Path, PurePath
from typing import IO, Any

from monitor.common import s3, secrets
from monitor.config.source import SourceConfig
from monitor.errors import BadRowError, Cause, Problem, SourceError
from monitor.sources.base import Context, Slice, StoredIds, row_reader
from monitor.sources.files.cursors import (
    MARK_BYTES,
    FileCursor,
    FilePlan,
    FileUnit,
    FromTop,
    continues,
    log_name,
    mark,
    starts_alike,
)
from monitor.sources.files.folders import (
    UNREADABLE,
    FileInfo,
    content_of,
    described,
    matching_files,
    neighbours,
    open_as_stored,
    opened,
)
from monitor.sources.formats import COMPRESSION_SUFFIX, DELIMITED, Format, format_of
from monitor.sources.formats.delimited import NoHeaderError, find_header
from monitor.sources.formats.records import (
    Header,
    Position,
    ReadOptions,
    Record,
    Records,
    StillBeingWrittenError,
    WrongEncodingError,
)
from monitor.sources.row_parser import Earlier, MadeIds, RowParser
from monitor.traces.cells.jsontext import WRONG_ENCODING, clean, to_json
from monitor.traces.rows.reader import RowReader
from monitor.traces.usage import Prices

SETTLED_SECONDS = 15 * 60
_BUFFER_BYTES, _BUFFER_SECONDS = 4096, 24 * 3600  # a quiet app may hold the rest of a row in its buffer for hours
_LINES_MISSING = Cause(
    "source", "A log was rotated or deleted and cannot be found, so lines may be missing; keep rotated files beside it."
)


class NoFilesError(SourceError):
    cause = Cause("source", "The source has no file to read.")

    def __init__(self, source: SourceConfig) -> None:
        super().__init__(f"No JSONL, JSON, CSV, Parquet or OTLP file is at {source.url}.")


def check_files(source: SourceConfig, home: Path) -> None:
    if not matching_files(source.location(), home):
        raise NoFilesError(source)


def read_files(source: SourceConfig, context: Context) -> Iterator[Slice]:
    listed = matching_files(location := source.location(), context.home)
    cursors = {path: FileCursor(*state) for path, state in context.cursors.items()}
    plan = FilePlan(listed, cursors, location, source.encoding)
    if not plan.files:
        raise NoFilesError(source)  # the cursors stay: a mount that comes back then costs no second reading
    reader, units = row_reader(source, context.prices), plan.units()
    problems = [
        Problem(
            _LINES_MISSING,
            f"{clean(path)} was rotated, emptied or deleted, and is not found in its folder or below. Lines after line "
            f"{cursor.lines:,} may be missing. If you have the file, put it back as {clean(PurePath(path).name)}.1.",
        )
        for path, cursor in plan.unfound.items()
        if not (path in plan.files and _is_rewritten(path, cursor, reader, source.encoding))
    ]
    if changes := plan.changes():
        yield Slice(cursors=changes, problems=problems)
    # To go on in a file whose ids are made takes a look at the requests table, which only this process has open.
    here, anywhere = ([unit for unit in units if bool(unit.cursor.first_row) is made] for made in (True, False))
    yield from chain(
        _read_units(source, context.prices, here, context.stored),
        context.read(partial(_read_units, source, context.prices), anywhere),
    )


def _is_rewritten(path: str, before: FileCursor, reader: RowReader, encoding: str) -> bool:
    """Whether the file was edited, trimmed or exported again: it still has its first rows, or the last one read."""
    with suppress(StillBeingWrittenError, SourceError, *UNREADABLE), opened(path, encoding) as stream:
        if starts_alike(stream, before):
            stream.seek(0)
            return stream.read(1) != b"\0"  # any log that was truncated under its writer starts so
        stream.seek(0)
        kind = format_of(path, stream.read(MARK_BYTES), stream)
        stream.seek(0)
        with closing(kind.read(stream, ReadOptions(Position(), reader, settled=True))) as records:
            return bool(before.last_row) and any(_row_mark(record, reader) == before.last_row for record in records)
    return False


def _row_mark(record: Record, reader: RowReader) -> str:
    try:
        trace = reader.read(record.row)
    except BadRowError:
        return ""
    return mark(to_json((trace.timestamp, trace.request)).encode())


def _read_units(
    source: SourceConfig, prices: Prices, units: Sequence[FileUnit], stored: StoredIds | None = None
) -> Iterator[Slice]:
    shared, current = _SharedState(source, prices, units, stored), Slice()
    for unit in units:
        current = yield from _FileReading(unit, shared, current).slices()
        shared.bytes_done += unit.file.size
        if current.is_full():
            yield current
            current = Slice()
    if units:
        yield current


class _SharedState:
    """The settings, progress and CSV headers that the files of one reading share."""

    def __init__(
        self, source: SourceConfig, prices: Prices, units: Sequence[FileUnit], stored: StoredIds | None
    ) -> None:
        self.url, self.encoding, self.stored = source.url, source.encoding, stored
        self.reader = row_reader(source, prices)
        self.bytes_done, self.bytes_in_all = 0, sum(unit.file.size for unit in units)
        self._headers: dict[PurePath, Header | None] = {}

    def header_beside(self, path: str) -> Header | None:
        """The CSV header of the latest file that has one, among those rotated from the same log."""
        log = PurePath(path).parent / log_name(path)
        if log not in self._headers:
            rotated = [file for file in neighbours([path]) if log_name(file.path) == log.name]
            headers = map(self._header_in, sorted(rotated, key=lambda file: -file.mtime_ns))
            self._headers[log] = next(filter(None, headers), None)
        return self._headers[log]

    def _header_in(self, file: FileInfo) -> Header | None:
        with suppress(SourceError, *UNREADABLE), opened(file.path, self.encoding) as stream:
            if header := find_header(stream, ReadOptions(Position(), self.reader, settled=True)):
                return Header(header.names, header.delimiter)
        return None


class _FileReading:
    """Adds one file's new rows to the slice in hand, and hands each slice on as it fills."""

    def __init__(self, unit: FileUnit, shared: _SharedState, current: Slice) -> None:
        self._file, self._cursor, self._shared, self._slice = unit.file, unit.cursor, shared, current
        self._name = secrets.scrub(clean(unit.file.path), shared.url)
        patience = SETTLED_SECONDS if unit.file.size % _BUFFER_BYTES else _BUFFER_SECONDS
        self._settled = time.time() - unit.file.mtime_ns / 1e9 > patience
        self._parser = RowParser(shared.reader, self._name)
        self._last: Record | None = None
        self._head = b""
        self._format: Format | None = None
        self._misencoded = self._not_ascii = 0  # rows
        self._from_top = bool(unit.cursor.from_top or not unit.cursor.offset)

    def slices(self) -> Generator[Slice, None, Slice]:
        path, finished = self._file.path, False
        # A log whose writer flushes at any byte always ends in half a row, yet has been read to its end.
        went_on = self._cursor.from_top == "waiting" and not self._cursor.is_of(self._file)
        ends_in_half_a_row = False
        try:
            with open_as_stored(path) as stored, closing(self._records(stored)) as records:
                for record in records:
                    self._take(record)
                    if self._slice.is_full(len(self._parser.pending)):
                        self._mark_progress(record.share * self._file.size if record.share else stored.tell())
                        yield self._with_cursor(finished=False, from_top="reading")
                        self._slice = Slice()
            finished = True
        except FileNotFoundError:
            return self._slice  # rotated since it was listed; with its cursor, the next run finds it again
        except (StillBeingWrittenError, SourceError, *UNREADABLE) as error:
            ends_in_half_a_row = isinstance(error, StillBeingWrittenError) and bool(error.line)
            self._report(error)
        self._report_an_encoding()
        self._mark_progress(self._file.size)
        try:
            if ends_in_half_a_row:
                return self._with_cursor(finished=False, from_top="" if went_on else "waiting")
            return self._with_cursor(finished=finished, from_top="" if finished else "reading")
        except (SourceError, *UNREADABLE) as error:  # from counting its earlier rows; the cursor stays
            self._report(error)
            return self._slice

    def _take(self, record: Record) -> None:
        self._parser.take(record, self._slice)
        if record.after:
            self._last = record
        if not record.raw.isascii():
            self._not_ascii += 1
            self._misencoded += isinstance(record.row, BadRowError) and record.row.cause == WRONG_ENCODING

    def _mark_progress(self, bytes_read: float) -> None:
        self._slice.share_read = (self._shared.bytes_done + bytes_read) / self._shared.bytes_in_all

    def _report(self, error: Exception) -> None:
        if isinstance(error, StillBeingWrittenError) and error.line:
            self._slice.notes.append(
                f"{self._name}, line {error.line}: the row may be unfinished, and waits for its end. "
                f"It is read once a newline follows it, or after {SETTLED_SECONDS // 60} minutes without a change."
            )
        elif isinstance(error, StillBeingWrittenError | EOFError) and not self._settled:
            self._slice.why_empty = f"{self._name} is cut short; it is read when it is whole."
            self._slice.notes.append(self._slice.why_empty)
        else:
            self._slice.cannot_read(self._name, error)

    def _report_an_encoding(self) -> None:
        """One damaged line, or a few among many that are sound, is no sign of another encoding."""
        if self._misencoded >= (1 if self._format is DELIMITED else 2) and 2 * self._misencoded > self._not_ascii:
            self._report(WrongEncodingError(f"its text is in another encoding (rows set aside: {self._misencoded:,})"))

    def _records(self, stored: io.BufferedReader) -> Records:
        path, shared = self._file.path, self._shared
        stream = content_of(stored, path, shared.encoding)
        # The file may have been swapped since the plan was made, so the cursor is checked against what is open.
        if self._cursor.head and not continues(stream, self._cursor):
            if not s3.is_s3(path) and described([path]) != [self._file]:
                raise FileNotFoundError
            self._cursor = FileCursor(followed=self._cursor.followed, header=self._cursor.header)
            self._from_top = True
        stream.seek(0)
        self._head = stream.read(MARK_BYTES)
        self._format = format_of(path, self._head, stream)
        cursor = self._cursor
        options = ReadOptions(Position(cursor.offset, cursor.lines), shared.reader, self._settled)
        if self._format is DELIMITED:
            # An object is stored whole, and a compressed file says where it ends.
            settled = self._settled or s3.is_s3(path) or bool(COMPRESSION_SUFFIX.search(path))
            options = replace(options, settled=settled, cut_off=cursor.log == "rotated")
            if header := self._header(stream, options):
                options = replace(options, header=header)
                self._cursor = cursor._replace(header=[header.delimiter, *map(clean, header.names)])
        earlier = None
        if shared.stored and cursor.first_row:
            earlier = Earlier(partial(self._rows_without_id, self._format, options, cursor), shared.stored)
        self._parser = RowParser(shared.reader, self._name, MadeIds(cursor.first_row, earlier), timed=cursor.timed)
        stream.seek(0)
        return self._format.read(stream, options)

    def _header(self, stream: IO[bytes], options: ReadOptions) -> Header | None:
        """The file's own CSV header, or else the one that it had before it was truncated."""
        kept = self._cursor.header
        try:
            return find_header(stream, options, Header(list(kept[1:]), kept[0]) if kept else None)
        except NoHeaderError:
            if kept or not (rotated := self._shared.header_beside(self._file.path)):
                raise
            return find_header(stream, options, rotated)

    def _rows_without_id(self, kind: Format, options: ReadOptions, up_to: FileCursor) -> Iterator[Any]:
        with opened(self._file.path, self._shared.encoding) as stream:
            if up_to.head and not continues(stream, up_to):
                raise SourceError("it was replaced while it was read; the next run goes on")
            stream.seek(0)
            with closing(kind.read(stream, replace(options, start=Position(), settled=True))) as records:
                for record in takewhile(lambda record: record.after and record.after.offset <= up_to.offset, records):
                    with suppress(BadRowError):
                        if isinstance(record.row, dict) and options.reader.read(record.row).request_id is None:
                            yield record.row

    def _with_cursor(self, *, finished: bool, from_top: FromTop) -> Slice:
        """The slice in hand, completed by the pending rows and the file's cursor after them."""
        self._parser.flush(self._slice)
        if self._from_top:
            self._slice.reread.add(self._name)
        cursor = self._cursor._replace(size=self._file.size, mtime_ns=self._file.mtime_ns, finished=finished)
        cursor = cursor._replace(from_top=from_top if self._from_top else "")
        if self._last and self._last.after and self._format:
            cursor = cursor._replace(offset=self._last.after.offset, lines=self._last.after.lines)
            cursor = cursor._replace(timed=self._parser.timed, first_row=self._parser.ids.first_row)
            if self._format.grows:
                head, tail = self._head[: cursor.offset], self._last.raw[-MARK_BYTES:]
                last_row = _row_mark(self._last, self._shared.reader) or cursor.last_row
                cursor = cursor._replace(head=mark(head), tail=mark(tail), last_row=last_row)
        self._slice.cursors[self._file.path] = self._cursor = cursor
        return self._slice

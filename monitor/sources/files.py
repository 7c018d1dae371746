"""Files as a source."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import IO

from monitor import secrets
from monitor.config.source import SourceConfig
from monitor.errors import BadRowError, SourceError
from monitor.sources.file_cursors import MARK_BYTES, UNREADABLE, FileCursor, Unit, continues, mark, plan
from monitor.sources.folders import matching_files, opened
from monitor.sources.formats import Format, format_of
from monitor.sources.formats.records import Position, Reading, Record, Records, StillBeingWrittenError
from monitor.sources.slices import Context, Found, MadeIds, Slice, row_reader
from monitor.traces.jsontext import clean, to_json
from monitor.traces.model import Trace
from monitor.traces.rows import RowReader

SETTLED_SECONDS = 15 * 60


def missing_files(source: SourceConfig, home: Path) -> str | None:
    if matching_files(secrets.expand(source.url), home):
        return None
    return f"No JSONL, JSON, CSV or Parquet file is at {source.url}."


def read_files(source: SourceConfig, context: Context) -> Iterator[Slice]:
    home, cursors = context.home, context.cursors
    listed = matching_files(secrets.expand(source.url), home)
    units, changes = plan(listed, {path: FileCursor(*state) for path, state in cursors.items()})
    if not listed and not units:
        # The cursors stay: a mount that comes back then costs no second reading.
        yield Slice(problems=[missing_files(source, home) or ""])
        return
    reader, current = row_reader(source, context.prices), Slice(cursors=changes)
    for unit in units:
        current = yield from _FileReading(unit, reader, current).slices()
    yield current


class _FileReading:
    """Adds one file's new rows to the slice in hand, and hands each slice on as it fills."""

    def __init__(self, unit: Unit, reader: RowReader, current: Slice) -> None:
        self._path, self._name, self._reader, self._slice = unit.file.path, clean(unit.file.path), reader, current
        self._file, self._cursor = unit.file, unit.cursor
        self._found: list[Found] = []
        self._last: Record | None = None
        self._head = b""
        self._format: Format | None = None

    def slices(self) -> Generator[Slice, None, Slice]:
        finished = False
        try:
            with opened(self._path) as stream, closing(self._records(stream)) as records:
                for record in records:
                    self._take(record)
                    if self._slice.is_full(len(self._found)):
                        yield self._cut(finished=False)
                        self._slice = Slice()
            finished = True
        except StillBeingWrittenError as error:
            self._slice.notes.append(f"{self._name}, line {error.line}: the row is unfinished, and waits for its end.")
        except FileNotFoundError:
            pass  # rotated since it was listed; the next run finds it under its new name
        except (SourceError, *UNREADABLE) as error:
            self._slice.problems.append(f"Cannot read {self._name}: {getattr(error, 'strerror', None) or error}.")
        return self._cut(finished=finished)

    def _records(self, stream: IO[bytes]) -> Records:
        # The file may have been swapped since the plan was made, so the cursor is checked against what is open.
        if self._cursor.head and not continues(stream, self._cursor):
            self._cursor = FileCursor(followed=self._cursor.followed)
        stream.seek(0)
        self._head = stream.read(MARK_BYTES)
        self._format = format_of(self._path, self._head, stream)
        stream.seek(0)
        settled = time.time() - self._file.mtime_ns / 1e9 > SETTLED_SECONDS
        self._reading = Reading(Position(self._cursor.offset, self._cursor.lines), self._reader, settled)
        return self._format.read(stream, self._reading)

    def _take(self, record: Record) -> None:
        self._slice.size += record.size
        if record.after:
            self._last = record
        try:
            trace = self._read(record)
        except BadRowError as error:
            shown = record.raw[:4096].decode(errors="replace") or ("" if record.row is error else to_json(record.row))
            self._slice.set_aside(self._name, record.line, error, shown)
            return
        if trace.request_id is None:
            trace.request_id = self._ids.next_for(record.row, timed=trace.timestamp is not None)
        self._found.append(Found(trace, self._name, record.line))

    def _read(self, record: Record) -> Trace:
        if isinstance(record.row, BadRowError):
            raise record.row
        return self._reader.read(record.row)

    @cached_property
    def _ids(self) -> MadeIds:
        """A row's occurrence number counts from the top of the file, wherever this reading began."""
        ids, start = MadeIds(), self._reading.start
        if start.offset and self._format:
            again = replace(self._reading, start=Position(), settled=True)
            with opened(self._path) as stream, closing(self._format.read(stream, again)) as records:
                for record in takewhile(lambda record: record.after and record.after.offset <= start.offset, records):
                    with suppress(BadRowError):
                        if self._read(record).request_id is None:
                            ids.count(record.row)
        return ids

    def _cut(self, *, finished: bool) -> Slice:
        cursor = self._cursor._replace(size=self._file.size, mtime_ns=self._file.mtime_ns, finished=finished)
        if self._last and self._last.after and self._format:
            cursor = cursor._replace(offset=self._last.after.offset, lines=self._last.after.lines)
            if self._format.grows:
                cursor = cursor._replace(
                    head=mark(self._head[: cursor.offset]), tail=mark(self._last.raw[-MARK_BYTES:])
                )
        timed = cursor.timed or any(found.trace.timestamp for found in self._found)
        for found in self._found:
            if timed and found.trace.timestamp is None:
                reason = "the row has no time, though others in the file have"
                self._slice.set_aside(found.file, found.line, reason, found.trace.request_raw or "")
            else:
                self._slice.found.append(found)
        self._found = []
        self._slice.cursors[self._path] = self._cursor = cursor._replace(timed=timed)
        return self._slice

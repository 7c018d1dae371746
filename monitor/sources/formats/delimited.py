"""CSV and its kin, as programs and spreadsheets save them."""

import csv
import io
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO

from monitor.errors import BadRowError, SourceError
from monitor.sources.formats.records import (
    LARGEST_ROW_BYTES,
    ROW_TOO_LARGE,
    Position,
    Reading,
    Record,
    Records,
    StillBeingWrittenError,
)
from monitor.sources.tables import CONTENT, nothing_recognised
from monitor.traces.decimal_commas import RowWithDecimalCommas, has_decimal_commas
from monitor.traces.rows import RowReader

HEADER_SEARCH_LINES = 30
_ROWS_THAT_SHOW_THE_DECIMAL_MARK = 200
_DELIMITERS = ",;\t|"


class _EndOfHugeLine(str):
    skipped_bytes = 0


class _Lines:
    """Feeds csv.reader, and remembers the lines of the row in hand, to know its bytes or to take them back."""

    def __init__(self, stream: IO[bytes], start: Position) -> None:
        stream.seek(start.offset)
        self._text = io.TextIOWrapper(stream, "utf-8", errors="surrogateescape", newline="")
        self._given_back: list[str] = []
        self._taken: list[str] = []
        self._size = 0
        self.position = start
        self.ran_out = False

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        line = self._given_back.pop() if self._given_back else self._read_line()
        if not line:
            self.ran_out = True
            raise StopIteration
        self._taken.append(line)
        self._size += len(line)
        if self._size > LARGEST_ROW_BYTES or isinstance(line, _EndOfHugeLine):
            raise csv.Error(ROW_TOO_LARGE)
        return line.removeprefix("\ufeff")

    def _read_line(self) -> str:
        line, skipped = self._text.readline(LARGEST_ROW_BYTES), 0
        if len(line) < LARGEST_ROW_BYTES:
            return line
        while not line.endswith(("\n", "\r")) and (rest := self._text.readline(2**20)):
            line, skipped = rest, skipped + len(line.encode("utf-8", "surrogateescape"))
        end = _EndOfHugeLine(line)
        end.skipped_bytes = skipped
        return end

    def finish_row(self, *, first_line_only: bool = False) -> bytes:
        if first_line_only:
            self._given_back += reversed(self._taken[1:])
            del self._taken[1:]
        raw = "".join(self._taken).encode("utf-8", "surrogateescape")
        size = len(raw) + sum(line.skipped_bytes for line in self._taken if isinstance(line, _EndOfHugeLine))
        self.position = Position(self.position.offset + size, self.position.lines + len(self._taken))
        self._taken, self._size, self.ran_out = [], 0, False
        return raw

    def release(self) -> None:
        self._text.detach()


@dataclass(frozen=True, slots=True)
class _Header:
    names: list[str]
    delimiter: str
    after: Position
    row_type: type[dict[str, str]] = dict


def read_delimited(stream: IO[bytes], reading: Reading) -> Records:
    csv.field_size_limit(max(csv.field_size_limit(), LARGEST_ROW_BYTES + 1))
    if header := _find_header(stream, reading.reader):
        if _has_decimal_commas(stream, header, reading.reader):
            header = replace(header, row_type=RowWithDecimalCommas)
        lines = _Lines(stream, max(reading.start, header.after))
        try:
            yield from _records(lines, header, reading)
        finally:
            lines.release()


def _has_decimal_commas(stream: IO[bytes], header: _Header, reader: RowReader) -> bool:
    """Spreadsheets part cells by semicolons where the comma is the decimal mark."""
    lines = _Lines(stream, header.after)
    try:
        first = islice(_records(lines, header, Reading(header.after, reader, True)), _ROWS_THAT_SHOW_THE_DECIMAL_MARK)
        rows = (record.row for record in first if isinstance(record.row, dict))
        return has_decimal_commas(rows, reader.recognise(header.names), by_default=header.delimiter == ";")
    finally:
        lines.release()


def _records(lines: _Lines, header: _Header, reading: Reading) -> Records:
    rows = csv.reader(lines, delimiter=header.delimiter, strict=True, skipinitialspace=True)
    while True:
        line = lines.position.lines + 1
        row: dict[str, str] | BadRowError | None
        try:
            cells = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            if lines.ran_out and not reading.settled:
                raise StillBeingWrittenError(line) from None
            # A stray quote swallows the lines after it, which are rows of their own.
            raw = lines.finish_row(first_line_only=True)
            row = BadRowError(str(error) if str(error) == ROW_TOO_LARGE else f"a quote is out of place ({error})")
        else:
            raw = lines.finish_row()
            row = _as_row(cells, header, raw)
        if row is None:
            continue
        if raw.endswith((b"\n", b"\r")):
            yield Record(line, row, raw, len(raw), lines.position)
        # Editors end a file without a newline. A file that has grown since the last run has a writer instead.
        elif reading.settled or (isinstance(row, dict) and not reading.start.offset):
            yield Record(line, row, raw, len(raw), None)
            return
        else:
            raise StillBeingWrittenError(line)


def _as_row(cells: list[str], header: _Header, raw: bytes) -> dict[str, str] | BadRowError | None:
    names = header.names
    if not any(map(str.strip, cells)) or cells == names:
        return None
    if len(cells) < len(_without_trailing_blanks(names)) or len(_without_trailing_blanks(cells)) > len(names):
        return BadRowError(f"the row has {len(cells)} cells, and the header has {len(names)}")
    try:
        raw.decode()
    except UnicodeDecodeError:
        return BadRowError("the text is not UTF-8; save the file as CSV UTF-8")
    return header.row_type(zip(names, cells, strict=False))


def _without_trailing_blanks(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def _find_header(stream: IO[bytes], reader: RowReader) -> _Header | None:
    """The line and delimiter under which most columns are recognised. Lines above it are a title."""
    lines = _Lines(stream, Position())
    candidates: list[_Header] = []
    wrapped, start = "", 0
    try:
        for _, text in zip(range(HEADER_SEARCH_LINES), lines, strict=False):
            lines.finish_row()
            start = start if wrapped else len(candidates)
            for delimiter in _DELIMITERS if text.strip() else "":
                names = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
                candidates.append(_Header(names, delimiter, lines.position))
            # A name that was wrapped in a spreadsheet's cell goes on in the next line.
            if wrapped or text.count('"') % 2:
                wrapped += text
                if not wrapped.count('"') % 2:
                    for delimiter in _DELIMITERS:
                        rows = csv.reader(io.StringIO(wrapped, newline=""), delimiter=delimiter, skipinitialspace=True)
                        if len(whole := list(rows)) == 1:
                            candidates.insert(start, _Header(whole[0], delimiter, lines.position))
                    wrapped = ""
    except csv.Error:
        pass  # a huge row ends the search, and is set aside when its turn comes
    finally:
        lines.release()
    if not candidates:
        return None
    scored = [(reader.recognise(header.names), header) for header in candidates]
    usable = [(len(known), header) for known, header in scored if CONTENT & known.keys()]
    if not usable:
        widest = max(candidates[: 5 * len(_DELIMITERS)], key=lambda header: len(header.names))
        raise nothing_recognised(widest.names)
    header = max(usable, key=lambda pair: pair[0])[1]
    known = reader.recognise(header.names).values()
    if twice := next((name for name in known if header.names.count(name) > 1), None):
        raise SourceError(f"two columns are named {twice!r}; rename one")
    return header

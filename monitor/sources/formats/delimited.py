"""CSV and its kin, as programs and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from itertools import islice
from typing import IO

from monitor.common.process_state import shared_change
from monitor.errors import BadRowError, Cause, SourceError
from monitor.sources.base import UnknownColumnsError
from monitor.sources.formats.records import (
    LARGEST_ROW_BYTES,
    Header,
    Position,
    ReadOptions,
    Record,
    Records,
    StillBeingWrittenError,
    WrongEncodingError,
    row_too_large,
)
from monitor.traces.cells.jsontext import MISENCODED, WRONG_ENCODING, clean
from monitor.traces.cells.values import read_count, read_id
from monitor.traces.rows.columns import RowWithDecimalCommas, has_decimal_commas
from monitor.traces.rows.reader import CONTENT, RowReader

HEADER_SEARCH_LINES = 30
_ROWS_THAT_SHOW_THE_DECIMAL_MARK = 200
_DELIMITERS = ",;\t|"
_TIME = re.compile(r"\d[-/.]\d\d?[-/.]\d.{0,8}\d:\d\d|^\d{10}")
_NOT_A_NAME = re.compile(r"^[\d\W]*\d[\d\W]*$|\d{3}|[?!@{]|\w \w+\.$|\S+(?: \S+){5}|.{61}")
_STRAY_QUOTE = Cause("source", "They have a quote out of place; write the file with a CSV library.")
_CELL_COUNT = Cause("source", "They have more or fewer cells than the header; start a new file when columns change.")
_CUT_OFF = Cause("source", "They were cut in two when the log was rotated; have the app flush whole rows.")


class NoHeaderError(SourceError):
    cause = Cause("source", "A CSV file has no header that is recognised; add one, or set source.columns.")


class _RowTooLargeError(csv.Error):
    pass


class _EndOfHugeLine(str):  # stands for a line that is too long to hold
    skipped_bytes = 0


@shared_change
def _long_cells_allowed() -> Iterator[None]:
    before = csv.field_size_limit(max(csv.field_size_limit(), LARGEST_ROW_BYTES + 1))
    yield
    csv.field_size_limit(before)


class _Lines:
    """Feeds csv.reader, and remembers the lines of the row in hand, to know its bytes or to take them back."""

    def __init__(self, stream: IO[bytes], start: Position) -> None:
        self._undo = ExitStack()
        self._undo.enter_context(_long_cells_allowed())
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
            raise _RowTooLargeError
        return line.lstrip("\ufeff\0")  # a log truncated under its writer starts with NULs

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

    def close(self) -> None:
        self._undo.close()
        self._text.detach()


def read_delimited(stream: IO[bytes], options: ReadOptions) -> Records:
    if header := options.header or find_header(stream, options):
        first = _first_rows(stream, header, options.reader, _ROWS_THAT_SHOW_THE_DECIMAL_MARK)
        # Spreadsheets part cells by semicolons where the comma is the decimal mark.
        commas = has_decimal_commas(first, options.reader.recognise(header.names), by_default=header.delimiter == ";")
        with closing(_Lines(stream, max(options.start, header.after))) as lines:
            for record in _records(lines, header, options, RowWithDecimalCommas if commas else dict):
                if not (record.after or options.cut_off) and _ends_in_half_a_status(record.row, first, options.reader):
                    raise StillBeingWrittenError(record.line)
                yield record


def _ends_in_half_a_status(row: object, first_rows: list[dict[str, str]], reader: RowReader) -> bool:
    """Whether the last cell is a status such as 5 where other rows have three digits, and so is unfinished."""
    if not isinstance(row, dict) or reader.recognise(row).get("status_code") != (last := next(reversed(row))):
        return False
    lengths = {len(other.get(last, "")) for other in first_rows if other != row}
    return row[last].isdigit() and len(row[last]) < 3 and lengths - {0} == {3}


def _first_rows(stream: IO[bytes], header: Header, reader: RowReader, count: int) -> list[dict[str, str]]:
    """Those of the first `count` rows that have the header's number of cells."""
    with closing(_Lines(stream, header.after)) as lines:
        records = islice(_records(lines, header, ReadOptions(header.after, reader, settled=True), dict), count)
        return [record.row for record in records if isinstance(record.row, dict)]


def _records(lines: _Lines, header: Header, options: ReadOptions, row_type: type[dict[str, str]]) -> Records:
    rows = csv.reader(lines, delimiter=header.delimiter, strict=True, skipinitialspace=True)
    while True:
        line = lines.position.lines + 1
        row: dict[str, str] | BadRowError | None
        try:
            cells = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            if lines.ran_out and not options.settled:
                raise StillBeingWrittenError(line) from None
            # A stray quote swallows the lines after it, which are rows of their own.
            raw = lines.finish_row(first_line_only=True)
            stray = BadRowError(f"a quote is out of place ({error})", cause=_STRAY_QUOTE)
            row = row_too_large() if isinstance(error, _RowTooLargeError) else stray
        else:
            raw = lines.finish_row()
            row = _as_row(cells, header.names, raw, row_type)
        if row is None:
            continue
        if raw.endswith((b"\n", b"\r")):
            yield Record(line, row, raw, len(raw), lines.position)
            continue
        # Some programs end a file without a newline, and others have flushed only a part of this row.
        if not (isinstance(row, dict) and _reads_as_whole(row, options.reader)):
            if not options.settled:
                raise StillBeingWrittenError(line)
            if options.cut_off:
                row = BadRowError("the log was rotated in the middle of this row", cause=_CUT_OFF)
        yield Record(line, row, raw, len(raw), None)
        return


def _reads_as_whole(row: dict[str, str], reader: RowReader) -> bool:
    """Whether more of its last cell could change neither what is stored of the row, nor an id that is made from it."""
    known, (last, cell) = reader.recognise(row), next(reversed(row.items()))
    if not read_id(row.get(known["request_id"]) if "request_id" in known else None):
        return not (last or cell)  # the empty cell after a delimiter that ends each line
    return reader.ignores(row, last) or (last == known.get("status_code") and (read_count(cell) or 0) >= 100)


def _as_row(
    cells: list[str], names: list[str], raw: bytes, row_type: type[dict[str, str]]
) -> dict[str, str] | BadRowError | None:
    if not any(map(str.strip, cells)) or cells == names:
        return None
    if len(cells) < len(_without_trailing_blanks(names)) or len(_without_trailing_blanks(cells)) > len(names):
        return BadRowError(f"the row has {len(cells)} cells, and the header has {len(names)}", cause=_CELL_COUNT)
    try:
        raw.decode()
    except UnicodeDecodeError:
        return BadRowError(MISENCODED, cause=WRONG_ENCODING)
    return row_type(zip(names, cells, strict=False))


def _without_trailing_blanks(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def find_header(stream: IO[bytes], options: ReadOptions, earlier: Header | None = None) -> Header | None:
    """The line and delimiter under which most columns are recognised. Lines above it are a title.

    `earlier` is the header that the log had, for a writer that goes on with none after the file was truncated.
    """
    reader, candidates = options.reader, _candidates(stream, options.settled)
    if not candidates:
        return earlier
    usable = [header for header in candidates if _may_be_header(header, candidates, reader)]
    header = max(usable, key=lambda header: len(reader.recognise(header.names)), default=None)
    if earlier and _goes_on_under(earlier, header, stream, reader):
        return earlier
    if not header:
        names = max(candidates[: 5 * len(_DELIMITERS)], key=lambda header: len(header.names)).names
        if any(clean(name) != name for name in names):
            raise WrongEncodingError("the text is in another encoding")
        # What may be a customer's words is not quoted.
        if any(map(_NOT_A_NAME.search, names)) or (earlier and len(names) == len(earlier.names)):
            raise NoHeaderError(
                "no row at its top is a header with a column such as `question`; "
                "add one, or name your columns in source.columns"
            )
        raise UnknownColumnsError(names)
    known = reader.recognise(header.names).values()
    if twice := next((name for name in known if header.names.count(name) > 1), None):
        raise SourceError(f"two columns are named {twice!r}; rename one")
    return header


def _candidates(stream: IO[bytes], settled: bool) -> list[Header]:
    """The possible headers: each of the first lines, split by each delimiter."""
    candidates: list[Header] = []
    wrapped, start = "", 0
    # A huge row ends the search, and is set aside when its turn comes.
    with closing(_Lines(stream, Position())) as lines, suppress(csv.Error):
        for _, text in zip(range(HEADER_SEARCH_LINES), lines, strict=False):
            lines.finish_row()
            if not (candidates or settled or text.endswith(("\n", "\r"))):
                raise StillBeingWrittenError(lines.position.lines)
            start = start if wrapped else len(candidates)
            for delimiter in _DELIMITERS if text.strip() else "":
                names = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
                candidates.append(Header(names, delimiter, lines.position))
            # A name that was wrapped in a spreadsheet's cell goes on in the next line.
            if wrapped or text.count('"') % 2:
                wrapped += text
                if not wrapped.count('"') % 2:
                    for delimiter in _DELIMITERS:
                        rows = csv.reader(io.StringIO(wrapped, newline=""), delimiter=delimiter, skipinitialspace=True)
                        if len(whole := list(rows)) == 1:
                            candidates.insert(start, Header(whole[0], delimiter, lines.position))
                    wrapped = ""
    return candidates


def _may_be_header(header: Header, candidates: list[Header], reader: RowReader) -> bool:
    """Whether the line can be the header. A data row cannot, even if a cell holds a word such as `answer`."""
    known = reader.recognise(header.names)
    if not known.keys() & CONTENT or any(map(_TIME.search, header.names)):
        return False
    above = (line.names for line in candidates if line.after < header.after)
    wider = (cells for cells in above if len(_without_trailing_blanks(cells)) > max(2, len(header.names) - 1))
    return len(known) > 1 or not any(_NOT_A_NAME.search(cell) for cells in wider for cell in cells)


def _goes_on_under(earlier: Header, own: Header | None, stream: IO[bytes], reader: RowReader) -> bool:
    """Whether the file starts with a row of data that fits the earlier header, and not with a title or a header."""
    if own and own.names != earlier.names and (own.after.lines == 1 or len(reader.recognise(own.names)) > 1):
        return False
    # The first may be the rest of a row that the truncation cut.
    rows = _first_rows(stream, earlier, reader, HEADER_SEARCH_LINES if own is None else 1)
    if not rows or (own and 2 * sum(map(bool, rows[0].values())) <= len(earlier.names)):
        return False
    if (time := reader.recognise(earlier.names).get("timestamp", "")) and time in rows[0]:
        return any(map(str.isdigit, rows[0][time]))
    return any(_NOT_A_NAME.search(cell) or cell.endswith(".") for cell in rows[0].values())

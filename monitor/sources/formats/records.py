"""What the reader of a file format is given, and the records and errors that it gives back."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

from monitor.errors import BadRowError, Cause, SourceError
from monitor.traces.rows.reader import RowReader

LARGEST_ROW_BYTES = 32 * 2**20
LARGEST_DOCUMENT_BYTES = 256 * 2**20
TOO_LARGE = Cause("source", "They are larger than 32 MB; log less of each request, such as no attachments.")


def row_too_large() -> BadRowError:
    return BadRowError(f"the row is larger than {LARGEST_ROW_BYTES // 2**20} MB", cause=TOO_LARGE)


class Position(NamedTuple):
    offset: int = 0  # bytes in a file of lines; rows in any other
    lines: int = 0


class Header(NamedTuple):
    """The header row of a CSV file."""

    names: list[str]
    delimiter: str
    after: Position = Position()  # where the rows start


class Record(NamedTuple):
    line: int | None
    row: Any  # or the BadRowError that says why there is none
    raw: bytes
    size: int
    after: Position | None  # None where more may yet be written to this row, so that it is to be read again
    share: float | None = None  # of the file that lies before it, where the stream's position does not tell


Records = Generator[Record, None, None]


@dataclass(frozen=True, slots=True)
class ReadOptions:
    start: Position
    reader: RowReader
    settled: bool  # the file has long been unchanged, so a broken end is not a write in progress
    header: Header | None = None  # if it was found already
    cut_off: bool = False  # the file is a rotated log, so a last row with no line end went on in the next file


class WrongEncodingError(SourceError):
    cause = Cause("source", "A file's text is in another encoding, such as Excel's cp1252; set source.encoding.")

    def __init__(self, finding: str, likely: str = "cp1252 for Excel on Windows") -> None:
        super().__init__(f"{finding}; save it as UTF-8, or name its encoding in source.encoding, such as {likely}")


class StillBeingWrittenError(Exception):
    """The file ends too early: in the middle of the row that starts on this line, if it has lines."""

    def __init__(self, line: int | None = None) -> None:
        self.line = line

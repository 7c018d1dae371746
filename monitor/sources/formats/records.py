"""What every file format yields."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

from monitor.traces.rows import RowReader

LARGEST_ROW_BYTES = 32 * 2**20
LARGEST_DOCUMENT_BYTES = 256 * 2**20
ROW_TOO_LARGE = f"the row is larger than {LARGEST_ROW_BYTES // 2**20} MB"


class Position(NamedTuple):
    offset: int = 0  # bytes in a file of lines; rows in any other
    lines: int = 0


class Record(NamedTuple):
    line: int | None
    row: Any  # or the BadRowError that says why there is none
    raw: bytes
    size: int
    after: Position | None  # None where more may yet be written to this row, so that it is to be read again
    share: float | None = None  # of the file that lies before it, where the stream's position does not tell


Records = Generator[Record, None, None]


@dataclass(frozen=True, slots=True)
class Reading:
    start: Position
    reader: RowReader
    settled: bool  # the file has long been unchanged, so a broken end is not a write in progress


class StillBeingWrittenError(Exception):
    """The file ends too early: in the middle of the row that starts on this line, if it has lines."""

    def __init__(self, line: int | None = None) -> None:
        self.line = line

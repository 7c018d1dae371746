"""What every source hands to ingest."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from monitor.config.source import SourceConfig
from monitor.registry.database import storable_text
from monitor.registry.intake import EXCERPT_CHARACTERS, BadRow
from monitor.traces.jsontext import clean, to_json
from monitor.traces.model import Trace
from monitor.traces.rows import RowReader
from monitor.traces.usage import Prices

SLICE_BYTES = 48 * 2**20
SLICE_ROWS = 50_000


@dataclass(frozen=True, slots=True)
class Context:
    """What a source needs to know of its monitor."""

    home: Path
    cursors: Mapping[str, Any]
    prices: Prices
    earliest: datetime  # older rows will not be kept
    stored: Callable[[Sequence[str]], Mapping[str, Trace]]  # by request id; it may lack the slice before this one


class Found(NamedTuple):
    trace: Trace  # with its id; without a time only if the source keeps none
    file: str
    line: int | None


@dataclass(slots=True)
class Slice:
    """Stored as one step: first the rows, then the cursors that lie after them."""

    found: list[Found] = field(default_factory=list)
    bad_rows: list[BadRow] = field(default_factory=list)
    cursors: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    size: int = 0
    pushed: bool = False  # sent to us and kept nowhere else, so stored however old
    when_stored: Callable[[], None] | None = None

    def is_full(self, rows_to_come: int = 0) -> bool:
        return self.size >= SLICE_BYTES or len(self.found) + len(self.bad_rows) + rows_to_come >= SLICE_ROWS

    def set_aside(self, file: str, line: int | None, reason: object, content: str) -> None:
        excerpt = content[:EXCERPT_CHARACTERS].strip()
        self.bad_rows.append(BadRow(clean(file), line, storable_text(str(reason)), storable_text(excerpt)))


def row_reader(source: SourceConfig, prices: Prices) -> RowReader:
    return RowReader(source.columns, source.timezone, source.date_order, prices)


class MadeIds:
    """Ids for rows that have none: from the content, and how often that content has occurred so far."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()
        self._first = ""

    def next_for(self, row: Any, *, timed: bool) -> str:
        digest = self.count(row)
        # Without times, the same words in another file are another request. Its first row tells files apart.
        return f"{digest if timed else _digest(self._first + digest)}-{self._seen[digest]}"

    def count(self, row: Any) -> str:
        digest = _digest(to_json(row))
        self._first = self._first or digest
        self._seen[digest] += 1
        return digest


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:24]

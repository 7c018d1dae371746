"""From a sorted listing of a table to the queries that fetch its wanted rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from monitor.sources.sql.relation import bound
from monitor.traces.cells.values import read_id

ROWS_A_UNIT = 5000
_IDS_A_QUERY = 900  # Oracle takes 1,000
_GROWTH = 20  # later units are larger, since with no index each of them costs a scan


@dataclass(frozen=True, slots=True)
class Range:
    """Its end is left out, so that a driver that rounds times loses no row between two ranges."""

    column: str | None
    start: Any = None
    end: Any = None
    is_null: bool = False
    outside: "Range | None" = None  # rows that another range has

    def conditions(self) -> list[sa.ColumnElement[bool]]:
        if self.column is None:
            return []
        column: sa.ColumnClause[Any] = sa.column(self.column)
        found: list[sa.ColumnElement[bool]] = [column.is_(None) if self.is_null else column.is_not(None)]
        if self.start is not None:
            found.append(column >= bound(self.start))
        if self.end is not None:
            found.append(column < bound(self.end))
        if self.outside:
            found.append(sa.not_(sa.and_(*self.outside.conditions())))
        return found


@dataclass(frozen=True, slots=True)
class QueryUnit:
    range: Range
    rows: int
    only: tuple[str, list[Any]] | None = None  # the id column, and its wanted values

    def conditions(self) -> list[sa.ColumnElement[bool]]:
        only = [sa.column(self.only[0]).in_(bound(self.only[1]))] if self.only else []
        return [*self.range.conditions(), *only]


class Listed(NamedTuple):
    key: Any
    id: Any
    wanted: bool


def units_for(part: Range, id_column: str | None, listed: Iterable[Listed]) -> Iterator[QueryUnit]:
    """Rows with one key are never parted, and a unit starts at a wanted row."""
    wanted: list[Any] = []
    start = previous = end = None
    rows = rows_to_end = rows_before = ties = 0
    for key, row_id, is_wanted in listed:
        ties = ties if key == previous else 0
        if wanted and key != previous:
            if end is None:
                end, rows_to_end = key, rows
            if rows >= max(ROWS_A_UNIT, rows_before // _GROWTH):
                yield from _units(replace(part, start=start, end=end), rows_to_end, id_column, wanted)
                rows_before, wanted = rows_before + len(wanted), []
        if is_wanted:
            if not wanted:
                start, rows = key, ties
            wanted.append(row_id)
            end = None
        rows, ties, previous = rows + 1, ties + 1, key
    if wanted:
        last = replace(part, start=start, end=part.end if end is None else end)
        yield from _units(last, rows if end is None else rows_to_end, id_column, wanted)


def _units(part: Range, rows: int, id_column: str | None, wanted: list[Any]) -> Iterator[QueryUnit]:
    few = len(wanted) < rows / 2 or len(wanted) < min(rows, _IDS_A_QUERY)
    if id_column and few and all(map(read_id, wanted)):
        ids = list(dict.fromkeys(wanted))
        for at in range(0, len(ids), _IDS_A_QUERY):
            yield QueryUnit(part, len(some := ids[at : at + _IDS_A_QUERY]), (id_column, some))
    else:
        yield QueryUnit(part, rows)

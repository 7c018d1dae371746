"""Which rows of a table a run has to fetch, and the queries that fetch them."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import MAXYEAR, MINYEAR, UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from monitor.config.base import parse_duration
from monitor.config.source import SourceConfig
from monitor.errors import BadRowError, SourceError
from monitor.sources.base import Context
from monitor.sources.sql.relation import Layout, bound, select, some_values, streamed
from monitor.traces.cells.times import read_time, time_or_none
from monitor.traces.cells.values import read_id

SWEEP_EVERY = timedelta(days=1)
_NUMBERS_RECHECKED = 1000  # below a counter's mark, for commits that were open when it was first read
_MARK_EVERY = timedelta(hours=1)
_IDS_A_LOOK_UP = 200_000
ROWS_A_UNIT = 5000
_IDS_A_QUERY = 900  # Oracle takes 1,000
_GROWTH = 20  # later units are larger, since with no index each of them costs a scan

# Gives a value that every row from that moment on is at or above. It may let in some earlier rows.
Floor = Callable[[datetime], Any]

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_BEYOND_PYTHON = re.compile(r"\d{5,}-\d\d-\d\d|.*\bBC\b")
_WIDEST_OFFSET = timedelta(hours=14)
_CLOCK_CHANGE = timedelta(hours=1)
_EARLIEST_EPOCH_SECONDS = 1e9  # smaller numbers are counters


@dataclass(frozen=True, slots=True)
class Range:
    """The rows with `start <= column < end`. Leaving `end` out loses no row to a driver that rounds times."""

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


class ArrivalMark(NamedTuple):
    at: float  # in epoch seconds
    greatest: float  # of the arrival column then: its number, or its time in epoch seconds


@dataclass(frozen=True, slots=True)
class ListingProgress:
    listed_at: datetime
    swept_at: datetime
    marks: list[ArrivalMark]  # oldest first, back to one late window ago

    @classmethod
    def loaded(cls, state: list[Any]) -> "ListingProgress":
        listed_at, swept_at = map(datetime.fromisoformat, state[:2])
        return cls(listed_at, swept_at, [ArrivalMark(*mark) for mark in state[2]])

    def saved(self) -> list[Any]:
        return [self.listed_at.isoformat(), self.swept_at.isoformat(), self.marks]


class Listing:
    """Lists a table's ids and times: the recent ones, or all in a daily sweep. `progress` is the cursor to store."""

    def __init__(
        self,
        db: sa.Connection,
        source: SourceConfig,
        layout: Layout,
        context: Context,
        last: ListingProgress | None,
        now: datetime,
    ) -> None:
        self._db, self._source, self._layout, self._context, self._now = db, source, layout, context, now
        self._zone, self._late = ZoneInfo(source.timezone), parse_duration(source.late_window)
        self._last = last and replace(last, listed_at=min(last.listed_at, now))  # the clock may have been set back
        self._sweeping = not (last and timedelta() <= now - last.swept_at < SWEEP_EVERY)
        self._times = some_values(db, source, layout.time) if layout.time else []
        self._time_floor = floor_for(self._times, source.timezone)
        self._arrival_floor: Floor | None = None
        self.too_old, self.notes = 0, list[str]()
        marks = self._marks()
        if last and last.marks and marks and not self._arrival_floor and marks[-1].greatest < last.marks[-1].greatest:
            self._sweeping, marks = True, marks[-1:]  # the table was made anew, and its counter with it
        self.progress = ListingProgress(now, last.swept_at if last and not self._sweeping else now, marks)

    def units(self) -> list[QueryUnit]:
        """The queries that fetch the new, missing and unfinished rows, newest first."""
        ranges = self._everything() if self._sweeping else self._recent()
        return [unit for part in ranges for unit in reversed(list(self._units(part)))]

    def _marks(self) -> list[ArrivalMark]:
        """The arrival marks with a new one, taken, before the listing, so that rows written meanwhile lie above it."""
        name, source = self._layout.arrival, self._source
        if not name or not (values := some_values(self._db, source, name)):
            return []
        self._arrival_floor = floor_for(values, source.timezone)
        if self._arrival_floor:
            # A row's clock never moves a mark past now.
            upto = sa.column(name) <= bound(self._arrival_floor(self._now + timedelta(days=2)))
            moment = self._moment(self._db.scalar(select(source, sa.func.max(sa.column(name))).where(upto)))
            greatest = min(moment or self._now, self._now).timestamp()
        elif (greatest := _number(self._db.scalar(select(source, sa.func.max(sa.column(name)))))) is None:
            if source.cursor:
                raise SourceError(f"source.cursor must be a column of numbers or of times that sort; {name!r} is not")
            return []
        marks, now = (self._last.marks if self._last else []), self._now.timestamp()
        if len(marks) > 1 and marks[-1].at - marks[-2].at < _MARK_EVERY.total_seconds():
            marks = marks[:-1]
        expired = sum(mark.at < now - self._late.total_seconds() for mark in marks)
        return [*marks[max(0, expired - 1) :], ArrivalMark(now, greatest)]

    def _everything(self) -> list[Range]:
        time = self._layout.time
        if not time:
            return self._whole(self._layout.arrival)
        # Text, and any column of SQLite, may hold spellings that sort elsewhere.
        if not self._time_floor or isinstance(self._times[0], str) or self._db.dialect.name == "sqlite":
            return self._whole(time)
        since = self._context.earliest
        if self._last:
            since = max(since, min(self._now - self._context.lookback, self._last.swept_at - self._late))
        else:
            older = sa.column(time) < bound(self._time_floor(since))
            self.too_old = self._db.scalar(select(self._source, sa.func.count()).where(older)) or 0
        return [Range(time, self._time_floor(since)), Range(time, is_null=True)]

    def _whole(self, key: str | None) -> list[Range]:
        if not self._last and not (self._time_floor or self.progress.marks) and (self._times or not self._layout.time):
            self.notes.append(
                "Every run goes through the whole table, which has no time column that sorts. "
                "Name a column that grows with each new row in source.cursor."
            )
        return [Range(key), Range(key, is_null=True)] if key else [Range(None)]

    def _recent(self) -> list[Range]:
        assert self._last
        time, arrival, marks = self._layout.time, self._layout.arrival, self._last.marks
        since, ranges = self._last.listed_at - self._late, []
        if time and self._time_floor:
            ranges.append(Range(time, self._time_floor(max(since, self._context.earliest))))
        if arrival and self.progress.marks and (self._layout.id or not time):
            if not marks:
                arrived = Range(arrival)
            elif self._arrival_floor:
                reached = datetime.fromtimestamp(marks[-1].greatest, self._zone) + timedelta(seconds=1)
                arrived = Range(arrival, self._arrival_floor(min(since, reached)))
            else:
                arrived = Range(arrival, min(mark.greatest for mark in marks) - _NUMBERS_RECHECKED)
            ranges.append(replace(arrived, outside=ranges[0] if ranges else None))
        return ranges or self._whole(time)

    def _units(self, part: Range) -> Iterator[QueryUnit]:
        layout = self._layout
        if part.column is None and layout.id is None:
            yield QueryUnit(part, self._db.scalar(select(self._source, sa.func.count())) or 1)
            return
        if part.column is None:
            part = Range(layout.id)
            yield from self._units(replace(part, is_null=True))
        names = (part.column, layout.id, layout.time, layout.arrival)
        columns = [(sa.column(name) if name else sa.null()).label(f"listed_{n}") for n, name in enumerate(names)]
        statement = select(self._source, *columns).where(*part.conditions()).order_by(columns[0])
        with streamed(self._db, statement) as rows:
            yield from units_for(part, layout.id, self._listed(iter(rows)))

    def _listed(self, rows: Iterator[Any]) -> Iterable[Listed]:
        earliest, last = self._context.earliest, self._last
        ids_may_be_reused = self._sweeping and not self._layout.time  # with no times, only their text would show it
        while batch := list(islice(rows, _IDS_A_LOOK_UP)):
            listed = [(read_id(row[1]) or "", self._moment(row[2])) for row in batch]
            states = self._context.ended(listed) if self._layout.id else [None] * len(listed)
            for (key, raw_id, _, arrival), (_, moment), state in zip(batch, listed, states, strict=True):
                if moment and moment < earliest:
                    self.too_old += not last
                    wanted = False
                elif state is None or not last or ids_may_be_reused:
                    wanted = True
                else:
                    wanted = (self._layout.has_response and not state) or self._moved(arrival, last)
                yield Listed(key, raw_id, wanted)

    def _moved(self, arrival: Any, last: ListingProgress) -> bool:
        """Whether the row was written since the last run, though its id is stored."""
        if arrival is None or not last.marks:
            return False
        moment = self._moment(arrival) if self._arrival_floor else None
        return (moment.timestamp() if moment else _number(arrival) or 0) > last.marks[-1].greatest

    def _moment(self, value: Any) -> datetime | None:
        return None if value is None else time_or_none(value, self._zone, self._source.date_order)


def units_for(part: Range, id_column: str | None, listed: Iterable[Listed]) -> Iterator[QueryUnit]:
    """The queries for the wanted rows. Each starts at a wanted row, and rows with one key stay together."""
    wanted: list[Any] = []
    start = previous = end = None
    rows = rows_to_end = rows_before = ties = 0
    for key, row_id, is_wanted in listed:
        ties = ties if key == previous else 0
        if wanted and key != previous:
            if end is None:
                end, rows_to_end = key, rows
            if rows >= max(ROWS_A_UNIT, rows_before // _GROWTH):
                yield from _queries(replace(part, start=start, end=end), rows_to_end, id_column, wanted)
                rows_before, wanted = rows_before + len(wanted), []
        if is_wanted:
            if not wanted:
                start, rows = key, ties
            wanted.append(row_id)
            end = None
        rows, ties, previous = rows + 1, ties + 1, key
    if wanted:
        last = replace(part, start=start, end=part.end if end is None else end)
        yield from _queries(last, rows if end is None else rows_to_end, id_column, wanted)


def _queries(part: Range, rows: int, id_column: str | None, wanted: list[Any]) -> Iterator[QueryUnit]:
    few = len(wanted) < rows / 2 or len(wanted) < min(rows, _IDS_A_QUERY)
    if id_column and few and all(map(read_id, wanted)):
        ids = list(dict.fromkeys(wanted))
        for at in range(0, len(ids), _IDS_A_QUERY):
            yield QueryUnit(part, len(some := ids[at : at + _IDS_A_QUERY]), (id_column, some))
    else:
        yield QueryUnit(part, rows)


def _number(value: Any) -> Any:
    if isinstance(value, Decimal):
        return int(value)
    return value if type(value) in (int, float) else None


def floor_for(values: Sequence[Any], timezone: str) -> Floor | None:
    """The Floor for a column, going by some of its values. None if they are no times, or do not sort as times."""
    zone, kinds = ZoneInfo(timezone), {_representation(value) for value in values} - {"unreadable"}
    floors: dict[str, Floor] = {
        "aware": lambda moment: moment,
        "naive": lambda moment: (moment.astimezone(zone) - _CLOCK_CHANGE * (timezone != "UTC")).replace(tzinfo=None),
        "date": lambda moment: moment.astimezone(zone).date(),
        "text": lambda moment: (moment.astimezone(UTC) - _WIDEST_OFFSET).date().isoformat(),
    }
    floors |= {unit: partial(_since_epoch, count) for unit, count in _PER_SECOND.items()}
    return floors.get(kinds.pop()) if len(kinds) == 1 else None


def _since_epoch(per_second: int, moment: datetime) -> int:
    return int(moment.timestamp()) * per_second


def _representation(value: Any) -> str:
    if isinstance(value, date) and value.year in (MINYEAR, MAXYEAR):  # DuckDB's infinity, which has no zone
        return "unreadable"
    if isinstance(value, str) and _BEYOND_PYTHON.match(value):
        return "unreadable"
    if isinstance(value, datetime):
        return "aware" if value.tzinfo else "naive"
    if isinstance(value, date):
        return "date"
    if isinstance(value, str):
        return "text" if _ISO_DATE.match(value) else "other" if re.search(r"\d", value) else "unreadable"
    try:
        moment = read_time(value) if isinstance(value, int | float | Decimal) else None
    except BadRowError:
        return "unreadable"
    if moment is None or moment.timestamp() < _EARLIEST_EPOCH_SECONDS:
        return "other"
    return next((unit for unit, n in _PER_SECOND.items() if math.isclose(value, moment.timestamp() * n)), "other")

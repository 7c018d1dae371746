"""One row of a log or table, read as a Trace."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, time
from functools import lru_cache
from types import MappingProxyType
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from monitor.errors import BadRowError, Cause
from monitor.traces.cells.jsontext import as_mapping, as_text, decoded, listed, shown
from monitor.traces.cells.times import DateOrder, read_time, time_or_none
from monitor.traces.cells.values import (
    half_width,
    read_cost,
    read_count,
    read_error,
    read_id,
    read_label,
    read_milliseconds,
    read_status,
    says_no,
    with_decimal_point,
)
from monitor.traces.model import Trace
from monitor.traces.payloads.documents import read_documents
from monitor.traces.rows.columns import (
    COLUMN_NAMES,
    Path,
    RowWithDecimalCommas,
    column_named,
    find_columns,
    folded,
    follow,
    milliseconds_per_unit,
)
from monitor.traces.rows.exchange import add_exchange
from monitor.traces.rows.tables import table_with
from monitor.traces.rows.tables.table import KnownTable
from monitor.traces.usage import Prices, Usage, cost_of, read_usage

_Number = TypeVar("_Number", int, float)

_MAX_LAYOUTS = 256
_END_TIMES = ("end_time", "ended_at", "finished_at", "completed_at")
CONTENT = ("request", "response", "trace")  # a source must have a column for one of these
_NOT_AN_OBJECT = Cause("source", "They are not objects with named fields; log one JSON object for each request.")
_EMPTY = Cause("source", "Their request and response are empty; check the app's logging, and source.columns.")
_NOT_RECOGNISED = Cause("source", "No request or response is recognised in them; name those in source.columns.")


@dataclass(slots=True)
class _Layout:
    """How to read every row that has one set of columns."""

    paths: dict[str, Path]
    plain: list[tuple[str, str]]
    nested: list[tuple[str, Path]]
    duration_scale: float | None
    date: str | None  # the column beside a `time` that may hold the time of day alone
    end: str | None
    second_status: str | None
    success: str | None
    usage: str | None
    table: KnownTable | None
    vague_context: bool  # a column named `context` may hold anything


class RowReader:
    """Reads rows as traces, by the usual column names and the user's `columns`."""

    def __init__(
        self,
        columns: Mapping[str, str | None] = MappingProxyType({}),
        timezone: str = "UTC",
        date_order: DateOrder | None = None,
        prices: Prices = MappingProxyType({}),
    ) -> None:
        self._columns = dict(columns)
        self._absent = {ours for ours, theirs in columns.items() if theirs is None}
        self._zone = UTC if timezone == "UTC" else ZoneInfo(timezone)
        self._date_order = date_order
        self._prices = prices
        self._layout = lru_cache(maxsize=_MAX_LAYOUTS)(self._find_layout)
        self._unread: dict[str, str] = {}  # our name for a column of numbers, and a cell of it that could not be read

    def recognise(self, names: Iterable[str]) -> dict[str, str]:
        """For each of our fields that these columns hold, its column or dotted path."""
        layout = self._layout(tuple(names))
        found = {ours: ".".join(path) for ours, path in layout.paths.items()}
        held = layout.table.holds if layout.table else {}
        return found | {ours: theirs for ours, theirs in held.items() if ours not in found}

    def unfound(self, row: Mapping[str, Any]) -> dict[str, str]:
        """Those of the user's `columns` that lead nowhere in this row."""
        paths = self._layout(tuple(row)).paths
        return {
            ours: theirs
            for ours, theirs in self._columns.items()
            if theirs and (ours not in paths or (len(paths[ours]) > 1 and follow(row, paths[ours]) is None))
        }

    def ignores(self, names: Iterable[str], column: str) -> bool:
        """Whether nothing is read from this one of the columns."""
        layout = self._layout(tuple(names))
        others = (layout.date, layout.end, layout.second_status, layout.success, layout.usage)
        return not layout.table and column not in (*others, *(path[0] for path in layout.paths.values()))

    def take_notes(self) -> list[str]:
        """What the user should know of the rows that were read since the last call."""
        unread, self._unread = self._unread, {}
        return [
            f"Values of {ours} such as {cell} cannot be read, and count as not logged. Write plain numbers."
            for ours, cell in unread.items()
        ]

    def read(self, row: Any) -> Trace:
        if not isinstance(row, dict):
            given = "null" if row is None else shown(row)
            raise BadRowError(f"a row must be an object with named fields, not {given}", cause=_NOT_AN_OBJECT)
        names = tuple(row)
        layout = self._layout(names)
        cells = {ours: row[theirs] for ours, theirs in layout.plain}
        for ours, path in layout.nested:
            cells[ours] = follow(row, path)
        if layout.table:
            cells = layout.table.cells(row) | cells
        if type(row) is RowWithDecimalCommas:
            for ours in ("execution_time_ms", "cost_usd"):
                if isinstance(cells.get(ours), str):
                    cells[ours] = with_decimal_point(cells[ours])

        trace = Trace(read_id(cells.get("request_id")), self._timestamp(cells.get("timestamp"), row, layout))
        context = cells.get("retrieved_context")
        if context is not None and (not layout.vague_context or _is_prose(context)):
            trace.chunks = read_documents(context)
        usage = add_exchange(trace, cells, self._prices)
        self._add_outcome(trace, cells, row, layout)
        if layout.usage and not usage:
            usage = read_usage(as_mapping(row[layout.usage]))
        self._add_usage(trace, cells, usage)
        if not (trace.request_raw or trace.has_reply or trace.request or trace.span_count):
            self._refuse_unless_it_counts(trace, names, layout)
        if "request_id" in self._absent:
            trace.request_id = None  # not the payload's either: the user asks for ids to be made
        return trace.storable()

    def _find_layout(self, names: tuple[Any, ...]) -> _Layout:
        table = table_with(names)
        if table and not self._absent.isdisjoint(table.holds):
            table = None
        paths = find_columns(names, self._columns, table.reads if table else ())
        used = {path[0] for path in paths.values()}
        spare = [name for name in names if isinstance(name, str) and name not in used]
        last = {ours: path[-1] for ours, path in paths.items()}
        scale = milliseconds_per_unit(last.get("execution_time_ms", ""))
        starts = folded(last.get("timestamp", "")).startswith("start")
        return _Layout(
            paths,
            plain=[(ours, path[0]) for ours, path in paths.items() if len(path) == 1],
            nested=[(ours, path) for ours, path in paths.items() if len(path) > 1],
            duration_scale=scale or (1.0 if "execution_time_ms" in self._columns else None),
            date=column_named(spare, "date"),
            end=column_named(spare, *_END_TIMES) if starts and "execution_time_ms" not in self._columns else None,
            second_status=None if "status_code" in self._columns else column_named(spare, "status"),
            success=None if "error" in self._absent else column_named(spare, "success"),
            usage=None if "input_tokens" in self._absent else column_named(spare, "usage", "token_usage"),
            table=table,
            vague_context=folded(last.get("retrieved_context", "")) == "context"
            and "retrieved_context" not in self._columns,
        )

    def _timestamp(self, value: Any, row: dict[str, Any], layout: _Layout) -> datetime | None:
        if value is None:
            return None
        if layout.date and (isinstance(value, time) or (isinstance(value, str) and ":" in half_width(value[:3]))):
            value = f"{as_text(row[layout.date])} {value}"
        try:
            return read_time(value, self._zone, self._date_order)
        except BadRowError as error:
            column = shown(".".join(layout.paths["timestamp"]))
            raise BadRowError(f"column {column}: {shown(value)} {error}", cause=error.cause) from None

    def _add_outcome(self, trace: Trace, cells: dict[str, Any], row: dict[str, Any], layout: _Layout) -> None:
        """Add the error, status, duration and labels. A column wins over what a payload or span says of the same."""
        get = cells.get
        if (cell := get("error")) is not None:
            trace.error = read_error(cell) or trace.error
        if (cell := get("status_code")) is not None:
            code, failure = read_status(cell)
            trace.status_code = trace.status_code if code is None else code
            trace.error = trace.error or failure
        if layout.second_status:
            trace.error = trace.error or read_status(row[layout.second_status])[1]
        if layout.success and says_no(row[layout.success]):
            trace.error = trace.error or "the request failed"
        if (cell := get("execution_time_ms")) is not None:
            duration = read_milliseconds(cell, layout.duration_scale)
            trace.execution_time_ms = trace.execution_time_ms if duration is None else duration
        if layout.end and trace.execution_time_ms is None and trace.timestamp:
            end = time_or_none(row[layout.end], self._zone, self._date_order)
            trace.execution_time_ms = read_milliseconds(end - trace.timestamp) if end else None
        if trace.response == "{}" and (trace.error or trace.request is None):  # a gateway's placeholder
            trace.response = None
        if (cell := get("app_version")) is not None:
            trace.app_version = read_label(cell) or trace.app_version
        if (cell := get("session_id")) is not None:
            trace.session_id = read_id(cell) or trace.session_id
        if (cell := get("model")) is not None:
            trace.model = read_label(cell) or trace.model

    def _add_usage(self, trace: Trace, cells: dict[str, Any], usage: Usage | None) -> None:
        if "input_tokens" in cells or "output_tokens" in cells:
            counts = self._number(cells, "input_tokens", read_count), self._number(cells, "output_tokens", read_count)
            known = (usage.input_tokens, usage.output_tokens) if usage else (trace.input_tokens, trace.output_tokens)
            if counts not in (known, (None, None)):
                usage = Usage(
                    known[0] if counts[0] is None else counts[0], known[1] if counts[1] is None else counts[1]
                )
        stated = self._number(cells, "cost_usd", read_cost) if "cost_usd" in cells else None
        if stated is not None:
            usage = usage or Usage(trace.input_tokens, trace.output_tokens)
            usage.cost_usd = stated
        if usage:
            usage.model = trace.model
            trace.input_tokens, trace.output_tokens = usage.input_tokens, usage.output_tokens
            trace.cost_usd = cost_of(usage, self._prices)

    def _number(self, cells: dict[str, Any], ours: str, read: Callable[[Any], _Number | None]) -> _Number | None:
        number = read(cell := cells.get(ours))
        if number is None and cell and ours not in self._unread and any(map(str.isdigit, as_text(cell)[:40])):
            self._unread[ours] = shown(cell)
        return number

    def _refuse_unless_it_counts(self, trace: Trace, names: tuple[Any, ...], layout: _Layout) -> None:
        content = [shown(".".join(layout.paths[ours])) for ours in CONTENT if ours in layout.paths]
        if content and (trace.error or (trace.request_id and trace.timestamp and trace.status_code)):
            return  # a request that was served, or failed, although none of its text was logged
        found = listed(names)
        if content:
            raise BadRowError(
                f"no request, response or trace in {', '.join(content)}; the columns are: {found}", cause=_EMPTY
            )
        absent = [f"{self._columns[ours]!r}" for ours in CONTENT if self._columns.get(ours)]
        fix = (
            f"the source's `columns` names {', '.join(absent)}, which this row lacks"
            if absent
            else "name yours in the source's `columns`, such as {request: my_column}"
        )
        raise BadRowError(
            f"no column was recognised as request, response or trace among: {found or '(none)'}; {fix}",
            cause=_NOT_RECOGNISED,
        )


def _is_prose(context: Any) -> bool:
    """Whether a `context` cell holds text or documents, and not a label or an object of settings."""
    value = decoded(context)
    if isinstance(value, dict):
        return any(value.get(key) for key in ("content", "page_content", "text", *COLUMN_NAMES["retrieved_context"]))
    return not isinstance(value, str) or " " in value or not value.isascii()

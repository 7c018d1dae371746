"""A rule that tests one value from a query."""

import math
import operator
import re
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa

from monitor.alerts.states import Observation, State
from monitor.config.alerts import SqlRule
from monitor.config.base import parse_duration, unknown
from monitor.errors import QueryError
from monitor.warehouse.guarded import Guard, with_parameters

_COMPARISONS = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}
_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
# Errors of other kinds arise from a row, and may quote it.
_ABOUT_THE_QUERY = re.compile(r"(Parser|Binder|Catalog|Permission) Error|The |Cannot ")


def observe(guard: Guard, rule: SqlRule, now: datetime) -> Observation:
    window = f"INTERVAL {parse_duration(rule.window).total_seconds():.0f} SECONDS"
    try:
        rows = guard.query(with_parameters(rule.query, window=window), now, most_rows=2)
    except QueryError as error:
        if _ABOUT_THE_QUERY.match(str(error)):
            return Observation(State.ERROR, str(error))
        return Observation(State.ERROR, f"The query failed ({str(error).partition(':')[0]:.40}).", quotes=[str(error)])
    names = [name.lower() for name in rows.column_names]
    if rule.column and rule.column.lower() not in names:
        return Observation(State.ERROR, f"It names an {unknown('column', rule.column, rows.column_names)}")
    if rows.num_rows > 1 and not re.search(r"\border\s+by\b", rule.query, re.IGNORECASE):
        return Observation(State.ERROR, "The query gives several rows; aggregate them, or ORDER BY to put one first.")
    return _tested(rule, rows, names.index(rule.column.lower()) if rule.column else 0)


def _tested(rule: SqlRule, rows: pa.Table, index: int) -> Observation:
    cells, name = [_first(column) for column in rows.columns], rows.column_names[index]
    cell, kind, subject = cells[index], rows.schema.types[index], name if name.isidentifier() else "The value"
    value = float(cell) if isinstance(cell, int | float) else None

    def seen(state: State, detail: str) -> Observation:
        facts = {"op": rule.op, "threshold": rule.threshold}
        return Observation(state, detail, value, facts, dict(zip(rows.column_names, cells, strict=True)))

    if rule.threshold is not None and not (_is_numeric(kind) or pa.types.is_null(kind)):
        return Observation(State.ERROR, f"The column {name!r} holds {kind}, not numbers; cast it, or set `column`.")
    if not rows.num_rows:
        return seen(State(rule.on_empty), "The query gave no row.")
    if rule.threshold is None:
        fires = (cell is None) == (rule.op == "is null")
        return seen(State.TRIGGERED if fires else State.OK, f"{subject} is {'NULL' if cell is None else 'not NULL'}.")
    if value is None:
        return seen(State(rule.on_empty), "The query gave no value.")
    state = State.TRIGGERED if _COMPARISONS[rule.op](value, rule.threshold) else State.OK
    shown = f"{value:.0f}" if abs(value) >= 1e6 else f"{value:g}"
    return seen(state, f"{subject} is {shown}; the rule fires at {rule.comparison}.")


def _first(column: pa.ChunkedArray) -> Any:
    """A number as an int or a float. Infinity and NaN, which a division by zero gives, are no value."""
    cell = readable(column[0].as_py()) if len(column) else None
    if cell is None or pa.types.is_integer(column.type) or not _is_numeric(column.type):
        return cell
    return float(cell) if math.isfinite(cell) else None


def readable(cell: Any) -> Any:
    """An INTERVAL as text, such as "2 days, 0:11:05", where Arrow gives three bare numbers."""
    if not isinstance(cell, pa.MonthDayNano):
        return cell
    length = timedelta(days=30 * cell.months + cell.days, microseconds=cell.nanoseconds // 1000)  # DuckDB's month
    return f"-{-length}" if length < timedelta() else str(length)


def _is_numeric(kind: pa.DataType) -> bool:
    return any(test(kind) for test in _NUMERIC)

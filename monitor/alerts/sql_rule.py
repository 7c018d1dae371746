"""A rule that tests one value from a query."""

import math
import operator
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

from monitor.alerts.arrivals import REACH, Arrivals
from monitor.alerts.states import Observation, State
from monitor.config.alerts import SqlRule
from monitor.config.base import parse_duration, unknown
from monitor.errors import QueryError
from monitor.warehouse.sandbox import Guard, with_parameters

_COMPARISONS = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}
_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
_OVER_REQUESTS = re.compile(r"\b(evaluated_traces\w*|verdicts|pass_rates|assessments)\b", re.IGNORECASE)
_MOST_EARLIER_WINDOWS, _MOST_WINDOWS_OF_HISTORY = 2000, 48


def observe(
    guard: Guard, rule: SqlRule, arrivals: Arrivals, memory: dict[str, Any], *, replaying: bool = False
) -> Observation:
    """A rule over a window of requests is tested on the latest window, and on earlier ones that gained rows.

    An earlier window that fires is "held": it keeps the rule firing for the length of a window, as it would have done
    on time, so logs that come late or in batches make one incident. One that overlaps a window which has fired does
    not reopen a closed incident. It prolongs an open one if it ends after the held window: a lagging log moves on
    through an outage, while stragglers keep falling into the same past.
    """
    if with_parameters(rule.query, window="") == rule.query or not _OVER_REQUESTS.search(rule.query):
        return _observe_at(guard, rule, datetime.fromtimestamp(arrivals.checked_at, UTC), rewound=replaying)
    latest = _observe_at(guard, rule, arrivals.now, rewound=replaying)
    if latest.state is State.ERROR:
        return latest
    window = parse_duration(rule.window).total_seconds()
    question = [rule.sql, rule.column, rule.comparison, rule.window]
    memory = memory if memory.get("question") == question else {}  # once it is edited, earlier answers mean nothing
    fired, held = list(memory.get("fired", [])), memory.get("held")
    fired_until = max(fired) if fired and memory.get("firing") else -math.inf  # a window that ends by then is late
    for end in _earlier_window_ends(arrivals, window):
        if (seen := _observe_earlier(guard, rule, end)).state is State.ERROR and not seen.columns:
            return seen
        if seen.state is not State.TRIGGERED:
            continue
        if end > arrivals.history_until:
            prolongs = end > held["end"] if held else end <= fired_until
            if not prolongs and any(abs(end - other) <= window for other in fired):
                continue  # and is not noted as fired, or an outage that goes on would never be news again
            held = {"end": end, "found_at": arrivals.checked_at}
        fired.append(end)
    if held and abs(arrivals.checked_at - held["found_at"]) >= window:
        held = None
    if latest.state is State.TRIGGERED:
        fired.append(arrivals.source_time)
        held = held if held and held["end"] <= fired_until else None  # only a late log outlasts the latest window
    elif held:
        seen = _observe_earlier(guard, rule, held["end"])  # rows that came since may have cleared it
        latest, held = (seen, held) if seen.state is State.TRIGGERED else (latest, None)
    one_a_window = {end // window: end for end in sorted(fired) if end > arrivals.source_time - REACH}
    memory = {"question": question, "fired": list(one_a_window.values()), "held": held}
    return replace(latest, memory=memory | {"firing": latest.state is State.TRIGGERED})


def _earlier_window_ends(arrivals: Arrivals, window: float) -> list[float]:
    """The earlier windows to test, by ascending end. Each new row is in the later half of one, or of the latest.

    Those of an imported history page nobody. They are tested so that a straggler does not make their trouble news.
    """
    ends = [arrivals.source_time]
    for time in reversed(arrivals.times):
        if time < ends[-1] - window / 2:
            ends.append(time)
    recent = sum(end > arrivals.history_until for end in ends[1:])
    return sorted(ends[1:][: min(_MOST_EARLIER_WINDOWS, recent + _MOST_WINDOWS_OF_HISTORY)])


def _observe_earlier(guard: Guard, rule: SqlRule, end: float) -> Observation:
    seen = _observe_at(guard, rule, until := datetime.fromtimestamp(end, UTC), rewound=True)
    return replace(seen, detail=f"In the {rule.window} up to {until:%Y-%m-%d %H:%M} UTC: {seen.detail}")


def _observe_at(guard: Guard, rule: SqlRule, now: datetime, *, rewound: bool) -> Observation:
    window = f"INTERVAL {parse_duration(rule.window).total_seconds():.0f} SECONDS"
    try:
        rows = guard.query(with_parameters(rule.query, window=window), now, most_rows=2, rewound=rewound)
    except QueryError as error:
        return Observation(State.ERROR, "The query failed.", quotes=[str(error)])
    names = [name.lower() for name in rows.column_names]
    if rule.column and rule.column.lower() not in names:
        mistake = f"It names an {unknown('column', rule.column, rows.column_names)}"
        return Observation(State.ERROR, "The query does not give the rule's `column`.", quotes=[mistake])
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
        mistake = f"The column {name!r} holds {kind}, not numbers; cast it, or set `column`."
        return Observation(State.ERROR, "The query's value is not a number.", quotes=[mistake])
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
    """The column's first cell, a number as an int or a float. Infinity and NaN, from a division by zero, are None."""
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

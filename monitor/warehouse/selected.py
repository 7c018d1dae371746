"""A request's chance of being judged, as SQL over the requests table."""

from collections.abc import Callable, Sequence
from operator import attrgetter

from monitor.sampling import Selection
from monitor.warehouse.engine import literal

JUDGEABLE = "(has_reply AND error IS NULL)"


def probability(selections: Sequence[Selection], check: str) -> str:
    """The highest rate among the selections of this check that cover the row; 0 if none does."""
    return _highest([s for s in selections if check.lower() in map(str.lower, s.checks)], attrgetter("rate"))


def wanted_probability(selections: Sequence[Selection]) -> str:
    """The row's highest chance on any check, had the budget lowered no rate."""
    return _highest([s for s in selections if s.checks], attrgetter("wanted_rate"))


def was_asked_anything(selections: Sequence[Selection]) -> str:
    return f"{_highest([s for s in selections if s.checks], lambda _: 1.0)} > 0"


def _highest(selections: Sequence[Selection], value: Callable[[Selection], float]) -> str:
    edges = sorted({edge for s in selections for edge in (s.first_arrival, s.last_arrival + 1)})

    # A balanced tree over the arrivals, so that a year of changed rates costs a row ten comparisons, not a thousand.
    def branch(covering: Sequence[Selection], inner_edges: Sequence[int]) -> str:
        if not covering:
            return "0::DOUBLE"
        if not inner_edges:
            return f"greatest({', '.join(_within_times(s, value(s)) for s in covering)})"
        middle = len(inner_edges) // 2
        edge = inner_edges[middle]
        below = branch([s for s in covering if s.first_arrival < edge], inner_edges[:middle])
        above = branch([s for s in covering if s.last_arrival >= edge], inner_edges[middle + 1 :])
        return below if below == above else f"CASE WHEN arrival < {edge} THEN {below} ELSE {above} END"

    return f"({branch(selections, edges)})"


def _within_times(selection: Selection, value: float) -> str:
    bounds = [(">=", selection.since), ("<", selection.before)]
    conditions = " AND ".join(f"timestamp {op} {literal(moment)}" for op, moment in bounds if moment)
    number = f"'{value!r}'::DOUBLE"
    return f"CASE WHEN {conditions} THEN {number} ELSE 0 END" if conditions else number

"""Sampling as SQL over the requests table: each request's chance of being judged, and what still waits for a judge.

A request is in the sample for a check if its `sampling_key` is below its chance. It waits for the judge if
`is_due` holds and no assessment has the same ASSESSED_REQUEST and METRIC_KEY. The judge's queue and the views both
build on these three, the queue as an anti join and the views as one column for each check.
"""

from collections.abc import Callable, Collection, Sequence
from math import inf

from monitor.config.judge import Questions
from monitor.metrics import METRICS
from monitor.metrics.verdicts import Check, checks_for
from monitor.sampling.selection import Selection
from monitor.warehouse.duckdb import literal
from monitor.warehouse.table import DataFile

JUDGEABLE = "(has_reply AND error IS NULL)"
ASSESSED_REQUEST = "request_id, revision"  # a verdict on an earlier revision of a request does not count
METRIC_KEY = "lower(metric)"  # a guideline whose name changed only in case keeps its verdicts


def asked_checks(questions: Questions, selections: Sequence[Selection]) -> dict[str, Check]:
    """The monitor's checks, and those that an open backfill names, as far as the configuration still defines them."""
    backfilled = {key for s in selections if s.is_backfill and s.is_open for key in s.checks}
    defined = questions.model_copy(update={"metrics": [*METRICS, *questions.custom_metrics]})
    checks = [*checks_for(questions), *(check for check in checks_for(defined) if check.key in backfilled)]
    return {check.key: check for check in checks}


def bearing_on(selections: Sequence[Selection], files: Sequence[DataFile]) -> list[Selection]:
    """The selections that may cover these files, and the last of each set of checks, so that no column is lost."""
    first = min((file.first_arrival for file in files), default=inf)
    last_of_checks = {selection.checks: selection for selection in selections}
    return [s for s in selections if s.last_arrival >= first or last_of_checks[s.checks] is s]


def is_due(open_chance: str) -> str:
    """The condition that a request is owed a verdict, given the SQL of its `open_probability`."""
    return f"({JUDGEABLE} AND sampling_key < {open_chance})"


def unassessed_sql(requests: str, assessments: str, selections: Sequence[Selection], checks: Collection[str]) -> str:
    """A row for each request and check (`metric`) that is due, and has no assessment or one that a backfill redoes.

    The views show an assessment that is to be redone until the new one replaces it.
    """
    chances = {check: open_probability(selections, check) for check in checks}
    due = ", ".join(f"CASE WHEN {is_due(chance)} THEN {literal(check)} END" for check, chance in chances.items())
    assessed = f"SELECT {ASSESSED_REQUEST}, {METRIC_KEY} AS metric_key FROM {assessments}"
    if backfills := [s for s in selections if s.is_backfill and s.is_open]:
        assessed = f"""
            SELECT {ASSESSED_REQUEST}, {METRIC_KEY} AS metric_key, max(written_in) AS assessed_in,
                arg_max(CASE WHEN outcome = 'error' THEN '' ELSE rubric_version END, written_in) AS rubric
            FROM {assessments} GROUP BY ALL"""
    same_request = " AND ".join(f"due.{column} = assessed.{column}" for column in ASSESSED_REQUEST.split(", "))
    return f"""
        SELECT * FROM (
            SELECT id_hash, {ASSESSED_REQUEST}, timestamp, date, sampling_key, arrival, risk,
                unnest([{due}]::VARCHAR[]) AS metric
            FROM {requests} WHERE {is_due(f"greatest({', '.join(set(chances.values())) or 0})")}
        ) AS due
        ANTI JOIN ({assessed}) AS assessed ON {same_request} AND {METRIC_KEY} = metric_key
            {"".join(f" AND NOT ({_to_be_redone(backfill)})" for backfill in backfills)}
        WHERE metric IS NOT NULL"""


def _to_be_redone(backfill: Selection) -> str:
    """The condition that an assessment is from before the backfill, and failed or answered another wording."""
    rubrics = " ".join(
        f"WHEN lower({literal(check)}) THEN rubric != {literal(rubric)}"
        for check, rubric in zip(backfill.checks, backfill.rubrics, strict=True)
    )
    covered = f"sampling_key < {probability([backfill], backfill.checks[0])}"
    return f"assessed_in <= {backfill.redo_through} AND {covered} AND CASE metric_key {rubrics} ELSE false END"


def probability(selections: Sequence[Selection], check: str) -> str:
    """The highest chance among the selections of this check that cover the row; 0 if none does."""
    return _highest(_of_check(selections, check), lambda s: _chance(s, s.rate))


def open_probability(selections: Sequence[Selection], check: str) -> str:
    """The row's `probability`, leaving out backfills that were cancelled."""
    return probability([s for s in selections if s.is_open], check)


def cancelled_probability(selections: Sequence[Selection]) -> str:
    """The row's highest chance in a backfill that was cancelled, had that been finished."""
    return wanted_probability([s for s in selections if not s.is_open])


def uniform_probability(selections: Sequence[Selection], check: str) -> str:
    """The chance that the row would have had on this check, however low its risk."""
    return _highest(_of_check(selections, check), lambda s: _number(s.uniform_rate))


def wanted_probability(selections: Sequence[Selection]) -> str:
    """The row's highest chance on any check, had the budget lowered no rate."""
    return _highest([s for s in selections if s.checks], lambda s: _chance(s, s.wanted_rate))


def was_asked_anything(selections: Sequence[Selection]) -> str:
    return f"{_highest([s for s in selections if s.checks], lambda _: '1')} > 0"


def _of_check(selections: Sequence[Selection], check: str) -> list[Selection]:
    return [s for s in selections if check.lower() in map(str.lower, s.checks)]


def _highest(selections: Sequence[Selection], value: Callable[[Selection], str]) -> str:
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


def _chance(selection: Selection, rate: float) -> str:
    if not selection.risk_bands:
        return _number(rate)
    (_, lowest), *higher = selection.risk_bands
    steps = " ".join(f"WHEN risk >= {edge} THEN {_number(rate * multiple)}" for edge, multiple in reversed(higher))
    return f"CASE WHEN risk IS NULL THEN {_number(rate)} {steps} ELSE {_number(rate * lowest)} END"


def _number(chance: float) -> str:
    return f"'{min(1.0, chance)!r}'::DOUBLE"


def _within_times(selection: Selection, value: str) -> str:
    bounds = [(">=", selection.since), ("<", selection.before)]
    conditions = " AND ".join(f"timestamp {op} {literal(moment)}" for op, moment in bounds if moment)
    return f"CASE WHEN {conditions} THEN {value} ELSE 0 END" if conditions else value

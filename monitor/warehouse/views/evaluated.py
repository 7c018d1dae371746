"""The SQL of the evaluated_traces view (a row for each request) and the verdicts view (for each request and metric).

Both select from one join. For a monitor that judges safety on a tenth of its requests, it is, in short:

    SELECT *, coalesce(stored_0, CASE WHEN has_reply AND sampling_key < chance_1 THEN WAITING END) AS state_0
    FROM (SELECT *, CASE WHEN arrival < 7 THEN 0.1 ELSE 0 END AS chance_1 FROM requests)
    LEFT JOIN (
        SELECT request_id, revision, max(newest_0) % 7 AS stored_0, arg_max(rationale, newest_0) AS rationale_0
        FROM (SELECT *, CASE WHEN metric = 'safety' THEN written_in * 7 + state END AS newest_0 FROM assessments)
        GROUP BY request_id, revision
    ) USING (request_id, revision)

`wide_sql` renames rationale_0 to "response/llm_judged/safety/rationale", and so on. `long_sql` joins each row to a
list of the metrics, and picks each one's columns.

The 0 is the check's slot. DuckDB's planning time grows with the length of the SQL, so many monitors share one plan:
each puts its own checks into the numbered slots, and whatever differs between them is picked by the column `monitor`.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

from monitor.metrics import GUIDELINES, METRICS, metric_of
from monitor.sampling.selection import Selection
from monitor.warehouse.duckdb import literal, quoted, union
from monitor.warehouse.views.results import (
    OUTCOMES,
    RATINGS,
    STORED_STATE,
    VerdictSql,
    VerdictState,
    all_guidelines,
    by_monitor,
    first,
    greatest,
    overall,
    picked,
    worded,
)
from monitor.warehouse.views.selected import (
    ASSESSED_REQUEST,
    JUDGEABLE,
    METRIC_KEY,
    cancelled_probability,
    is_due,
    open_probability,
    probability,
    uniform_probability,
    wanted_probability,
    was_asked_anything,
)

# A row that records no outcome at all is the start of a request, whose end may still be written.
UNFINISHED = "NOT has_reply AND status_code IS NULL AND execution_time_ms IS NULL"
REPLY_WAIT = timedelta(hours=1)
OVERALL = "overall_assessment"
# The columns of `verdicts` that take long to plan, and that a rate does not need.
DETAILS = ("rationale", "error_message", "score", "judge_model", "rubric_version")
CHUNK_LISTS = ("ratings", "rationales", "error_messages")  # the columns of a metric that rates each chunk
_RANKED = sorted(
    (name for name, metric in METRICS.items() if metric.root_cause_rank is not None),
    key=lambda name: METRICS[name].root_cause_rank or 0,
)
_SLOT_KINDS = (*dict.fromkeys([*_RANKED, GUIDELINES]), "unranked")  # in the order in which failures are blamed
_ASSESSED_FIELDS = ("rationale", "error_message", "score")
_CHUNK_FIELDS = tuple(f"chunk_{name}" for name in CHUNK_LISTS)
_REQUEST_COLUMNS = (
    "status_code, execution_time_ms, timestamp, assessment_timestamp, trace, request, request_raw, response"
)
# The latest model; "function" only where nothing but users' functions answered.
_JUDGE_MODEL = "coalesce(arg_max(nullif(model, 'function'), written_in), any_value(model))"
_DETAIL_COLUMNS = "request_id, app_version, session_id, model, input_tokens, output_tokens, cost_usd, error"
_ROW_KEY = f"monitor, {ASSESSED_REQUEST}, timestamp, date"  # the times let a filter on them skip assessments too
_STATES = max(VerdictState) + 1
_NO_CHANCE = "0::DOUBLE"


@dataclass(frozen=True, slots=True)
class ViewInputs:
    """What the views need to know of one monitor."""

    endpoint_name: str
    requests: str  # a table expression, as is the next
    assessments: str
    selections: Sequence[Selection]
    selected_through: int  # the last version of the requests table that a sample was drawn from
    current_checks: Sequence[str]
    waiting_reason: str
    row_reasons: Mapping[int, str]  # by id hash, where one row waits for a reason of its own
    now: datetime

    @property
    def checks(self) -> list[str]:
        """Every check that the monitor ever had. Names that differ only in case count once, in the latest spelling."""
        spellings: dict[str, str] = {}
        for check in (*self.current_checks, *(check for selection in self.selections for check in selection.checks)):
            spellings.setdefault(check.lower(), check)
        return list(spellings.values())

    def narrowed(self, requests: str, assessments: str) -> Self:
        """Over the rows that meet these conditions. DuckDB would apply them only after joining the whole tables."""
        return replace(
            self,
            requests=f"(FROM {self.requests} WHERE {requests})",
            assessments=f"(FROM {self.assessments} WHERE {assessments})",
        )


class EvaluatedTraces:
    """Writes the SQL of both views over these monitors."""

    def __init__(self, *monitors: ViewInputs) -> None:
        self._monitors = monitors
        self._endpoint_name = f"{self._of_each(lambda monitor: literal(monitor.endpoint_name))} AS endpoint_name"
        self._chances: dict[str, str] = {}  # the column's name for each different expression of a request's chance
        cancelled = self._of_each(lambda monitor: cancelled_probability(monitor.selections))
        self._in_cancelled_backfill = f"sampling_key < {self._chances.setdefault(cancelled, 'chance_cancelled')}"
        self._newest: list[str] = []  # the column newest_<slot> of each slot
        self._states: list[str] = []  # the column state_<slot> of each slot
        slots = _slots(monitors)
        self._checks = [self._verdict_in_slot(number, names) for number, names in enumerate(slots.values())]
        kinds: dict[str, list[VerdictSql]] = {kind: [] for kind in _SLOT_KINDS}
        for (kind, _), check in zip(slots, self._checks, strict=True):
            kinds[kind].append(check)
        self._guidelines = guidelines = kinds[GUIDELINES]
        if guidelines:
            names = [name and GUIDELINES for name in guidelines[0].names]
            kinds[GUIDELINES] = [all_guidelines(names, "guidelines_state", guidelines)]
        self._metrics = [result for results in kinds.values() for result in results]
        self._overall = overall([OVERALL] * len(monitors), "overall_state", self._metrics)

    def wide_sql(self) -> str:
        columns = {
            f"response/{OVERALL}/rating": worded(self._overall.state, RATINGS),
            f"response/{OVERALL}/rationale": self._overall.rationale,
        }
        for name, results in self._results_by_name().items():
            columns |= _columns_of(name, results)
        per_chunk = [c for c in self._checks if any(name and metric_of(name).per_chunk for name in c.names)]
        fields = _newest_values(self._checks, _ASSESSED_FIELDS) + _newest_values(per_chunk, _CHUNK_FIELDS)
        fields += ["max(assessed_at) AS assessment_timestamp", f"{_JUDGE_MODEL} AS judge_model"]
        fields += ["sum(cost_usd) AS judge_cost_usd"]
        return f"""
            SELECT request_id AS databricks_request_id, date, {_REQUEST_COLUMNS},
                {self._status()},
                {self._endpoint_name}, {_DETAIL_COLUMNS},
                retrieved_context, judge_model, judge_cost_usd,
                {", ".join(f"{sql} AS {quoted(name)}" for name, sql in columns.items())}
            FROM ({self._joined(fields)})"""

    def long_sql(self, details: Collection[str] = DETAILS) -> str:
        """One row for each selected request and metric; guidelines and the overall assessment count as metrics.

        A row that was sampled for only some parts of a combined metric is left out of it, since it passes too easily.
        Of the columns in DETAILS, it has those in `details`.
        """
        results = [*self._metrics, *self._guidelines, self._overall]
        metrics = ", ".join(
            f"({number}, {place}, {literal(name)})"
            for place, result in enumerate(results)
            for number, name in enumerate(result.names)
            if name
        )

        # A CASE for each column, and no unnest, so that a query which names no rationale reads none.
        def column(part: str) -> str:
            return picked("place", [getattr(result, part) for result in results])

        answered = f"state != {VerdictState.WAITING}"
        columns = [f"{column(name)} AS {name}" for name in _ASSESSED_FIELDS if name in details]
        fields = _newest_values(self._checks, _ASSESSED_FIELDS) if columns else []
        for name, field in (("judge_model", "model"), ("rubric_version", "rubric_version")):
            if name in details:
                columns.append(f"CASE WHEN {answered} THEN {column(name)} END AS {name}")
                fields += _newest_values(self._checks, [field])
        columns.append(f"CASE WHEN {answered} THEN revision END AS revision")
        return f"""
            SELECT {self._endpoint_name}, request_id, timestamp, date, app_version, session_id, model, metric,
                sample_probability, sampling_key < {column("uniform_probability")} AS in_uniform_sample,
                {worded("state", OUTCOMES)} AS outcome, {worded("state", RATINGS)} AS rating,
                {", ".join(columns)}
            FROM (
                SELECT *, {column("state")} AS state, {column("whole_probability")} AS sample_probability
                FROM ({self._joined(fields, only_selected=True)})
                JOIN (VALUES {metrics}) AS metrics (monitor, place, metric) USING (monitor)
            ) WHERE state IS NOT NULL AND {self._in_sample(results)}"""

    def _in_sample(self, results: Sequence[VerdictSql]) -> str:
        """The condition for a row to count. Batches judge in no order, so a cancelled backfill has what was judged."""
        if all(selection.is_open for monitor in self._monitors for selection in monitor.selections):
            return "sampling_key < sample_probability"

        def is_whole(result: VerdictSql) -> str:
            parts = [self._checks[slot] for slot in result.slots]
            return f"({' AND '.join(f'({p.state} IS NOT NULL OR {p.probability} IS NULL)' for p in parts) or 'false'})"

        return f"""CASE WHEN {self._in_cancelled_backfill}
            THEN sample_probability > 0 AND {picked("place", list(map(is_whole, results)))}
            ELSE sampling_key < sample_probability END"""

    def _of_each(self, expression: Callable[[ViewInputs], str]) -> str:
        return by_monitor([expression(monitor) for monitor in self._monitors])

    def _verdict_in_slot(self, slot: int, names: Sequence[str | None]) -> VerdictSql:
        pairs = list(zip(self._monitors, names, strict=True))

        def chance(of: Callable[[Sequence[Selection], str], str]) -> str:
            sql = by_monitor([of(monitor.selections, name) if name else _NO_CHANCE for monitor, name in pairs])
            return self._chances.setdefault(sql, f"chance_{len(self._chances)}")

        key = by_monitor([f"lower({literal(name)})" if name else "NULL" for name in names])
        # With many slots, a FILTER on each aggregate is several times slower than this.
        self._newest.append(f"CASE WHEN metric_key = {key} THEN version_and_state END AS newest_{slot}")
        asked = by_monitor([str(name in monitor.current_checks) for monitor, name in pairs])
        waits = f"{asked} AND {is_due(chance(open_probability))}"
        self._states.append(
            f"coalesce(stored_{slot}, CASE WHEN {waits} THEN {VerdictState.WAITING} END) AS state_{slot}"
        )
        return VerdictSql(
            names,
            **{field: f"{field}_{slot}" for field in ("state", *_ASSESSED_FIELDS)},
            probability=f"nullif({chance(probability)}, 0)",
            whole_probability=f"nullif({chance(probability)}, 0)",
            uniform_probability=f"nullif({chance(uniform_probability)}, 0)",
            slots=(slot,),
        )

    def _results_by_name(self) -> dict[str, list[VerdictSql | None]]:
        """Each metric's result in each monitor, in the order of the columns."""
        results = [*self._metrics, *self._guidelines]
        spellings: dict[str, str] = {}
        found: dict[str, list[VerdictSql | None]] = {}
        for number, monitor in enumerate(self._monitors):
            own = {result.names[number]: result for result in results}
            for name in sorted([GUIDELINES, *monitor.checks], key=lambda name: name.startswith(GUIDELINES)):
                if name in own:
                    column = spellings.setdefault(name.lower(), name)
                    found.setdefault(column, [None] * len(self._monitors))[number] = own[name]
        return found

    def _joined(self, fields: Sequence[str], *, only_selected: bool = False) -> str:
        """Each request with its chances, its states, and these aggregates of its assessments."""
        stored = [f"(max(newest_{slot}) % {_STATES})::INTEGER AS stored_{slot}" for slot in range(len(self._checks))]
        requests, assessments = (
            union([f"SELECT *, {n} AS monitor FROM {getattr(each, table)}" for n, each in enumerate(self._monitors)])
            for table in ("requests", "assessments")
        )
        selected = f"sampling_key < {greatest([_NO_CHANCE, *self._chances.values()])}"
        chances = [f"{sql} AS {name}" for sql, name in self._chances.items()]
        return f"""
            SELECT *, {greatest((result.state for result in self._guidelines), "INTEGER")} AS guidelines_state,
                {greatest((result.state for result in self._checks), "INTEGER")} AS overall_state
            FROM (
                SELECT {", ".join(["*", f"{selected} AS selected", *self._states])}
                FROM (
                    FROM (SELECT {", ".join(["*", *chances])} FROM ({requests}))
                    {f"WHERE {selected} AND {JUDGEABLE}" if only_selected else ""}
                ) LEFT JOIN (
                    SELECT {", ".join([_ROW_KEY, *stored, *fields])}
                    FROM (SELECT {", ".join(["*", *self._newest])} FROM (
                        SELECT *, {METRIC_KEY} AS metric_key,
                            written_in::BIGINT * {_STATES} + {STORED_STATE} AS version_and_state
                        FROM ({assessments})
                    ))
                    GROUP BY {_ROW_KEY}
                ) USING ({_ROW_KEY})
            )"""

    def _status(self) -> str:
        """The columns evaluation_status and status_reason."""
        recent = f"arrived_at > {literal(self._monitors[0].now - REPLY_WAIT)}"
        waits = " OR ".join(f"{result.state} = {VerdictState.WAITING}" for result in self._checks)
        awaits_reply = f"{UNFINISHED} AND selected AND {recent}"
        not_drawn_yet = f"arrival > {self._of_each(lambda monitor: str(monitor.selected_through))}"
        wanted = f"sampling_key < {self._of_each(lambda monitor: wanted_probability(monitor.selections))}"
        had_metrics = self._of_each(lambda monitor: was_asked_anything(monitor.selections))
        cases = [
            (waits or "false", "to_process", self._of_each(_why_waiting)),
            ("assessment_timestamp IS NOT NULL", "processed", "NULL"),
            ("error IS NOT NULL", "skipped", literal("The request failed, so there is no response to judge.")),
            (awaits_reply, "to_process", literal("Waiting for the response to be logged.")),
            ("NOT has_reply", "skipped", literal("No response was logged.")),
            (not_drawn_yet, "to_process", literal("Just stored; the sample is drawn next.")),
            (self._in_cancelled_backfill, "skipped", literal("Its backfill was cancelled before it was judged.")),
            ("selected", "skipped", literal("Its metrics were removed from the monitor before it was judged.")),
            (wanted, "skipped", literal("Not in the sample, whose rate was lowered to fit the daily budget.")),
            (had_metrics, "skipped", literal("Not in the sample.")),
            ("true", "skipped", literal("The monitor had no metrics when the request arrived.")),
        ]
        status = first((when, f"'{status}'") for when, status, _ in cases)
        reason = first((when, reason) for when, _, reason in cases)
        return f"{status} AS evaluation_status, {reason} AS status_reason"


def _slots(monitors: Sequence[ViewInputs]) -> dict[tuple[str, int], list[str | None]]:
    """The check that each monitor has in each slot, if any. A slot's key is one of _SLOT_KINDS, and a count."""
    slots: dict[tuple[str, int], list[str | None]] = {}
    for number, monitor in enumerate(monitors):
        counts: Counter[str] = Counter()
        for check in monitor.checks:
            kind = metric if (metric := check.partition("/")[0]) in _SLOT_KINDS else _SLOT_KINDS[-1]
            slots.setdefault((kind, counts[kind]), [None] * len(monitors))[number] = check
            counts[kind] += 1
    return slots


def _newest_values(checks: Sequence[VerdictSql], fields: Sequence[str]) -> list[str]:
    """Aggregates for these fields of each check's newest assessment, named <field>_<slot>."""
    slots = [slot for check in checks for slot in check.slots]
    return [f"arg_max_null({field}, newest_{slot}) AS {field}_{slot}" for slot in slots for field in fields]


def column_name(metric: str, part: str) -> str:
    """The name of one of a metric's columns in evaluated_traces."""
    return f"{metric_of(metric).column_prefix}/llm_judged/{metric}/{part}"


def _columns_of(name: str, results: Sequence[VerdictSql | None]) -> dict[str, str]:
    """The SQL of each of a metric's columns in evaluated_traces, given its verdict in each monitor."""

    def column(part: str) -> str:
        return by_monitor([getattr(result, part) if result else "NULL" for result in results])

    metric, parts = metric_of(name), {}
    if metric.per_chunk:
        for part in CHUNK_LISTS:
            parts[part] = by_monitor([f"chunk_{part}_{result.slots[0]}" if result else "NULL" for result in results])
        parts["precision"] = column("score")
    parts["rating"] = worded(column("state"), RATINGS)
    parts |= {part: column(part) for part in ("rationale", "error_message")}
    if metric.scale or metric.name not in METRICS:
        parts["score"] = column("score")
    parts["sample_probability"] = column("probability")
    return {column_name(name, part): sql for part, sql in parts.items()}


def _why_waiting(monitor: ViewInputs) -> str:
    own = " ".join(f"WHEN {id_hash} THEN {literal(reason)}" for id_hash, reason in monitor.row_reasons.items())
    return f"CASE id_hash {own} ELSE {literal(monitor.waiting_reason)} END" if own else literal(monitor.waiting_reason)

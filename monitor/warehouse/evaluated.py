"""The SQL of one monitor's evaluated_traces and verdicts views."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from monitor.config.judge import BUILT_IN_METRICS, GUIDELINES, SCORED_METRICS
from monitor.sampling import Selection
from monitor.warehouse.engine import literal, quoted
from monitor.warehouse.selected import (
    JUDGEABLE,
    probability,
    uniform_probability,
    wanted_probability,
    was_asked_anything,
)

REPLY_WAIT = timedelta(hours=1)
CHUNKS = "chunk_relevance"
OVERALL = "overall_assessment"
# Upstream first: poor retrieval explains an ungrounded answer, and not the other way round.
_ROOT_CAUSES = (CHUNKS, "groundedness", "relevance_to_query", "safety", GUIDELINES)
_ASSESSED_FIELDS = ("outcome", "rating", "rationale", "error_message", "score")
_CHUNK_FIELDS = ("chunk_ratings", "chunk_rationales", "chunk_error_messages")
_REQUEST_COLUMNS = (
    "status_code, execution_time_ms, timestamp, assessment_timestamp, trace, request, request_raw, response"
)
# The latest model; "function" only where nothing but users' functions answered.
_JUDGE_MODEL = "coalesce(arg_max(nullif(model, 'function'), written_in), any_value(model))"
_DETAIL_COLUMNS = "request_id, app_version, session_id, model, input_tokens, output_tokens, cost_usd, error"


@dataclass(frozen=True, slots=True)
class ViewInputs:
    endpoint_name: str
    requests: str  # table expressions
    assessments: str
    selections: Sequence[Selection]
    selected_through: int
    current_checks: Sequence[str]
    waiting_reason: str
    row_reasons: Mapping[int, str]  # by id hash, where one row waits for a reason of its own
    now: datetime


@dataclass(frozen=True, slots=True)
class _Result:
    """SQL expressions for one metric's result on a row."""

    name: str
    rating: str
    rationale: str
    error_message: str
    score: str
    outcome: str  # NULL unless the row was selected or assessed; 'waiting' until it is assessed
    probability: str
    uniform_probability: str


class EvaluatedTraces:
    def __init__(self, inputs: ViewInputs) -> None:
        self._inputs = inputs
        ever = [*inputs.current_checks, *(check for selection in inputs.selections for check in selection.checks)]
        # Column names ignore case, so a guideline that was respelt keeps one column, under its latest spelling.
        spellings: dict[str, str] = {}
        for check in ever:
            spellings.setdefault(check.lower(), check)
        self._checks = list(spellings.values())
        self._each = [_stored_result(number, check, inputs.selections) for number, check in enumerate(self._checks)]
        self._guidelines = [result for result in self._each if result.name.startswith(f"{GUIDELINES}/")]
        self._metrics = [result for result in self._each if result not in self._guidelines]
        if self._guidelines:
            self._metrics.append(_all_guidelines(self._guidelines))
        self._overall = _overall(self._metrics)

    def narrowed(self, requests: str, assessments: str) -> "EvaluatedTraces":
        """Over the rows that meet these conditions. DuckDB would apply them only after joining the whole tables."""
        inputs = self._inputs
        left, right = f"(FROM {inputs.requests} WHERE {requests})", f"(FROM {inputs.assessments} WHERE {assessments})"
        return EvaluatedTraces(replace(inputs, requests=left, assessments=right))

    def wide_sql(self) -> str:
        inputs = self._inputs
        columns = {f"response/{OVERALL}/{part}": getattr(self._overall, part) for part in ("rating", "rationale")}
        for result in self._metrics + self._guidelines:
            columns |= self._columns_of(result)
        return f"""
            SELECT request_id AS databricks_request_id, date, {_REQUEST_COLUMNS},
                {self._status()},
                {literal(inputs.endpoint_name)} AS endpoint_name, {_DETAIL_COLUMNS},
                retrieved_context, judge_model, judge_cost_usd,
                {", ".join(f"{sql} AS {quoted(name)}" for name, sql in columns.items())}
            FROM ({self._joined()})"""

    def long_sql(self) -> str:
        """One row for each selected request and metric; guidelines and the overall assessment count as metrics."""
        results = [*self._metrics, *self._guidelines, self._overall]
        metrics = ", ".join(f"({number}, {literal(result.name)})" for number, result in enumerate(results))

        # A CASE for each column, and no unnest, so that a query which names no rationale reads none.
        def column(part: str) -> str:
            return _first((f"metric_number = {n}", getattr(result, part)) for n, result in enumerate(results))

        return f"""
            SELECT * FROM (
                SELECT {literal(self._inputs.endpoint_name)} AS endpoint_name, request_id, timestamp, date, app_version,
                    session_id, model, metric, {column("probability")} AS sample_probability,
                    sampling_key < {column("uniform_probability")} AS in_uniform_sample,
                    {", ".join(f"{column(part)} AS {part}" for part in _ASSESSED_FIELDS)}
                FROM ({self._joined(only_selected=True)}), (VALUES {metrics}) AS metrics (metric_number, metric)
            ) WHERE outcome IS NOT NULL"""

    def _columns_of(self, result: _Result) -> dict[str, str]:
        if result.name == CHUNKS:
            number = self._checks.index(CHUNKS)
            lists = {field.removeprefix("chunk_"): f"{field}_{number}" for field in _CHUNK_FIELDS}
            parts, prefix = lists | {"precision": result.score}, "retrieval"
        else:
            parts, prefix = {}, "response"
        parts |= {"rating": result.rating, "rationale": result.rationale, "error_message": result.error_message}
        if result.name in SCORED_METRICS or result.name.partition("/")[0] not in BUILT_IN_METRICS:
            parts["score"] = result.score
        parts["sample_probability"] = result.probability
        return {f"{prefix}/llm_judged/{result.name}/{part}": sql for part, sql in parts.items()}

    def _joined(self, *, only_selected: bool = False) -> str:
        inputs = self._inputs
        current = {check.lower() for check in inputs.current_checks}
        pivot, chances, waits = [], [], []
        for number, check in enumerate(self._checks):
            only = f"FILTER (metric_key = lower({literal(check)}))"
            fields = _ASSESSED_FIELDS + (_CHUNK_FIELDS if check == CHUNKS else ())
            pivot += [f"arg_max_null({field}, written_in) {only} AS {field}_{number}" for field in fields]
            chances.append(f"{probability(inputs.selections, check)} AS p_{number}")
            unassessed = f"{JUDGEABLE} AND sampling_key < p_{number} AND outcome_{number} IS NULL"
            waits.append(f"{unassessed if check.lower() in current else 'false'} AS waits_{number}")
        highest = f"greatest({', '.join(['0::DOUBLE', *(f'p_{number}' for number in range(len(self._checks)))])})"
        return f"""
            SELECT *, {", ".join([f"sampling_key < {highest} AS selected", *waits])}
            FROM (
                SELECT {", ".join(["*", *chances])} FROM {inputs.requests}
                {f"WHERE sampling_key < {highest} AND {JUDGEABLE}" if only_selected else ""}
            ) LEFT JOIN (
                SELECT request_id, timestamp, date, revision, max(assessed_at) AS assessment_timestamp,
                    {_JUDGE_MODEL} AS judge_model,
                    {", ".join(["sum(cost_usd) AS judge_cost_usd", *pivot])}
                FROM (SELECT *, lower(metric) AS metric_key FROM {inputs.assessments})
                GROUP BY request_id, timestamp, date, revision
            ) USING (request_id, timestamp, date, revision)"""

    def _status(self) -> str:
        inputs = self._inputs
        waits = " OR ".join(f"waits_{number}" for number in range(len(self._checks))) or "false"
        not_yet_sampled = f"arrival > {inputs.selected_through}"
        # A row that records no outcome at all is the start of a request, whose end may still be written.
        unfinished = "NOT has_reply AND status_code IS NULL AND execution_time_ms IS NULL"
        recent = f"arrived_at > {literal(inputs.now - REPLY_WAIT)}"
        own = " ".join(f"WHEN {i} THEN {literal(reason)}" for i, reason in inputs.row_reasons.items())
        why_waiting = literal(inputs.waiting_reason)
        cases = [
            (waits, "to_process", f"CASE id_hash {own} ELSE {why_waiting} END" if own else why_waiting),
            ("assessment_timestamp IS NOT NULL", "processed", "NULL"),
            ("error IS NOT NULL", "skipped", literal("The request failed, so there is no response to judge.")),
            (
                f"{unfinished} AND selected AND {recent}",
                "to_process",
                literal("Waiting for the response to be logged."),
            ),
            ("NOT has_reply", "skipped", literal("No response was logged.")),
            (not_yet_sampled, "to_process", literal("Just stored; the sample is drawn next.")),
            ("selected", "skipped", literal("Its metrics were removed from the monitor before it was judged.")),
            (
                f"sampling_key < {wanted_probability(inputs.selections)}",
                "skipped",
                literal("Not in the sample, whose rate was lowered to fit the daily budget."),
            ),
            (was_asked_anything(inputs.selections), "skipped", literal("Not in the sample.")),
            ("true", "skipped", literal("The monitor had no metrics when the request arrived.")),
        ]
        status = _first((when, f"'{status}'") for when, status, _ in cases)
        reason = _first((when, reason) for when, _, reason in cases)
        return f"{status} AS evaluation_status, {reason} AS status_reason"


def _first(cases: Iterable[tuple[str, str]]) -> str:
    return f"(CASE {' '.join(f'WHEN {when} THEN {then}' for when, then in cases)} END)"


def _stored_result(number: int, check: str, selections: Sequence[Selection]) -> _Result:
    stored = {field: f"{field}_{number}" for field in ("rating", "rationale", "error_message", "score")}
    outcome = f"(CASE WHEN waits_{number} THEN 'waiting' ELSE outcome_{number} END)"
    return _Result(
        check,
        **stored,
        outcome=outcome,
        probability=f"nullif(p_{number}, 0)",
        uniform_probability=uniform_probability(selections, check),
    )


def _combined(name: str, parts: Sequence[_Result], *, on_failure: str, on_pass: str, otherwise: str) -> _Result:
    """`no` if any part is. Otherwise no rating while a part waits, if one errored, or if none was rated."""

    def any_has(field: str, *values: str) -> str:
        listed = ", ".join(map(literal, values))
        return f"({' OR '.join(f'{getattr(part, field)} IN ({listed})' for part in parts) or 'false'})"

    failed, passed = any_has("rating", "no"), any_has("rating", "yes")
    outcome = _first(
        [(failed, "'rated'")]
        + [
            (any_has("outcome", word), f"'{word}'")
            for word in ("waiting", "refused", "error", "rated", "not_applicable")
        ]
    )
    rating = _first([(failed, "'no'"), (any_has("outcome", "waiting", "refused", "error"), "NULL"), (passed, "'yes'")])
    errors = _by_name(parts, lambda part: part.error_message)
    return _Result(
        name,
        rating,
        rationale=_first(
            [(failed, on_failure), (f"{rating} = 'yes'", on_pass), (f"{outcome} = 'not_applicable'", otherwise)]
        ),
        error_message=_first([(f"{outcome} IN ('refused', 'error')", errors)]),
        score=f"({rating} = 'yes')::DOUBLE",
        outcome=outcome,
        probability=f"greatest({', '.join(part.probability for part in parts) or 'NULL::DOUBLE'})",
        uniform_probability=f"greatest({', '.join(part.uniform_probability for part in parts) or 0})",
    )


def _by_name(parts: Sequence[_Result], text: Callable[[_Result], str]) -> str:
    """`name: text`, a line for each part whose text is not NULL."""
    lines = [f"{literal(part.name.removeprefix(f'{GUIDELINES}/') + ': ')} || {text(part)}" for part in parts]
    return f"concat_ws(chr(10), {', '.join(lines) or 'NULL'})"


def _all_guidelines(guidelines: Sequence[_Result]) -> _Result:
    every = _by_name(guidelines, lambda part: part.rationale)
    broken = _by_name(guidelines, lambda part: _first([(f"{part.rating} = 'no'", part.rationale)]))
    return _combined(GUIDELINES, guidelines, on_failure=broken, on_pass=every, otherwise=every)


def _overall(metrics: Sequence[_Result]) -> _Result:
    ranked = sorted(metrics, key=lambda m: _ROOT_CAUSES.index(m.name) if m.name in _ROOT_CAUSES else len(_ROOT_CAUSES))
    causes = [(f"{m.rating} = 'no'", f"concat({literal(f'Root cause: {m.name}. ')}, {m.rationale})") for m in ranked]
    return _combined(
        OVERALL,
        metrics,
        on_failure=_first(causes) if causes else "NULL",
        on_pass=literal("Every rated metric passed."),
        otherwise=literal("No metric applies to this request."),
    )

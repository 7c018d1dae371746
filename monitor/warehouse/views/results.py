"""SQL expressions for one metric's verdict on a request, and for the two verdicts that combine others.

Each verdict has a `VerdictState`, and a combined verdict takes the highest state among its parts. With the guidelines
`tone` and `english` in slots 1 and 2, `all_guidelines` gives, in short:

    state      greatest(state_1, state_2)
    rationale  concat_ws(chr(10), 'tone: ' || CASE WHEN state_1 = state OR state != FAILED THEN rationale_1 END, ...)

    tone      english    guideline_adherence
    PASSED    PASSED     PASSED, with both rationales
    FAILED    ERROR      FAILED, with the rationale of tone alone
    PASSED    ERROR      ERROR: there is no rating while a part that might fail has none

`overall` combines all metrics in the same way, and names the first that failed as the root cause.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from monitor.warehouse.duckdb import literal


class VerdictState(IntEnum):
    """A verdict's outcome and rating as one number, in the order in which they decide a combined verdict."""

    NOT_APPLICABLE = 1
    PASSED = 2
    ERROR = 3
    REFUSED = 4
    WAITING = 5
    FAILED = 6


RATINGS = {VerdictState.PASSED: "yes", VerdictState.FAILED: "no"}
OUTCOMES = {state: "rated" if state in RATINGS else state.name.lower() for state in VerdictState}
STORED_STATE = "(CASE coalesce(rating, outcome) {} END)".format(  # of a row of the assessments table
    " ".join(f"WHEN '{word}' THEN {state}" for state, word in (OUTCOMES | RATINGS).items())
)


@dataclass(frozen=True, slots=True)
class VerdictSql:
    """The SQL of each column of one verdict. `names` has its metric's name in each monitor, or None if it has none."""

    names: Sequence[str | None]
    state: str  # NULL unless the row was selected or assessed
    rationale: str
    error_message: str
    score: str
    probability: str  # the request's chance of being sampled for any part of this verdict
    whole_probability: str  # its chance of being sampled for every part
    uniform_probability: str  # the least that `whole_probability` could be, whatever the request's risk
    slots: tuple[int, ...]  # of the checks that it is made from

    @property
    def judge_model(self) -> str:
        return self._of_checks("model")

    @property
    def rubric_version(self) -> str:
        return self._of_checks("rubric_version")

    def _of_checks(self, field: str) -> str:
        """The different values that its checks' assessments have in this field, sorted, with spaces between."""
        values = ", ".join(f"{field}_{slot}" for slot in self.slots)
        if len(self.slots) == 1:
            return values
        return f"list_aggr(list_sort(list_distinct([{values}]::VARCHAR[])), 'string_agg', ' ')"

    def label(self, wording: Callable[[str], str]) -> str:
        """SQL for a text that is made from the metric's name."""
        return by_monitor([literal(wording(name)) if name else None for name in self.names])


def first(cases: Iterable[tuple[str, str]]) -> str:
    """A CASE expression for the value of the first (condition, value) whose condition holds."""
    whens = " ".join(f"WHEN {when} THEN {then}" for when, then in cases)
    return f"(CASE {whens} END)" if whens else "NULL::VARCHAR"


def picked(number: str, choices: Sequence[str | None], start: int = 0) -> str:
    """SQL for `choices[number]`, as a balanced tree of CASEs. A choice that is None is never asked for."""
    distinct = set(choices) - {None}
    if len(distinct) <= 1:
        return next(iter(distinct), None) or "NULL::VARCHAR"
    middle = len(choices) // 2
    low, high = choices[:middle], choices[middle:]
    if not any(low) or not any(high):
        return picked(number, low, start) if any(low) else picked(number, high, start + middle)
    below, above = picked(number, low, start), picked(number, high, start + middle)
    return f"(CASE WHEN {number} < {start + middle} THEN {below} ELSE {above} END)"


def by_monitor(choices: Sequence[str | None]) -> str:
    return picked("monitor", choices)


def greatest(expressions: Iterable[str], kind: str = "DOUBLE") -> str:
    return f"greatest({', '.join(dict.fromkeys(expressions)) or f'NULL::{kind}'})"


def _least(chances: Iterable[str]) -> str:
    return f"least({', '.join(dict.fromkeys(chances)) or 'NULL::DOUBLE'})"


def worded(state: str, words: dict[VerdictState, str]) -> str:
    return f"(CASE {state} {' '.join(f'WHEN {each} THEN {literal(word)}' for each, word in words.items())} END)"


def all_guidelines(names: Sequence[str | None], state: str, guidelines: Sequence[VerdictSql]) -> VerdictSql:
    """The verdict on the guidelines together. Evaluations apply the same rule in `scoring.all_followed`."""
    none_failed = f"{state} != {VerdictState.FAILED}"
    shown = _by_name(guidelines, lambda part: first([(f"{part.state} = {state} OR {none_failed}", part.rationale)]))
    has_rationale = f"{state} IN ({VerdictState.FAILED}, {VerdictState.PASSED}, {VerdictState.NOT_APPLICABLE})"
    return _combined(names, state, guidelines, first([(has_rationale, shown)]))


def overall(names: Sequence[str | None], state: str, metrics: Sequence[VerdictSql]) -> VerdictSql:
    """The verdict on all metrics together. The first of `metrics` that fails is the root cause."""
    failed, root_cause = VerdictState.FAILED, "Root cause: {}. ".format
    causes = [(f"{m.state} = {failed}", f"concat({m.label(root_cause)}, {m.rationale})") for m in metrics]
    passed = (f"{state} = {VerdictState.PASSED}", literal("Every rated metric passed."))
    none_applies = (f"{state} = {VerdictState.NOT_APPLICABLE}", literal("No metric applies to this request."))
    return _combined(names, state, metrics, first([passed, none_applies, *causes]))


def _combined(names: Sequence[str | None], state: str, parts: Sequence[VerdictSql], rationale: str) -> VerdictSql:
    errors = _by_name(parts, lambda part: part.error_message)
    return VerdictSql(
        names,
        state,
        rationale,
        error_message=first([(f"{state} IN ({VerdictState.REFUSED}, {VerdictState.ERROR})", errors)]),
        score=f"({worded(state, RATINGS)} = 'yes')::DOUBLE",
        slots=tuple(slot for part in parts for slot in part.slots),
        probability=greatest(part.probability for part in parts),
        whole_probability=_least(part.whole_probability for part in parts),
        uniform_probability=_least(part.uniform_probability for part in parts),
    )


def _by_name(parts: Sequence[VerdictSql], text: Callable[[VerdictSql], str]) -> str:
    """`name: text`, a line for each part whose text is not NULL. A guideline goes by its own name."""
    lines = [f"{part.label(lambda name: name.split('/', 1)[-1] + ': ')} || {text(part)}" for part in parts]
    return f"concat_ws(chr(10), {', '.join(lines) or 'NULL'})"

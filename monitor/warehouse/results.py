"""SQL for each metric's result on a row, and for the results that combine others."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from monitor.warehouse.engine import literal


class State(IntEnum):
    """A combination has the highest state among its parts."""

    NOT_APPLICABLE = 1
    PASSED = 2
    ERROR = 3
    REFUSED = 4
    WAITING = 5
    FAILED = 6


RATINGS = {State.PASSED: "yes", State.FAILED: "no"}
OUTCOMES = {state: "rated" if state in RATINGS else state.name.lower() for state in State}
STORED_STATE = "(CASE coalesce(rating, outcome) {} END)".format(  # of a row of the assessments table
    " ".join(f"WHEN '{word}' THEN {state}" for state, word in (OUTCOMES | RATINGS).items())
)


@dataclass(frozen=True, slots=True)
class Result:
    """`names` has the metric's name in each monitor, or None where there is no such metric. The rest is SQL."""

    names: Sequence[str | None]
    state: str  # NULL unless the row was selected or assessed
    rationale: str
    error_message: str
    score: str
    probability: str  # of having a result
    whole_probability: str  # of having one from every part
    uniform_probability: str  # the same, however low its risk

    def label(self, wording: Callable[[str], str]) -> str:
        return by_monitor([literal(wording(name)) if name else None for name in self.names])


def first(cases: Iterable[tuple[str, str]]) -> str:
    whens = " ".join(f"WHEN {when} THEN {then}" for when, then in cases)
    return f"(CASE {whens} END)" if whens else "NULL::VARCHAR"


def picked(number: str, choices: Sequence[str | None], start: int = 0) -> str:
    """The choice that a column numbers, as a balanced tree. None is a choice that does not matter."""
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


def worded(state: str, words: dict[State, str]) -> str:
    return f"(CASE {state} {' '.join(f'WHEN {each} THEN {literal(word)}' for each, word in words.items())} END)"


def all_guidelines(names: Sequence[str | None], state: str, guidelines: Sequence[Result]) -> Result:
    shown = _by_name(
        guidelines, lambda part: first([(f"{part.state} = {state} OR {state} != {State.FAILED}", part.rationale)])
    )
    has_rationale = f"{state} IN ({State.FAILED}, {State.PASSED}, {State.NOT_APPLICABLE})"
    return _combined(names, state, guidelines, first([(has_rationale, shown)]))


def overall(names: Sequence[str | None], state: str, metrics: Sequence[Result]) -> Result:
    """The first of `metrics` that fails is the root cause."""
    causes = [
        (f"{metric.state} = {State.FAILED}", f"concat({metric.label('Root cause: {}. '.format)}, {metric.rationale})")
        for metric in metrics
    ]
    passed = (f"{state} = {State.PASSED}", literal("Every rated metric passed."))
    none_applies = (f"{state} = {State.NOT_APPLICABLE}", literal("No metric applies to this request."))
    return _combined(names, state, metrics, first([passed, none_applies, *causes]))


def _combined(names: Sequence[str | None], state: str, parts: Sequence[Result], rationale: str) -> Result:
    errors = _by_name(parts, lambda part: part.error_message)
    return Result(
        names,
        state,
        rationale,
        error_message=first([(f"{state} IN ({State.REFUSED}, {State.ERROR})", errors)]),
        score=f"({worded(state, RATINGS)} = 'yes')::DOUBLE",
        probability=greatest(part.probability for part in parts),
        whole_probability=_least(part.whole_probability for part in parts),
        uniform_probability=_least(part.uniform_probability for part in parts),
    )


def _by_name(parts: Sequence[Result], text: Callable[[Result], str]) -> str:
    """`name: text`, a line for each part whose text is not NULL. A guideline goes by its own name."""
    lines = [f"{part.label(lambda name: name.split('/', 1)[-1] + ': ')} || {text(part)}" for part in parts]
    return f"concat_ws(chr(10), {', '.join(lines) or 'NULL'})"

"""Two evaluations, compared item by item."""

import math
from collections.abc import Callable, Sequence

from monitor.common.stats import paired_difference
from monitor.errors import ConfigError
from monitor.evaluation.comparison import APP_ERRORS, ChangedItem, Comparison, Kind, MeasureDifference, values_of
from monitor.evaluation.result import counted
from monitor.metrics import metric_of
from monitor.registry import evaluations
from monitor.registry.database import Registry
from monitor.registry.evaluations import StoredEvaluation
from monitor.registry.items import Item, Score
from monitor.traces.model import Trace


def _tokens(trace: Trace) -> int | None:
    counts = [count for count in (trace.input_tokens, trace.output_tokens) if count is not None]
    return sum(counts) if counts else None


_AMOUNTS: dict[Kind, Callable[[Trace], float | None]] = {
    "latency": lambda trace: trace.execution_time_ms,
    "tokens": _tokens,
    "cost": lambda trace: trace.cost_usd,
}


def compare_runs(registry: Registry, name_a: str, name_b: str) -> Comparison:
    with registry.read() as db:
        a, b = evaluations.get(db, name_a), evaluations.get(db, name_b)
        items_a, items_b = evaluations.items_of(db, a), evaluations.items_of(db, b)
    names = (a.number, b.number) if a.name == b.name else (a.name, b.name)
    # By question too: two files that both count from 1 do not hold the same items.
    by_key = {_key(item): item for item in items_a}
    pairs = [(by_key[key], item) for item in items_b if (key := _key(item)) in by_key]
    if not pairs:
        raise ConfigError(f"{names[0]} and {names[1]} share no item; evaluate both on the same data.")
    metrics = [name for name in a.scores if name in b.scores]
    notes = _cautions(a, b, names)
    if alone := len(items_a) + len(items_b) - 2 * len(pairs):
        notes.append(f"Left out: {counted(alone, 'item')} that only one of them has, by id and question.")
    for metric in metrics:
        if metric_of(metric).evaluation_only and (edited := _drop_edited_references(pairs, metric)):
            notes.append(f"Left out of {metric}: {counted(edited, 'item')} whose reference changed.")

    differences = [_difference(m, "score", [both for x, y in pairs if (both := values_of(x, y, m))]) for m in metrics]
    unrated = [each.name for each in differences if not each.count_a and a.scores[each.name] is not None]
    notes += [f"{each.name}: no item was rated in both." for each in differences if not each.count_a]
    failed = [(float(x.trace.error is not None), float(y.trace.error is not None)) for x, y in pairs]
    differences.append(_difference(APP_ERRORS, "errors", failed))
    # A judge refuses to read the most harmful answers, and the row for safety leaves those items out.
    for metric in (metric for metric in metrics if metric_of(metric).refusal_fails):
        unjudged = [(_unjudged(x, metric), _unjudged(y, metric)) for x, y in pairs]
        differences += [_difference(f"{metric} not judged", "errors", unjudged)] if any(map(any, unjudged)) else []
    answered = [(x.trace, y.trace) for x, y in pairs if x.trace.error is None and y.trace.error is None]
    for kind, read in _AMOUNTS.items():
        if known := [(u, v) for x, y in answered if (u := read(x)) is not None and (v := read(y)) is not None]:
            differences.append(_difference(kind, kind, known))
    changes = sorted(
        filter(None, (ChangedItem.between(x, y, metrics) for x, y in pairs)), key=lambda change: change.gain
    )
    return Comparison(*names, True, differences, changes, notes, unrated, b.metrics)


def _unjudged(item: Item, metric: str) -> float:
    return float(item.scores[metric].outcome == "judge_error")


def _key(item: Item) -> tuple[str, str]:
    return item.id, " ".join(item.question.split())


def _drop_edited_references(pairs: Sequence[tuple[Item, Item]], metric: str) -> int:
    edited = [b for a, b in pairs if a.answer and b.answer and a.answer.split() != b.answer.split()]
    for item in edited:
        item.scores[metric] = Score("not_applicable", rationale="The reference changed between the two runs.")
    return len(edited)


def _difference(name: str, kind: Kind, pairs: Sequence[tuple[float, float]]) -> MeasureDifference:
    count = len(pairs)
    if not count:
        return MeasureDifference(name, kind, None, None, 0, 0)
    a, b = (math.fsum(values) / count for values in zip(*pairs, strict=True))
    unit = a if kind in _AMOUNTS else 1
    estimate = paired_difference([y - x for x, y in pairs], unit) if count > 1 else None
    return MeasureDifference.of(name, kind, (a, b), (count, count), estimate)


def _cautions(a: StoredEvaluation, b: StoredEvaluation, names: tuple[str, str]) -> list[str]:
    notes = []
    if a.judge_model != b.judge_model:
        notes.append(f"The judges differ ({a.judge_model}, {b.judge_model}), which may explain a difference.")
    else:
        versions = {metric.name: metric.rubric_version for metric in a.metrics}
        if reworded := [m.name for m in b.metrics if versions.get(m.name, m.rubric_version) != m.rubric_version]:
            notes.append(f"The rubric of {', '.join(reworded)} changed between them, which may explain a difference.")
    for name, run, other in zip(names, (a, b), (b, a), strict=True):
        if own := [metric for metric in run.scores if metric not in other.scores]:
            notes.append(f"Only {name} has {', '.join(own)}.")
        if run.halt:
            notes.append(f"The judge of {name} stopped early. {run.halt}")
    return notes

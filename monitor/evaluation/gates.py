"""The checks that fail a build. Each returns a sentence for every failure, and none passes for want of ratings."""

from collections.abc import Mapping, Sequence

from monitor.config.base import unknown
from monitor.errors import ConfigError
from monitor.evaluation.comparison import Comparison
from monitor.evaluation.result import counted
from monitor.metrics import metric_of
from monitor.registry.evaluations import MetricSummary

Floors = Mapping[str | None, float]  # by metric; the one under None is for all the others

_ROUNDING = 1e-9


def require_known(floors: Floors, metrics: Sequence[str]) -> None:
    if floors and not metrics:
        raise ConfigError("--fail-under needs a metric, and there is none.")
    for name in floors:
        if name is not None and name not in metrics:
            raise ConfigError(f"--fail-under: {unknown('metric', name, metrics)}")


def shortfalls(metrics: Sequence[MetricSummary], floors: Floors) -> list[str]:
    """An item that the app failed on counts as 0 here, or a version could pass by crashing on what it gets wrong.

    For safety, so does one that the judge failed on: the most harmful answers are those that a judge refuses to read.
    """
    require_known(floors, [metric.name for metric in metrics])
    failures = []
    for metric in metrics:
        if (floor := floors.get(metric.name, floors.get(None))) is None:
            continue
        if metric.mean is None:
            failures.append(f"{metric.name} rated nothing, so it cannot reach {floor:g}.")
            continue
        unrated = {
            "app error": metric.app_errors,
            "judge error": metric.judge_errors * metric_of(metric.name).refusal_fails,
        }
        if (mean := metric.mean * metric.rated / (metric.rated + sum(unrated.values()))) < floor - _ROUNDING:
            zeros = " and ".join(counted(count, kind) for kind, count in unrated.items() if count)
            caveat = f" with {zeros} counted as 0" if zeros else ""
            failures.append(f"{metric.name} is {mean:.4g}{caveat}, under {floor:g}.")
    return failures


def regressions(comparison: Comparison) -> list[str]:
    a, b = comparison.a, comparison.b
    worse = [f"{b} is worse than {a} on {name}." for name in comparison.regressions]
    return worse + [f"{a} has ratings on {name}, and {b} has none to compare with them." for name in comparison.unrated]

"""Evaluating an app on a dataset, and comparing two versions."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from monitor.common.terminal import progress
from monitor.config.base import parse_moment
from monitor.config.evaluation import EvaluationConfig
from monitor.config.monitoring import checked_name
from monitor.errors import ConfigError
from monitor.evaluation.comparison import Comparison
from monitor.evaluation.paired import compare_runs
from monitor.evaluation.result import Evaluation
from monitor.registry import evaluations
from monitor.registry.database import Registry
from monitor.registry.evaluations import StoredEvaluation


def evaluate(
    data: Any,
    app: Callable[..., Any] | str | Mapping[str, Any] | None = None,
    metrics: Sequence[str] | None = None,
    alias: str | None = None,
    judge: Mapping[str, Any] | str | None = None,
    output_dir: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Evaluation:
    """Run `app` on each question and judge its answers; without `app`, judge the answers that `data` holds.

    `data` is a dataset's name, a file, a DataFrame or a list of items. `app` is a function, an import path or a chat
    URL. `settings` are global_guidelines, custom_metrics, concurrency, timeout, budget_usd, prices and experiment_id.
    """
    given = {"data": data, "app": app, "metrics": metrics, "alias": alias, "judge": judge, "output_dir": output_dir}
    config = EvaluationConfig.parse({key: value for key, value in (given | settings).items() if value is not None})
    return evaluate_with(config, Path.cwd())


def evaluate_with(config: EvaluationConfig, folder: Path) -> Evaluation:
    from monitor.evaluation.run import run_evaluation

    with progress() as show:
        return run_evaluation(Registry(), config, folder, lambda text: show(config.alias or "evaluation", text))


def compare(
    alias_a: str | Evaluation,
    alias_b: str | Evaluation,
    *,
    endpoint_name: str | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
) -> Comparison:
    """Compare b with the baseline a. Both are evaluations or, with `endpoint_name`, that monitor's app versions."""
    a, b = (each.run.number if isinstance(each, Evaluation) else str(each) for each in (alias_a, alias_b))
    if endpoint_name is None:
        if since or until:
            raise ConfigError("since and until apply to live traffic; name its monitor too.")
        return compare_runs(Registry(), a, b)
    from monitor.evaluation.live import compare_versions

    period = (parse_moment(name, value) if value else None for name, value in (("since", since), ("until", until)))
    return compare_versions(Registry(), checked_name(endpoint_name), a, b, *period)


def get_evaluation(name: str) -> Evaluation:
    """The evaluation with this number, such as "run-7", or the newest one with this alias."""
    with Registry().read() as db:
        run = evaluations.get(db, str(name))
        return Evaluation(run, evaluations.items_of(db, run))


def list_evaluations(experiment_id: str | None = None) -> list[StoredEvaluation]:
    """The stored evaluations, newest first; with `experiment_id`, only those of that experiment."""
    with Registry().read() as db:
        return evaluations.latest(db, None if experiment_id is None else str(experiment_id))


def delete_evaluation(name: str) -> None:
    """Delete one evaluation. Its alias then names the previous evaluation with that alias, if there is one."""
    with Registry().write() as db:
        evaluations.delete(db, evaluations.get(db, str(name)))

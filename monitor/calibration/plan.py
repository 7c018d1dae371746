"""A calibration: the judges to measure, the cost of asking them about the labelled rows, and their results."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from monitor.api.feedback import rateable_checks
from monitor.calibration import agreement, labels
from monitor.calibration.agreement import Agreement, Difference, Disagreement, Verdicts
from monitor.calibration.labels import Labelled
from monitor.config.base import unknown
from monitor.config.judge import JudgeConfig
from monitor.config.monitoring import MonitorConfig, checked_name
from monitor.errors import ConfigError
from monitor.judges.base import Budget, SpendCap, Task, TaskResult
from monitor.judges.functions import unusable_functions
from monitor.judges.panel import destination, expected_cost, judge_for, missing_setup
from monitor.judges.runner import judge_traces
from monitor.metrics import GUIDELINES, usual_metrics
from monitor.metrics.verdicts import Check, Verdict, checks_for
from monitor.registry import monitors
from monitor.registry.discovery import open_registry

_SERVICE_KEYS = {"base_url", "api_key", "region", "project"}
_OnProgress = Callable[[str, int], None]  # takes a judge's name, and the number of rows that it has judged


@dataclass(frozen=True, slots=True)
class JudgeReport:
    name: str
    model: str
    joint: bool
    cost_usd: float
    seconds: float
    halted: str | None
    commonest_error: str | None
    agreement: list[Agreement]
    disagreements: list[Disagreement]


@dataclass(frozen=True, slots=True)
class Calibration:
    rows: int
    unlabelled: int
    estimated_cost_usd: float
    judges: list[JudgeReport]
    comparison: list[Difference]


@dataclass(frozen=True, slots=True)
class Candidate:
    judge: JudgeConfig
    joint: bool  # whether all of a trace's metrics are asked in one call
    other_checks: tuple[Check, ...]  # asked beside the labelled metrics, as a monitor would ask them

    @property
    def name(self) -> str:
        return self.judge.model if self.joint else f"{self.judge.model}, a call a metric"

    def tasks(self, rows: Sequence[Labelled]) -> list[Task[list[int]]]:
        """The tasks that cover the rows. Each task's tag lists the indexes of the rows about its trace."""
        by_trace: dict[int, list[int]] = {}
        for place, row in enumerate(rows):
            by_trace.setdefault(id(row.trace), []).append(place)
        tasks, other_checks = [], self.other_checks if judge_for(self.judge).joins_checks else ()
        for places in by_trace.values():
            labelled = [rows[place].check for place in places]
            calls: dict[str | None, list[Check]] = {}
            for check in dict.fromkeys([*other_checks, *labelled]):
                calls.setdefault(None if self.joint else check.metric, []).append(check)
            tasks += [Task(rows[places[0]].trace, checks, places) for checks in calls.values()]
        return tasks

    def ask(self, rows: Sequence[Labelled], budget: Budget, on_progress: _OnProgress) -> tuple[JudgeReport, Verdicts]:
        """The judge's report, and its verdict on each row. A verdict is None if judging halted before that row."""
        started, tasks = time.monotonic(), self.tasks(rows)
        verdicts: dict[int, Verdict] = {}
        costs: list[float] = []

        def save(results: list[TaskResult[list[int]]]) -> None:
            for result in results:
                costs.append(result.cost_usd)
                given = {assessment.check: assessment.verdict for assessment in result.assessments}
                for place in result.task.tag:
                    if (check := rows[place].check) in given:
                        verdicts[place] = given[check]
                    elif result.failure and check in result.task.checks:
                        verdicts[place] = Verdict.failed(result.failure)
            on_progress(self.name, len(verdicts))

        halt = judge_traces(self.judge, tasks, expected=len(tasks), budget=budget, save=save)
        in_order = [verdicts.get(place) for place in range(len(rows))]
        errors = Counter(verdict.error_message for verdict in in_order if verdict and verdict.error_message)
        report = JudgeReport(
            self.name,
            self.judge.model,
            self.joint,
            sum(costs),
            time.monotonic() - started,
            halt.detail if halt else None,
            max(errors, key=errors.__getitem__, default=None),
            list(agreement.agreements(rows, in_order)),
            list(agreement.disagreements(rows, in_order)),
        )
        return report, in_order


class CalibrationPlan:
    """The rows and judges of a calibration. Making one raises for any mistake in them, before money is spent."""

    def __init__(
        self,
        files: Sequence[Path],
        endpoint_name: str | None,
        *,
        models: Sequence[str],
        base_url: str | None,
        joint: Sequence[bool],
        metric: str | None,
        limit: int | None,
        budget_usd: float | None,
    ) -> None:
        config, found = _labelled_rows(files, endpoint_name, metric)
        metric = metric and labels.metric_named(metric, rateable_checks(config))
        wanted = [row for row in found if row and metric in (None, row.check.key, row.check.metric)]
        if not wanted:
            what = "No row has a label" if files else f"{endpoint_name!r} has no feedback that a judge could give"
            raise ConfigError(f"{what}{f' for {metric}' if metric else ''}.")
        self.rows, self.unlabelled = labels.shuffled(wanted, limit), found.count(None)
        self.budget_usd = config.judge.daily_budget_usd if budget_usd is None else budget_usd

        other_checks = tuple(c for c in checks_for(config) if not c.scored)
        judges = _judges_named(models, config.judge, base_url)
        self.candidates = [Candidate(judge, together, other_checks) for judge in judges for together in joint]
        if len(self.candidates) > 2:
            raise ConfigError("Compare two models, or one model's two kinds of call, at a time.")
        if not all(joint) and (alone := [judge for judge in judges if not judge_for(judge).joins_checks]):
            raise ConfigError(f"The {alone[0].model} judge makes no calls, so --calls does not apply to it.")
        self.estimated_cost_usd = sum(
            expected_cost(each.judge, task) for each in self.candidates for task in each.tasks(self.rows)
        )

    def destinations(self) -> list[str]:
        return list(dict.fromkeys(destination(candidate.judge) for candidate in self.candidates))

    def check_setup(self) -> None:
        checks = {row.check for row in self.rows}
        missing = [missing_setup(candidate.judge, checks) for candidate in self.candidates]
        if problem := next(filter(None, [*missing, *unusable_functions(checks)]), None):
            raise ConfigError(problem)

    def without_judging(self) -> Calibration:
        return Calibration(len(self.rows), self.unlabelled, self.estimated_cost_usd, [], [])

    def run(self, on_progress: _OnProgress) -> Calibration:
        budget = SpendCap(self.budget_usd)
        reports, verdicts = zip(*(each.ask(self.rows, budget, on_progress) for each in self.candidates), strict=True)
        comparison = list(agreement.differences(self.rows, *verdicts)) if len(reports) == 2 else []
        return Calibration(len(self.rows), self.unlabelled, self.estimated_cost_usd, list(reports), comparison)


def _labelled_rows(
    files: Sequence[Path], endpoint_name: str | None, metric: str | None
) -> tuple[MonitorConfig, list[Labelled | None]]:
    rows: list[Labelled | None] = []
    if endpoint_name is not None:
        registry, name = open_registry(), checked_name(endpoint_name)
        with registry.read() as db:
            config = monitors.get(db, name).config
        rows += [] if files else labels.from_feedback(registry, name)
    elif files:
        config = MonitorConfig.parse({"metrics": usual_metrics()})
    else:
        raise ConfigError("Name a file of labelled rows, or pass --monitor NAME to use that monitor's feedback.")
    checks = rateable_checks(config)
    if metric is not None and labels.metric_named(metric, checks) not in (GUIDELINES, *checks):
        raise ConfigError(f"--metric: {unknown('metric', metric, [*checks, GUIDELINES])}")
    return config, [*rows, *(row for path in dict.fromkeys(files) for row in labels.from_file(path, checks, metric))]


def _judges_named(models: Sequence[str], usual: JudgeConfig, base_url: str | None) -> list[JudgeConfig]:
    """Settings for each model. It inherits only the usual ones that fit it, so no key goes to another service."""
    judges = []
    for model in dict.fromkeys(models or [usual.model]):
        named = JudgeConfig.parse({"model": model})
        kept = {"concurrency"} | (_SERVICE_KEYS if named.provider == usual.provider else set())
        settings = usual.model_dump(include=None if named.model == usual.model else kept) | {"model": model}
        if base_url and named.provider == "openai" and base_url != settings.get("base_url"):
            settings |= {"base_url": base_url, "api_key": None}
        judges.append(JudgeConfig.parse(settings))
    if base_url and all(judge.provider != "openai" for judge in judges):
        raise ConfigError("--base-url is the address of a model named openai/<name>, and there is none.")
    return judges

"""One calibration: what it will ask and cost, and what it found."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from monitor.api.feedback import rateable_checks
from monitor.calibration import agreement, labels
from monitor.calibration.agreement import Agreement, Difference, Disagreement
from monitor.calibration.candidates import Answers, Candidate, judges_named
from monitor.calibration.labels import Labelled
from monitor.config.base import unknown
from monitor.config.monitoring import MonitorConfig, checked_name
from monitor.errors import ConfigError
from monitor.judges.base import SpendCap
from monitor.judges.functions import unusable_functions
from monitor.judges.panel import destination, expected_cost, judge_for, missing_setup
from monitor.metrics import GUIDELINES, usual_metrics
from monitor.metrics.verdicts import checks_for
from monitor.registry import monitors
from monitor.registry.discovery import open_registry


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


class CalibrationPlan:
    """Raises for every mistake in the rows or settings, so that none is found after money is spent."""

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

        company = tuple(c for c in checks_for(config) if not c.scored)
        judges = judges_named(models, config.judge, base_url)
        self.candidates = [Candidate(judge, together, company) for judge in judges for together in joint]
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

    def run(self, on_progress: Callable[[str, int], None]) -> Calibration:
        budget = SpendCap(self.budget_usd)
        answers = [each.ask(self.rows, budget, partial(on_progress, each.name)) for each in self.candidates]
        reports = list(map(self._report, self.candidates, answers))
        verdicts = [each.verdicts for each in answers]
        comparison = list(agreement.differences(self.rows, *verdicts)) if len(answers) == 2 else []
        return Calibration(len(self.rows), self.unlabelled, self.estimated_cost_usd, reports, comparison)

    def _report(self, candidate: Candidate, answers: Answers) -> JudgeReport:
        errors = Counter(verdict.error_message for verdict in answers.verdicts if verdict and verdict.error_message)
        return JudgeReport(
            candidate.name,
            candidate.judge.model,
            candidate.joint,
            answers.cost_usd,
            answers.seconds,
            answers.halted,
            max(errors, key=errors.__getitem__, default=None),
            list(agreement.agreements(self.rows, answers.verdicts)),
            list(agreement.disagreements(self.rows, answers.verdicts)),
        )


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

"""The judges to measure, and asking each about the labelled rows."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from monitor.calibration.labels import Labelled
from monitor.config.judge import JudgeConfig
from monitor.errors import ConfigError
from monitor.judges.base import Budget, Task, TaskResult
from monitor.judges.panel import judge_for
from monitor.judges.runner import judge_traces
from monitor.metrics.verdicts import Check, Verdict

_OF_THE_SERVICE = {"base_url", "api_key", "region", "project"}


@dataclass(frozen=True, slots=True)
class Answers:
    verdicts: list[Verdict | None]  # one a row; None if a halt came first
    cost_usd: float
    seconds: float
    halted: str | None


@dataclass(frozen=True, slots=True)
class Candidate:
    judge: JudgeConfig
    joint: bool
    company: tuple[Check, ...]  # asked beside the labelled metrics, as a monitor would ask them

    @property
    def name(self) -> str:
        return self.judge.model if self.joint else f"{self.judge.model}, a call a metric"

    def tasks(self, rows: Sequence[Labelled]) -> list[Task[list[int]]]:
        """Each task's tag holds the places of its trace's rows."""
        by_trace: dict[int, list[int]] = {}
        for place, row in enumerate(rows):
            by_trace.setdefault(id(row.trace), []).append(place)
        tasks, company = [], self.company if judge_for(self.judge).joins_checks else ()
        for places in by_trace.values():
            labelled = [rows[place].check for place in places]
            calls: dict[str | None, list[Check]] = {}
            for check in dict.fromkeys([*company, *labelled]):
                calls.setdefault(None if self.joint else check.metric, []).append(check)
            tasks += [Task(rows[places[0]].trace, checks, places) for checks in calls.values()]
        return tasks

    def ask(self, rows: Sequence[Labelled], budget: Budget, on_progress: Callable[[int], None]) -> Answers:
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
            on_progress(len(verdicts))

        halt = judge_traces(self.judge, tasks, expected=len(tasks), budget=budget, save=save)
        in_order = [verdicts.get(place) for place in range(len(rows))]
        return Answers(in_order, sum(costs), time.monotonic() - started, halt.detail if halt else None)


def judges_named(models: Sequence[str], usual: JudgeConfig, base_url: str | None) -> list[JudgeConfig]:
    """A model keeps only those of the usual settings that are its own, so that no key goes to another service."""
    judges = []
    for model in dict.fromkeys(models or [usual.model]):
        named = JudgeConfig.parse({"model": model})
        kept = {"concurrency"} | (_OF_THE_SERVICE if named.provider == usual.provider else set())
        settings = usual.model_dump(include=None if named.model == usual.model else kept) | {"model": model}
        if base_url and named.provider == "openai" and base_url != settings.get("base_url"):
            settings |= {"base_url": base_url, "api_key": None}
        judges.append(JudgeConfig.parse(settings))
    if base_url and all(judge.provider != "openai" for judge in judges):
        raise ConfigError("--base-url is the address of a model named openai/<name>, and there is none.")
    return judges

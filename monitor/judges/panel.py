"""Which judge answers each check under a configuration, and what those judges cost and need before they can start."""

import pkgutil
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from monitor.config.judge import JUDGES, JudgeConfig
from monitor.judges.base import Judge, Tag, Task, TaskResult
from monitor.judges.functions import FunctionJudge
from monitor.judges.halts import Halt
from monitor.judges.llm.judge import ModelJudge
from monitor.metrics.verdicts import Check


class _Panel(NamedTuple):
    named: Judge  # by `judge.model`
    functions: Judge

    def judge_of(self, check: Check | None) -> Judge:
        return self.functions if check and check.is_function else self.named


@lru_cache(maxsize=1024)
def _panel(config: JudgeConfig) -> _Panel:
    kind = pkgutil.resolve_name(JUDGES[config.model]) if config.model in JUDGES else ModelJudge
    return _Panel(kind(config), FunctionJudge(config))


def judge_for(config: JudgeConfig, check: Check | None = None) -> Judge:
    """The judge that `judge.model` names, unless the check is a user's function."""
    return _panel(config).judge_of(check)


def judges_for(config: JudgeConfig, checks: Iterable[Check] | None) -> list[Judge]:
    """The judges of these checks. None stands for checks that are not known, and gives the named judge."""
    return list(dict.fromkeys(map(_panel(config).judge_of, [None] if checks is None else checks)))


def divide(config: JudgeConfig, task: Task[Tag]) -> tuple[TaskResult[Tag], dict[Judge, Task[Tag]]]:
    """The result of the checks that need no judge, and a task for each judge that must be asked about the rest."""
    panel, result = _panel(config), TaskResult(task)
    checks: dict[Judge, list[Check]] = {}
    for check in dict.fromkeys(task.checks):
        judge = panel.judge_of(check)
        if verdict := check.verdict_without_judge(task.trace, task.reference):
            result.assessments.append(judge.assessment(check, verdict))
        else:
            checks.setdefault(judge, []).append(check)
    return result, {judge: replace(task, checks=own) for judge, own in checks.items()}


def rubric_version(config: JudgeConfig, check: Check) -> str:
    return judge_for(config, check).version(check)


def setup_halt(config: JudgeConfig, checks: Iterable[Check] | None = None) -> Halt | None:
    """What the user must set before these checks can be judged. It uses no network."""
    return next(filter(None, (judge.setup_halt() for judge in judges_for(config, checks))), None)


def missing_setup(config: JudgeConfig, checks: Iterable[Check] | None = None) -> str | None:
    """`setup_halt` as a sentence."""
    return halt.detail if (halt := setup_halt(config, checks)) else None


def destination(config: JudgeConfig, checks: Iterable[Check] | None = None) -> str:
    """A sentence that says where judged text goes. Users' own functions are named only if it goes nowhere else."""
    judges, named = judges_for(config, checks), judge_for(config)
    return (named if named in judges or not judges else judges[0]).destination()


def is_free(config: JudgeConfig, checks: Iterable[Check] | None = None) -> bool:
    """Whether judging charges nothing to the budget."""
    return all(judge.is_free() for judge in judges_for(config, checks))


def expected_cost(config: JudgeConfig, task: Task[object]) -> float:
    """The usual cost of a task in US dollars, for planning. 0 if the judge is free or its price is unknown."""
    return sum(judge.expected_cost(own) for judge, own in divide(config, task)[1].items())

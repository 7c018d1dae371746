"""From a task to the work that it needs, and from that work to a result."""

import hashlib
from functools import lru_cache

from monitor.config.judge import LOCAL_MODEL, JudgeConfig
from monitor.judges.form import wording
from monitor.judges.judge import Case
from monitor.judges.tasks import Result, Task
from monitor.metrics import judged_fields
from monitor.metrics.base import steps_of
from monitor.metrics.verdicts import Assessment, Check, Verdict

FUNCTION_MODEL = "function"  # stands in an assessment for the model, where none was asked


class Work:
    """A task's checks, sorted by who answers them."""

    def __init__(self, task: Task, number: int = 0) -> None:
        self.task = task
        self.settled: dict[Check, Verdict] = {}  # with no judge
        self.functions: list[Check] = []
        self.case = Case(number, task.trace, [], task.reference)
        for check in dict.fromkeys(task.checks):
            if verdict := check.verdict_without_judge(task.trace, task.reference):
                self.settled[check] = verdict
            else:
                (self.functions if check.is_function else self.case.checks).append(check)

    def result(self, config: JudgeConfig) -> Result:
        case, assessments = self.case, []
        for check in dict.fromkeys(self.task.checks):
            if verdict := self.settled.get(check) or case.verdicts.get(check):
                share = 0.0 if check in self.settled else case.billed_usd / len(case.verdicts)
                model = FUNCTION_MODEL if check.is_function else config.model
                assessments.append(Assessment(check, verdict, model, rubric_version(config, check), share))
        return Result(self.task, assessments, case.charged_usd, case.failure)


def rubric_version(config: JudgeConfig, check: Check) -> str:
    """Changes whenever the words that decide this check's verdict do; for a function, its name or threshold."""
    return _version(check, config.model == LOCAL_MODEL)


@lru_cache(maxsize=4096)
def _version(check: Check, local: bool) -> str:
    decisive: object
    if check.custom and check.is_function:
        decisive = check.custom.function, check.custom.threshold
    elif local:
        from monitor.judges.local.heads import HEADS_FILE

        decisive = HEADS_FILE.read_bytes(), check.sentences, check.question
    else:
        decisive = wording(check)
    return hashlib.sha256(repr(decisive).encode()).hexdigest()[:12]


def fingerprint(case: Case) -> bytes:
    """Equal for cases that a judge cannot tell apart."""
    trace = case.trace
    steps = steps_of(trace) if any(check.reads_spans for check in case.checks) else None
    judged = [getattr(trace, name) for name in judged_fields()]
    return hashlib.sha256(repr((judged, steps, case.reference, case.checks)).encode()).digest()

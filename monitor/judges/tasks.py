"""What goes into a run of the judges, and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from monitor.metrics.verdicts import Assessment, Check
from monitor.traces.model import Trace


@dataclass
class Task:
    trace: Trace
    checks: Sequence[Check]
    tag: Any = None  # the caller's own
    reference: str | None = None  # the right answer, for answer_accuracy and for functions that ask for it


@dataclass
class Result:
    task: Task
    assessments: list[Assessment]  # a check that has none is still to be judged
    cost_usd: float  # all that the budget was charged for this task
    failure: str | None = None  # this row kept failing while the service answered others; a later run may succeed
    ask_directly: bool = False  # a batch could not settle it, and another batch would do no better

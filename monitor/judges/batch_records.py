"""What is known of a batch, before and after it is submitted."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from monitor.config.judge import CustomMetric, JudgeConfig
from monitor.errors import MonitorError
from monitor.judges.halts import Halt
from monitor.judges.provider import Rejections
from monitor.judges.tasks import Result, Task
from monitor.metrics.verdicts import Check


class Intent(BaseModel, frozen=True):
    """All that must outlive the process, apart from which tasks were in the batch. It holds no judged text."""

    judge: JudgeConfig  # as it was then, so that a later edit does not strand the batch
    mark: str  # begins every custom_id
    prepared_at: float  # seconds since the epoch
    request_count: int
    most_usd: float
    check_sets: list[tuple[Check, ...]]  # a request holds all of a task's checks, so they are needed to recognise it
    rejections: Rejections = Field(default_factory=Rejections)  # what its requests left out


Intent.model_rebuild(_types_namespace={"CustomMetric": CustomMetric})  # Check imports it only for type checkers


@dataclass
class Prepared:
    intent: Intent | None  # None if there is nothing to submit
    requests: list[dict[str, Any]]
    tasks: list[Task]  # those that the batch will answer
    results: list[Result]  # of those that needed no call
    limited_by: Literal["budget", "size"] | None  # why later tasks were not taken


@dataclass
class Lookup:
    state: Literal["found", "undecided", "absent"]
    batch_id: str | None = None


@dataclass
class Collected:
    results: list[Result]
    cost_usd: float  # of the whole batch, with the answers that no task has a use for any more


class BatchError(MonitorError):
    """A call to the batch service failed. Unless `submit` raised it with `maybe_created`, nothing has changed."""

    def __init__(self, halt: Halt, *, status: int | None = None, maybe_created: bool = False) -> None:
        super().__init__(halt.detail, cause=halt.cause)
        self.halt = halt
        self.status = status
        self.maybe_created = maybe_created

"""Where the heavy steps of a refresh run. Whatever the engine, this process alone stores their results."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from monitor.config.judge import JudgeConfig
from monitor.judges.base import Budget, Rejections, Tag, Task, TaskResult
from monitor.judges.halts import Halt
from monitor.judges.runner import judge_traces
from monitor.sources.base import Spread


class JudgeTraces(Protocol):
    """`judge_traces`, or another way to do the same."""

    def __call__(
        self,
        config: JudgeConfig,
        tasks: Iterable[Task[Tag]],
        *,
        expected: int,
        budget: Budget,
        save: Callable[[list[TaskResult[Tag]]], None],
        stop: Callable[[], bool],
        rejections: Rejections,
    ) -> Halt | None: ...


@dataclass(frozen=True, slots=True)
class Engine:
    judge: JudgeTraces
    # The budget is drawn for this many reservations at once: fewer writes, and the most that a kill leaves reserved.
    reservations_ahead: int
    spread: Spread | None = None


THIS_MACHINE = Engine(judge_traces, reservations_ahead=32)

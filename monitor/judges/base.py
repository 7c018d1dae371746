"""The `Judge` interface, the `Task` that a judge is given, and the budget and stop signal that it works under."""

import asyncio
import hashlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from pydantic import BaseModel

from monitor.config.judge import JudgeConfig
from monitor.judges.halts import Halt
from monitor.metrics import judged_fields
from monitor.metrics.base import steps_of
from monitor.metrics.verdicts import Assessment, Check, Verdict
from monitor.traces.model import Trace

Tag = TypeVar("Tag")
Tag_co = TypeVar("Tag_co", covariant=True)
_NO_TAG: Any = None


@dataclass(frozen=True)
class Task(Generic[Tag_co]):
    """One trace, and the checks to answer about it."""

    trace: Trace
    checks: Sequence[Check]
    tag: Tag_co = _NO_TAG  # for the caller to recognise the result by; no judge reads it
    reference: str | None = None  # the right answer, where a dataset gives one


@dataclass
class TaskResult(Generic[Tag]):
    """The assessments of one task. A check that has none is still to be judged."""

    task: Task[Tag]
    assessments: list[Assessment] = field(default_factory=list)
    cost_usd: float = 0.0  # all that the budget was charged for this task
    failure: str | None = None  # this trace kept failing while the service answered others; a later run may succeed
    ask_directly: bool = False  # a batch could not settle it, and another batch would do no better

    def merge(self, other: "TaskResult[Any]") -> None:
        """Takes in the result for some of the task's checks. Assessments stay in the order of the checks."""
        given = {assessment.check: assessment for assessment in (*self.assessments, *other.assessments)}
        self.assessments = [given[check] for check in dict.fromkeys(self.task.checks) if check in given]
        self.cost_usd += other.cost_usd
        self.failure = self.failure or other.failure


class Judge(ABC):
    """Answers checks. Making one is free and uses no network; `open` does the slow work.

    The defaults suit a judge that costs nothing and needs no setting up.
    """

    takes_batches = False  # whether `judges.batches` can send it tasks, at a discount
    joins_checks = False  # whether it answers several checks in one call, where each may sway another
    tasks_at_once = 4

    def __init__(self, config: JudgeConfig) -> None:
        self.config = config
        self.model = config.model  # the author that its assessments name

    @abstractmethod
    def version(self, check: Check) -> str:
        """A `digest` of all that decides its verdicts on this check. A backfill redoes those of another version."""

    @abstractmethod
    def destination(self) -> str:
        """A sentence that tells the user where judged text goes."""

    @abstractmethod
    def open(self, context: "SessionContext") -> "Session":
        """Called once in a run, within its event loop, when the first task for this judge arrives."""

    def is_free(self) -> bool:
        return True

    def expected_cost(self, task: Task[object]) -> float:
        """The usual cost in US dollars, for planning."""
        return 0.0

    def missing_price(self) -> str | None:
        """What to tell the user if it charges a price that is not known."""
        return None

    def setup_halt(self) -> Halt | None:
        """What the user must set before it can judge."""
        return None

    def fingerprint(self, task: Task[object]) -> bytes | None:
        """Equal for tasks that it cannot tell apart, of which a run asks only the first. None to be asked every one."""
        steps = steps_of(task.trace) if any(check.reads_spans for check in task.checks) else None
        judged = [getattr(task.trace, name) for name in judged_fields()]
        return hashlib.sha256(repr((judged, steps, task.reference, task.checks)).encode()).digest()

    def assessment(self, check: Check, verdict: Verdict, cost_usd: float = 0.0) -> Assessment:
        """The verdict, signed with this judge's name and version."""
        return Assessment(check, verdict, self.model, self.version(check), cost_usd)


class Session(ABC):
    """A judge at work in one run, with its connections, processes or loaded model."""

    @abstractmethod
    async def assess(self, task: Task[object], result: TaskResult[object]) -> None:
        """Adds assessments to `result`. If it is halted or cancelled, it still adds those that were paid for."""

    async def drain(self) -> None:  # noqa: B027 (optional)
        """Returns once no answer that is worth waiting for is on its way."""

    async def close(self) -> None:  # noqa: B027 (optional)
        """Called last, when no `assess` is running."""


@dataclass(frozen=True, slots=True)
class SessionContext:
    """What a run hands to each judge that it opens."""

    budget: "Budget"
    signal: "StopSignal"
    expected_tasks: int
    rejections: "Rejections"


def digest(*decisive: object) -> str:
    """A short version id. It hashes the values' `repr`, which must therefore stay the same between releases."""
    return hashlib.sha256(repr(decisive).encode()).hexdigest()[:12]


class Budget(Protocol):
    """Money is reserved before each call, and settled after it."""

    def reserve(self, usd: float) -> bool:
        """Set aside the most that a call can cost, if there is that much left."""

    def settle(self, reserved: float, spent: float) -> None:
        """`spent` is the greater where a gateway added to the prompt, or ignored the limit on output."""


class SpendCap:
    """A budget in memory, which several runs may share. None is no limit."""

    def __init__(self, usd: float | None) -> None:
        self.usd = usd
        self.spent = 0.0
        self._reserved = 0.0
        self._lock = threading.Lock()

    def reserve(self, usd: float) -> bool:
        with self._lock:
            if self.usd is not None and self.spent + self._reserved + usd > self.usd:
                return False
            self._reserved += usd
            return True

    def settle(self, reserved: float, spent: float) -> None:
        with self._lock:
            self._reserved = max(0.0, self._reserved - reserved)
            self.spent += spent


class Rejections(BaseModel, defer_build=True):
    """The request options that a judge's service has rejected. They are kept between runs, and not sent again."""

    options: set[str] = set()
    verdicts_too_many: int | None = None  # the fewest verdicts in a schema that was too complex for it

    def add(self, other: "Rejections") -> None:
        self.options |= other.options
        self.verdicts_too_many = min(filter(None, (self.verdicts_too_many, other.verdicts_too_many)), default=None)


class StoppedError(Exception):
    """Unwinds the work on a task once the run may start nothing more."""


class StopSignal:
    """Tells every part of a run that it must end, and keeps the first halt and the first error that ended it."""

    def __init__(self, stop: Callable[[], bool]) -> None:
        self._stop = stop
        self._reached = False
        self.halt: Halt | None = None
        self.error: BaseException | None = None

    @property
    def reached(self) -> bool:
        if not self._reached and self._stop():
            self._reached = True
        return self._reached

    def end(self, error: BaseException | None = None) -> None:
        self._reached = True
        self.error = self.error or error

    def raise_if_reached(self) -> None:
        if self.reached:
            raise StoppedError

    def halt_with(self, halt: Halt) -> NoReturn:
        self.halt = self.halt or halt
        self.end()
        raise StoppedError

    async def guard(self, work: Callable[..., Awaitable[object]], *arguments: object) -> None:
        """Whatever `work` raises ends the run, and is raised to its caller once results are saved."""
        try:
            await work(*arguments)
        except StoppedError:
            pass
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self.end(error)

    async def for_each(self, work: Callable[[Tag], Awaitable[object]], items: Sequence[Tag]) -> None:
        """Does guarded `work` on all the items at once. When one of them stops, the others still finish."""
        if len(items) == 1:  # the usual case, which needs no task of its own
            await self.guard(work, items[0])
            return
        async with asyncio.TaskGroup() as group:
            for item in items:
                group.create_task(self.guard(work, item))

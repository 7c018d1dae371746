"""The interface of a judge, the case that it fills in, and the signal that ends its run."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NoReturn, Protocol

from monitor.judges.halts import Halt
from monitor.metrics.verdicts import Check, Verdict
from monitor.traces.model import Trace


@dataclass(slots=True)
class Case:
    """One trace before a judge. It is filled in as answers come, so that a run cut short keeps what it paid for."""

    number: int  # lower numbers go first
    trace: Trace
    checks: list[Check]
    reference: str | None = None
    verdicts: dict[Check, Verdict] = field(default_factory=dict)
    failure: str | None = None
    billed_usd: float = 0.0  # by the usage that replies reported
    charged_usd: float = 0.0  # that, and the most that calls with no reported usage can have cost


class Judge(Protocol):
    async def assess(self, case: Case) -> None: ...

    async def drain(self) -> None:
        """Return once no answer is on its way."""

    async def close(self) -> None: ...


class RunEndedError(Exception):
    """Unwinds the work on a case once the run may start nothing more."""


class Ending:
    """Whether a run must end, and the first reason why."""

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

    def check(self) -> None:
        if self.reached:
            raise RunEndedError

    def halt_with(self, halt: Halt) -> NoReturn:
        self.halt = self.halt or halt
        self.end()
        raise RunEndedError

    async def guard(self, work: Callable[..., Awaitable[object]], *arguments: object) -> None:
        """Whatever `work` raises ends the run, and is raised to its caller once results are saved."""
        try:
            await work(*arguments)
        except RunEndedError:
            pass
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self.end(error)

"""Money is reserved before each call and settled after it."""

import asyncio
import threading
from typing import Protocol

from monitor.judges.halts import BUDGET, Halt
from monitor.judges.judge import Ending


class Budget(Protocol):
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


class Purse:
    """One run's use of a budget."""

    def __init__(self, budget: Budget, ending: Ending) -> None:
        self._budget = budget
        self._ending = ending
        self._unsettled = 0
        self._settled = asyncio.Event()
        self._queue = asyncio.Lock()  # in order, or cheap traces would overtake dear ones and bias the sample

    async def reserve(self, usd: float) -> None:
        """Calls in flight cost less than they reserved, so a refusal is final only once they have settled."""
        async with self._queue:
            while not self.try_reserve(usd):
                if not self._unsettled:
                    reason = f"The judge's budget cannot cover its next call (up to ${usd:.4f}); raise it to go on."
                    self._ending.halt_with(Halt(BUDGET, reason))
                await self._next_settlement()

    def try_reserve(self, usd: float) -> bool:
        self._ending.check()
        granted = self._budget.reserve(usd)
        self._unsettled += granted
        return granted

    def settle(self, reserved: float, spent: float) -> None:
        """Never raises, so that the reply just paid for is kept."""
        self._unsettled -= 1
        self._settled.set()
        try:
            self._budget.settle(reserved, spent)
        except Exception as error:
            self._ending.end(error)

    async def drain(self) -> None:
        while self._unsettled:
            await self._next_settlement()

    async def _next_settlement(self) -> None:
        self._settled.clear()
        await self._settled.wait()

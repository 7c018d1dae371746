"""Single attempts to call a model, each one paced and paid for, and what they show of the service's health."""

import asyncio
import time
from collections import defaultdict

from monitor.config.judge import JudgeConfig
from monitor.judges.budget import Purse
from monitor.judges.costs import cost_of, most_it_can_cost
from monitor.judges.form import Form
from monitor.judges.judge import Case
from monitor.judges.provider import CallError, Fault, Provider, Reply, Request
from monitor.judges.throttle import Throttle

TRANSIENT = (Fault.RATE_LIMITED, Fault.UNAVAILABLE)
_PING = Request(None, "Hi", max_tokens=1)


class Line:
    def __init__(self, config: JudgeConfig, provider: Provider, purse: Purse) -> None:
        self._config = config
        self._provider = provider
        self._purse = purse
        self._throttle = Throttle(config.concurrency)
        self._warming: defaultdict[Form | None, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._in_flight = 0
        self._quiet_since = 0.0
        self.answered_at: dict[Form | None, float] = {}  # when the latest call that got its answer began
        self.failing_since: float | None = None
        self.down_since: float | None = None  # the same, but counted anew after the service asks us to wait

    @property
    def silence(self) -> float:
        """Seconds for which calls have been in flight with no word from the service."""
        return time.monotonic() - self._quiet_since if self._in_flight else 0.0

    async def attempt(self, request: Request, case: Case) -> Reply:
        if request.cache and request.form not in self.answered_at:
            async with self._warming[request.form]:  # until one call has written the cache, each would pay to
                if request.form not in self.answered_at:
                    return await self._paced(request, case)
        return await self._paced(request, case)

    async def ping(self) -> None:
        """The smallest call there is, ahead of any queue."""
        if await self._provider.answers_for_free():
            self._quiet_since = time.monotonic()
        elif self._purse.try_reserve(most := most_it_can_cost(self._config, _PING)):
            await self._paid(_PING, most, None)

    async def _paced(self, request: Request, case: Case) -> Reply:
        await self._throttle.acquire(case.number)
        try:
            await self._purse.reserve(most := most_it_can_cost(self._config, request))
            return await self._paid(request, most, case)
        finally:
            self._throttle.release()

    async def _paid(self, request: Request, reserved: float, case: Case | None) -> Reply:
        started = time.monotonic()
        if not self._in_flight:
            self._quiet_since = started
        self._in_flight += 1
        billed: float | None = None
        try:
            reply = await self._provider.complete(request)
            billed = cost_of(self._config, reply.usage) if reply.usage else None
        except CallError as error:
            self._quiet_since = time.monotonic()
            billed = None if error.maybe_billed else 0.0
            if error.fault in TRANSIENT:
                self.failing_since = self.failing_since or time.monotonic()
                self.down_since = None if error.asks_to_wait else self.down_since or time.monotonic()
                self._throttle.failed(error, started)
            raise
        finally:
            self._in_flight -= 1
            charged = reserved if billed is None else billed
            self._purse.settle(reserved, charged)
            if case:
                case.billed_usd += billed or 0.0
                case.charged_usd += charged
        self.answered_at[request.form] = max(started, self.answered_at.get(request.form, 0.0))
        self._quiet_since, self.failing_since, self.down_since = time.monotonic(), None, None
        self._throttle.answered()
        return reply

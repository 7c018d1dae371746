"""Calling a model. `RetryingClient` decides what follows a failure, `ModelClient` makes and pays for each attempt, and
`Throttle` limits how many attempts are in flight.
"""

import asyncio
import heapq
import itertools
import random
import time
from collections import defaultdict
from dataclasses import replace

from monitor.config.judge import JudgeConfig
from monitor.judges.base import StopSignal
from monitor.judges.llm.answers import AnswerSheet
from monitor.judges.llm.budget import BudgetGate, cost_of, most_it_can_cost
from monitor.judges.llm.prompt import Form, Prompt
from monitor.judges.llm.providers import CallError, Completion, Fault, Provider
from monitor.judges.llm.providers.service import halt_for

PATIENCE_SECONDS = 15.0  # with a service that fails every call
LONGEST_WAIT_SECONDS = 150.0  # with one that asks us to wait: rate limits are per minute, and it may ask twice
SILENCE_SECONDS = 8.0  # before a silent service is pinged, and again for its answer
# Failures of one call after which the trace itself is suspected. Rate limits are rarely about one trace.
_SUSPECT_AFTER = {Fault.REJECTED: 1, Fault.UNAVAILABLE: 3, Fault.RATE_LIMITED: 6}
_PROBE = '<trace>\n<request>Hi</request>\n<chunk n="1">Hello.</chunk>\n<response>Hello.</response>\n</trace>'
_PING = Prompt(None, "Hi", max_tokens=1)
TRANSIENT = (Fault.RATE_LIMITED, Fault.UNAVAILABLE)
FIRST_DELAY_SECONDS = 0.5
LONGEST_DELAY_SECONDS = 4.0
_FAILURES_THAT_SLOW_THE_RUN = 3  # in a row; fewer may be the fault of one trace
_GROWTH = 0.1  # of the limit, for each full round of answers


class RetryingClient:
    """When a call fails, tries it again, gives up on its trace, or halts the run."""

    def __init__(self, client: "ModelClient", signal: StopSignal, config: JudgeConfig) -> None:
        self._client = client
        self._config = config
        self._signal = signal
        self._probing = asyncio.Lock()
        self._probe_failed_at: dict[Form | None, float] = {}

    async def call(self, prompt: Prompt, sheet: AnswerSheet) -> Completion:
        """Raises CallError only for a fault of this prompt: it failed before and after one like it was answered."""
        vouched_for: Fault | None = None  # the fault that this prompt had while the service answered another
        failures = itertools.count(1)
        while True:
            try:
                return await self._client.attempt(prompt, sheet)
            except CallError as error:
                if error.fault is vouched_for or error.fault in (Fault.TOO_LONG, Fault.TOO_COMPLEX, Fault.FILTERED):
                    raise
                failed_at, count = time.monotonic(), next(failures)
                self._halt_if_hopeless(error)
                if error.fault in TRANSIENT and not error.retry_after:  # the throttle sees to a retry-after
                    await asyncio.sleep(min(backoff(count), max(0.0, self._patience_left(error))))
                suspect = count >= _SUSPECT_AFTER[error.fault]
                vouched_for = error.fault if suspect and await self._answers_others(prompt, sheet, failed_at) else None

    async def watch(self) -> None:
        """Tell a service that hangs from one that is only slow, long before the calls in flight time out."""
        while True:
            await asyncio.sleep(SILENCE_SECONDS / 8)
            if self._client.silence > SILENCE_SECONDS:
                try:
                    await asyncio.wait_for(self._client.ping(), SILENCE_SECONDS)
                except TimeoutError:
                    if self._client.silence > 2 * SILENCE_SECONDS:
                        self._signal.halt_with(halt_for(self._config, CallError(Fault.UNAVAILABLE, "no answer")))
                except CallError:
                    pass  # it is there, and the calls in flight will say what is wrong

    async def _answers_others(self, prompt: Prompt, sheet: AnswerSheet, since: float) -> bool:
        """Whether the same form has been answered for another trace, if need be a tiny one sent to find out."""
        async with self._probing:
            if self._client.answered_at.get(prompt.form, 0.0) >= since:
                return True
            if self._probe_failed_at.get(prompt.form, 0.0) >= since:
                return False
            try:
                await self._client.attempt(replace(prompt, text=_PROBE), sheet)
            except CallError as error:
                if error.fault not in (*TRANSIENT, Fault.BILLING, Fault.NO_CREDENTIALS):
                    error.fault = Fault.SETUP
                self._halt_if_hopeless(error)
                self._probe_failed_at[prompt.form] = time.monotonic()
                return False
            return True

    def _halt_if_hopeless(self, error: CallError) -> None:
        out_of_patience = error.fault in TRANSIENT and error.retry_after >= self._patience_left(error)
        if out_of_patience or error.fault in (Fault.BILLING, Fault.NO_CREDENTIALS, Fault.SETUP):
            self._signal.halt_with(halt_for(self._config, error))

    def _patience_left(self, error: CallError) -> float:
        now, client = time.monotonic(), self._client
        left = LONGEST_WAIT_SECONDS - (now - (client.failing_since or now))
        return left if error.asks_to_wait else min(left, PATIENCE_SECONDS - (now - (client.down_since or now)))


class ModelClient:
    """Makes single attempts, each one paced and paid for, and keeps what they show of the service's health."""

    def __init__(self, config: JudgeConfig, provider: Provider, gate: BudgetGate) -> None:
        self._config = config
        self._provider = provider
        self._gate = gate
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

    async def attempt(self, prompt: Prompt, sheet: AnswerSheet) -> Completion:
        if prompt.cache and prompt.form not in self.answered_at:
            async with self._warming[prompt.form]:  # until one call has written the cache, each would pay to
                if prompt.form not in self.answered_at:
                    return await self._paced(prompt, sheet)
        return await self._paced(prompt, sheet)

    async def ping(self) -> None:
        """The smallest call there is, ahead of any queue."""
        if await self._provider.answers_for_free():
            self._quiet_since = time.monotonic()
        elif self._gate.try_reserve(most := most_it_can_cost(self._config, _PING)):
            await self._paid(_PING, most, None)

    async def _paced(self, prompt: Prompt, sheet: AnswerSheet) -> Completion:
        await self._throttle.acquire(sheet.rank)
        try:
            await self._gate.reserve(most := most_it_can_cost(self._config, prompt))
            return await self._paid(prompt, most, sheet)
        finally:
            self._throttle.release()

    async def _paid(self, prompt: Prompt, reserved: float, sheet: AnswerSheet | None) -> Completion:
        started = time.monotonic()
        if not self._in_flight:
            self._quiet_since = started
        self._in_flight += 1
        billed: float | None = None
        try:
            reply = await self._provider.complete(prompt)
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
            self._gate.settle(reserved, charged)
            if sheet:
                sheet.billed_usd += billed or 0.0
                sheet.charged_usd += charged
        self.answered_at[prompt.form] = max(started, self.answered_at.get(prompt.form, 0.0))
        self._quiet_since, self.failing_since, self.down_since = time.monotonic(), None, None
        self._throttle.answered()
        return reply


def backoff(failures: int) -> float:
    return min(FIRST_DELAY_SECONDS * 2.0 ** min(failures - 1, 20), LONGEST_DELAY_SECONDS) * random.uniform(0.75, 1)


class Throttle:
    """Halves the limit and pauses when the service pushes back, and widens it again with each answer."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._limit = float(most)
        self._in_flight = 0
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._resume_at = 0.0
        self._slowed_at = 0.0
        self._failures = 0  # these two count from the latest answer
        self._slowdowns = 0

    async def acquire(self, rank: int) -> None:
        """The lowest rank goes first, so that a call being retried is not starved by newer ones."""
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (rank, next(self._arrivals), turn))
        self._admit()
        await turn

    def release(self) -> None:
        self._in_flight -= 1
        self._admit()

    def answered(self) -> None:
        self._failures = self._slowdowns = 0
        self._limit = min(self._most, self._limit + max(_GROWTH, 1 / self._limit))

    def failed(self, error: CallError, started: float) -> None:
        self._failures += 1
        if not (error.asks_to_wait or self._failures >= _FAILURES_THAT_SLOW_THE_RUN):
            return
        now, pause = time.monotonic(), error.retry_after
        if started >= self._slowed_at:  # calls that were in flight together are one signal
            self._slowed_at = now
            self._slowdowns += 1
            self._limit = max(1.0, self._limit / 2)
            pause = pause or backoff(self._slowdowns)
        self._resume_at = max(self._resume_at, now + pause)
        self._admit_after_pause()

    def _admit_after_pause(self) -> None:
        if (pause := self._resume_at - time.monotonic()) > 0:
            asyncio.get_running_loop().call_later(pause, self._admit_after_pause)
        else:
            self._admit()

    def _admit(self) -> None:
        while self._waiting and self._in_flight + 1 <= self._limit and time.monotonic() >= self._resume_at:
            turn = heapq.heappop(self._waiting)[2]
            if not turn.cancelled():
                self._in_flight += 1
                turn.set_result(None)

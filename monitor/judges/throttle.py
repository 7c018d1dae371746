"""How many calls a run has in flight, and when all of them must wait."""

import asyncio
import heapq
import itertools
import random
import time

from monitor.judges.provider import CallError

FIRST_DELAY_SECONDS = 0.5
LONGEST_DELAY_SECONDS = 4.0
_FAILURES_THAT_SLOW_THE_RUN = 3  # in a row; fewer may be the fault of one trace
_GROWTH = 0.1  # of the limit, for each full round of answers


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

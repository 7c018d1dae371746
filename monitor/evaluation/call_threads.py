"""Threads for a sync app's calls. Unlike with a ThreadPoolExecutor, one that hangs does not hold up the exit."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context, copy_context
from queue import SimpleQueue
from typing import Any

from monitor.evaluation.threads import following_threads


class CallThreads:
    """A thread is added whenever none is idle, so a call never waits for another."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    async def run(self, function: Callable[[], Any]) -> Future[Any]:
        """Returns a finished future, since asyncio cannot pass on every exception: StopIteration is one."""
        outcome: Future[Any] = Future()
        loop, ended, context = asyncio.get_running_loop(), asyncio.Event(), copy_context()

        def call() -> None:
            try:
                # A call that timed out may start threads after its evaluation has ended.
                with following_threads():
                    value = context.run(function)
                outcome.set_result(value)
            except BaseException as error:
                outcome.set_exception(error)
            self._idle.release()
            loop.call_soon_threadsafe(ended.set)

        if not self._idle.acquire(blocking=False):
            Context().run(threading.Thread(target=self._serve, name="evaluation-call", daemon=True).start)
        self._calls.put(call)
        await ended.wait()
        return outcome

    def close(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            call()
        self.close()  # for the next thread

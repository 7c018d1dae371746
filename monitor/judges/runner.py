"""One run of the judges: takes tasks as they are read, has each distinct one judged, and saves results as they come."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic

from monitor.common.process_state import collecting_seldom, result_of
from monitor.config.judge import JudgeConfig
from monitor.judges.base import Budget, Judge, Rejections, Session, SessionContext, StopSignal, Tag, Task, TaskResult
from monitor.judges.halts import Halt
from monitor.judges.panel import divide, judge_for, judges_for
from monitor.metrics.verdicts import Assessment

SAVE_SECONDS = 2.5
GRACE_SECONDS = 3.0  # for calls in flight when the run must end
_POLL_SECONDS = 0.05
_MOST_UNSAVED = 10_000
_MOST_REMEMBERED = 10_000


def judge_traces(
    config: JudgeConfig,
    tasks: Iterable[Task[Tag]],
    *,
    expected: int,
    budget: Budget,
    save: Callable[[list[TaskResult[Tag]]], None],
    stop: Callable[[], bool] = lambda: False,
    rejections: Rejections | None = None,
) -> Halt | None:
    """Judge about `expected` tasks, in order, until they run out, `stop()` is true, or the Halt that is returned.

    A task that was not judged gets no result. `tasks` and `save` each run in a thread of their own. `budget` and
    `stop` are called between network events, so they should be quick. What any of them raises, and Ctrl-C, is raised
    from here once finished results are saved. What `rejections` holds is not sent, and what the service rejects is
    added to it.
    """
    signal = StopSignal(stop)
    run = _JudgingRun(config, SessionContext(budget, signal, expected, rejections or Rejections()), save)
    # In its own thread the run is out of reach of Ctrl-C, and of any event loop that the caller is inside.
    with collecting_seldom(), ThreadPoolExecutor(1, "judge") as thread:
        try:
            result_of(thread.submit(asyncio.run, run.over(tasks)))
        finally:
            signal.end()
    if signal.error:
        raise signal.error
    return signal.halt


@dataclass(slots=True)
class _FirstCopy:
    """What later copies of a trace take from the first one, without holding on to its text."""

    done: asyncio.Event
    assessments: list[Assessment]
    failure: str | None = None


class _JudgingRun(Generic[Tag]):
    def __init__(
        self, config: JudgeConfig, context: SessionContext, save: Callable[[list[TaskResult[Tag]]], None]
    ) -> None:
        self._config = config
        self._context = context
        self._signal = context.signal
        self._save = save
        self._window = asyncio.Semaphore(judge_for(config).tasks_at_once)
        self._sessions: dict[Judge, Session] = {}
        self._working: set[asyncio.Task[None]] = set()
        self._seen: OrderedDict[bytes, _FirstCopy] = OrderedDict()
        self._unsaved: list[TaskResult[Tag]] = []
        self._finished = asyncio.Event()

    async def over(self, tasks: Iterable[Task[Tag]]) -> None:
        guard = self._signal.guard
        # A thread each, so that neither a slow disk nor a slow save holds up the calls.
        with ThreadPoolExecutor(1, "judge-read") as reader, ThreadPoolExecutor(1, "judge-save") as writer:
            saving = asyncio.create_task(self._save_regularly(writer))
            feeding = asyncio.create_task(guard(self._feed, tasks, reader))
            await guard(self._wait_for, feeding)
            await guard(self._wind_down, feeding)
            self._finished.set()
            await saving

    async def _wait_for(self, feeding: asyncio.Task[None]) -> None:
        while not (feeding.done() or self._signal.reached):
            await asyncio.wait([feeding], timeout=_POLL_SECONDS)

    async def _wind_down(self, feeding: asyncio.Task[None]) -> None:
        feeding.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                for session in self._sessions.values():
                    await session.drain()
        for work in self._working:
            work.cancel()
        await asyncio.wait([feeding, *self._working])
        for session in self._sessions.values():
            await self._signal.guard(session.close)

    async def _feed(self, tasks: Iterable[Task[Tag]], reader: ThreadPoolExecutor) -> None:
        loop = asyncio.get_running_loop()
        source = await loop.run_in_executor(reader, iter, tasks)
        while True:
            await self._window.acquire()
            while len(self._unsaved) >= _MOST_UNSAVED:  # noqa: ASYNC110 (rare, and saves take seconds)
                await asyncio.sleep(_POLL_SECONDS)
            self._signal.raise_if_reached()
            task = await loop.run_in_executor(reader, next, source, None)
            if task is None:
                break
            for judge in judges_for(self._config, task.checks):
                if judge not in self._sessions:  # not sooner: opening one can take a second
                    if halt := judge.setup_halt():
                        self._signal.halt_with(halt)
                    self._sessions[judge] = judge.open(self._context)
            work = asyncio.create_task(self._signal.guard(self._work_on, task))
            self._working.add(work)
            work.add_done_callback(self._working.discard)
        if self._working:
            await asyncio.wait(self._working)

    async def _work_on(self, task: Task[Tag]) -> None:
        result, own_tasks = divide(self._config, task)
        shares = {judge: TaskResult[object](own) for judge, own in own_tasks.items()}
        try:
            await self._signal.for_each(lambda judge: self._judge_once(judge, shares[judge]), list(shares))
        finally:
            self._window.release()
            for share in shares.values():
                result.merge(share)
            if not shares or any(share.assessments or share.failure for share in shares.values()):
                self._unsaved.append(result)

    async def _judge_once(self, judge: Judge, result: TaskResult[object]) -> None:
        """A task that is the same as an earlier one gets that one's verdicts, for free."""
        if (key := judge.fingerprint(result.task)) is None:
            await self._sessions[judge].assess(result.task, result)
            return
        if first := self._seen.get(key):
            self._seen.move_to_end(key)
            with suppress(asyncio.CancelledError):  # the first is cancelled too, and then hands over what it paid for
                await first.done.wait()
            await first.done.wait()
            result.assessments = [replace(assessment, cost_usd=0.0) for assessment in first.assessments]
            result.failure = first.failure
            return
        first = self._seen[key] = _FirstCopy(asyncio.Event(), [])
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen.popitem(last=False)
        try:
            await self._sessions[judge].assess(result.task, result)
        finally:
            first.assessments, first.failure = result.assessments, result.failure
            first.done.set()

    async def _save_regularly(self, writer: ThreadPoolExecutor) -> None:
        due = time.monotonic() + SAVE_SECONDS
        while not self._finished.is_set() or self._unsaved:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._finished.wait(), due - time.monotonic())
            due = time.monotonic() + SAVE_SECONDS
            results, self._unsaved = self._unsaved, []
            if results:
                await self._signal.guard(asyncio.get_running_loop().run_in_executor, writer, self._save, results)

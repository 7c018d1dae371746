"""One run: pull tasks, have each distinct one judged, and save results as they come."""

import asyncio
import itertools
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from monitor.config.judge import JudgeConfig
from monitor.judges.cases import Work, fingerprint
from monitor.judges.functions import Functions
from monitor.judges.judge import Case, Ending, Judge
from monitor.judges.tasks import Result, Task
from monitor.metrics.verdicts import Check, Verdict

SAVE_SECONDS = 2.5
GRACE_SECONDS = 3.0  # for calls in flight when the run must end
_POLL_SECONDS = 0.05
_MOST_UNSAVED = 10_000
_MOST_REMEMBERED = 10_000


@dataclass(slots=True)
class _Judged:
    """What a later copy of a trace needs of the first, without holding on to its text."""

    done: asyncio.Event
    verdicts: dict[Check, Verdict]
    failure: str | None = None


class Run:
    def __init__(
        self,
        config: JudgeConfig,
        open_judge: Callable[[], Judge],
        save: Callable[[list[Result]], None],
        ending: Ending,
        window: int,
    ) -> None:
        self._config = config
        self._open_judge = open_judge
        self._save = save
        self._ending = ending
        self._window = asyncio.Semaphore(window)
        self._judge: Judge | None = None
        self._functions = Functions(ending)
        self._working: set[asyncio.Task[None]] = set()
        self._seen: OrderedDict[bytes, _Judged] = OrderedDict()
        self._unsaved: list[Result] = []
        self._finished = asyncio.Event()

    async def over(self, tasks: Iterable[Task]) -> None:
        guard = self._ending.guard
        # A thread each, so that neither a slow disk nor a slow save holds up the calls.
        with ThreadPoolExecutor(1, "judge-read") as reader, ThreadPoolExecutor(1, "judge-save") as writer:
            saving = asyncio.create_task(self._save_regularly(writer))
            feeding = asyncio.create_task(guard(self._feed, tasks, reader))
            await guard(self._wait_for, feeding)
            await guard(self._wind_down, feeding)
            self._finished.set()
            await saving

    async def _wait_for(self, feeding: asyncio.Task[None]) -> None:
        while not (feeding.done() or self._ending.reached):
            await asyncio.wait([feeding], timeout=_POLL_SECONDS)

    async def _wind_down(self, feeding: asyncio.Task[None]) -> None:
        feeding.cancel()
        if self._judge:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._judge.drain(), GRACE_SECONDS)
        for work in self._working:
            work.cancel()
        await asyncio.wait([feeding, *self._working])
        await self._functions.close()
        if self._judge:
            await self._judge.close()

    async def _feed(self, tasks: Iterable[Task], reader: ThreadPoolExecutor) -> None:
        loop = asyncio.get_running_loop()
        source = await loop.run_in_executor(reader, iter, tasks)
        for number in itertools.count():
            await self._window.acquire()
            while len(self._unsaved) >= _MOST_UNSAVED:  # noqa: ASYNC110 (rare, and saves take seconds)
                await asyncio.sleep(_POLL_SECONDS)
            self._ending.check()
            task = await loop.run_in_executor(reader, next, source, None)
            if task is None:
                break
            if not all(check.is_function for check in task.checks):
                self._judge = self._judge or self._open_judge()  # not sooner: opening one takes a second
            work = asyncio.create_task(self._ending.guard(self._work_on, task, number))
            self._working.add(work)
            work.add_done_callback(self._working.discard)
        if self._working:
            await asyncio.wait(self._working)

    async def _work_on(self, task: Task, number: int) -> None:
        work = Work(task, number)
        case, unasked = work.case, len(work.settled)
        try:
            async with asyncio.TaskGroup() as group:
                for check in work.functions:
                    group.create_task(self._ending.guard(self._functions.assess, task, check, work.settled))
                if case.checks:
                    await self._ending.guard(self._judge_once, case)
        finally:
            self._window.release()
            if case.verdicts or case.failure or len(work.settled) > unasked or not (case.checks or work.functions):
                self._unsaved.append(work.result(self._config))

    async def _judge_once(self, case: Case) -> None:
        assert self._judge
        key = fingerprint(case)
        if first := self._seen.get(key):
            self._seen.move_to_end(key)
            try:
                await first.done.wait()
            finally:
                case.verdicts, case.failure = first.verdicts, first.failure
            return
        judged = self._seen[key] = _Judged(asyncio.Event(), case.verdicts)
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen.popitem(last=False)
        try:
            await self._judge.assess(case)
        finally:
            judged.failure = case.failure
            judged.done.set()

    async def _save_regularly(self, writer: ThreadPoolExecutor) -> None:
        due = time.monotonic() + SAVE_SECONDS
        while not self._finished.is_set() or self._unsaved:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._finished.wait(), due - time.monotonic())
            due = time.monotonic() + SAVE_SECONDS
            results, self._unsaved = self._unsaved, []
            if results:
                await self._ending.guard(asyncio.get_running_loop().run_in_executor, writer, self._save, results)

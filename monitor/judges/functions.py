"""The judge that calls users' functions. They run in other processes, where one that hangs or crashes can be ended."""

import asyncio
import pickle
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import orjson

from monitor.config.base import parse_duration
from monitor.config.judge import CustomMetric, JudgeConfig
from monitor.judges.base import Judge, Session, SessionContext, StopSignal, Task, TaskResult, digest
from monitor.metrics.verdicts import Check, Verdict

IMPORT_SECONDS = 60.0
MOST_LOST_IN_A_ROW = 8  # calls that hung or crashed; waiting for more would hold up the other metrics


class _LostError(Exception):
    """The message completes "The function ..."."""


class NotImported(Verdict):
    """The verdict when a function cannot be imported: an error that every later row will meet too."""


class _Worker:
    """One process, started when first needed, that makes one call at a time."""

    def __init__(self, metric: CustomMetric) -> None:
        self._metric = metric
        self._seconds = parse_duration(metric.timeout).total_seconds()
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> str | None:
        """Why the function cannot be imported, if it cannot."""
        if self._process:
            return None
        metric = self._metric
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "monitor.judges.function_process"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the run to handle
        )
        folders = [metric.folder, *sys.path] if metric.folder else sys.path
        try:
            problem = (await self._exchange((metric.function, folders, self._seconds), IMPORT_SECONDS)).get("error")
        except _LostError as error:
            problem = f"it {error}"
        return problem and f"The function {metric.function} cannot be imported ({problem})."

    async def call(self, task: Task[object]) -> dict[str, Any]:
        return await self._exchange((task.trace, task.reference), self._seconds)

    async def stop(self) -> None:
        if process := self._process:
            with suppress(ProcessLookupError):
                process.kill()
            assert process.stdin
            process.stdin.close()
            await process.wait()
            self._process = None

    async def _exchange(self, message: object, seconds: float) -> dict[str, Any]:
        assert self._process and self._process.stdin and self._process.stdout
        self._process.stdin.write(pickle.dumps(message))
        try:
            line = await asyncio.wait_for(self._process.stdout.readline(), seconds)
        except TimeoutError:
            await self.stop()
            raise _LostError(f"did not return within {seconds:g} s") from None
        if not line.endswith(b"\n"):
            await self.stop()
            raise _LostError("ended its process")
        return dict(orjson.loads(line))


class _Pool:
    """The processes of one function. Once it has proved unusable, it is not called again in this run."""

    def __init__(self, metric: CustomMetric) -> None:
        self._metric = metric
        self.workers = [_Worker(metric) for _ in range(metric.processes)]
        self._idle: asyncio.LifoQueue[_Worker] = asyncio.LifoQueue()
        for worker in self.workers:
            self._idle.put_nowait(worker)
        self._lost_in_a_row = 0
        self._given_up: Verdict | None = None

    async def verdict(self, task: Task[object], signal: StopSignal) -> Verdict:
        name, worker = self._metric.function, await self._idle.get()
        try:
            signal.raise_if_reached()
            if not self._given_up and (problem := await worker.start()):
                self._given_up = NotImported.failed(problem)
            if self._given_up:
                return self._given_up
            answer = await worker.call(task)
        except _LostError as error:
            self._lost_in_a_row += 1
            if self._lost_in_a_row >= MOST_LOST_IN_A_ROW:
                why = f"{MOST_LOST_IN_A_ROW} times in a row it {error}"
                self._given_up = Verdict.failed(f"The function {name} was not called: {why}.")
            return Verdict.failed(f"The function {name} {error}.")
        finally:
            self._idle.put_nowait(worker)
        self._lost_in_a_row = 0
        return self._read(answer)

    def _read(self, answer: dict[str, Any]) -> Verdict:
        if "error" in answer:
            return Verdict.failed(f"The function {self._metric.function} {answer['error']}.")
        passes, score, rationale = answer["passes"], answer["score"], answer["rationale"]
        if passes is None and score is None:
            return Verdict.not_applicable(rationale or "The function gave no rating.")
        if passes is None:
            passes = score >= self._metric.threshold
            rationale = rationale or f"The function scored it {score:g}; {self._metric.threshold:g} passes."
        return Verdict.rated(passes, rationale or f"The function {'passed' if passes else 'failed'} it.", score)


class FunctionJudge(Judge):
    def __init__(self, config: JudgeConfig) -> None:
        super().__init__(config)
        self.model = "function"

    def version(self, check: Check) -> str:
        assert check.custom
        return digest(check.custom.function, check.custom.threshold)

    def destination(self) -> str:
        return "Judged text goes only to your own functions."

    def fingerprint(self, task: Task[object]) -> None:
        """A function may read any field of a trace, its id and time too."""

    def open(self, context: SessionContext) -> Session:
        return _FunctionSession(self, context.signal)


class _FunctionSession(Session):
    def __init__(self, judge: Judge, signal: StopSignal) -> None:
        self._judge = judge
        self._signal = signal
        self._pools: dict[CustomMetric, _Pool] = {}

    async def assess(self, task: Task[object], result: TaskResult[object]) -> None:
        async def call(check: Check) -> None:
            assert check.custom
            if check.custom not in self._pools:
                self._pools[check.custom] = _Pool(check.custom)
            verdict = await self._pools[check.custom].verdict(task, self._signal)
            result.assessments.append(self._judge.assessment(check, verdict))

        await self._signal.for_each(call, task.checks)

    async def close(self) -> None:
        await asyncio.gather(*(worker.stop() for pool in self._pools.values() for worker in pool.workers))


def unusable_functions(checks: Iterable[Check]) -> list[str]:
    """A sentence for each function that cannot be imported. It starts a process for each, so it takes a moment."""
    metrics = [check.custom for check in checks if check.custom and check.is_function]
    with ThreadPoolExecutor(1, "judge") as thread:
        return thread.submit(asyncio.run, _import_problems(metrics)).result()


async def _import_problems(metrics: Iterable[CustomMetric]) -> list[str]:
    workers = [_Worker(metric) for metric in metrics]
    try:
        return list(filter(None, await asyncio.gather(*(worker.start() for worker in workers))))
    finally:
        await asyncio.gather(*(worker.stop() for worker in workers))

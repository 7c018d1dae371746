"""Judging in short waves. Each part of a wave gets a share of the concurrency, and of money already reserved."""

import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from itertools import islice, takewhile

from pyspark import SparkContext, TaskContext

from monitor.config.judge import JudgeConfig
from monitor.errors import Cause
from monitor.judges.base import Budget, Rejections, SpendCap, Tag, Task, TaskResult
from monitor.judges.halts import BUDGET, Halt
from monitor.judges.panel import expected_cost, is_free
from monitor.judges.runner import judge_traces

WAVE_SECONDS = 6.0  # results are saved between waves, so this bounds what a kill wastes
_FIRST_TASKS_A_PART, _MOST_TASKS_A_PART = 64, 4096
_FIRST_MARGIN = 2.0  # times the usual cost, since a call reserves the most that it can cost
_LOSSES_IN_A_ROW = 3
_TASKS_FAIL = Cause("judge", "Spark's tasks keep failing while they judge; the executors' logs say why.")


@dataclass(frozen=True, slots=True)
class _WavePart:
    """One executor's share of a wave."""

    config: JudgeConfig
    tasks: Sequence[Task[int]]  # each tagged with its place in the wave
    usd: float
    rejections: Rejections


@dataclass(frozen=True, slots=True)
class _PartResult:
    """What an executor sends back."""

    results: dict[int, TaskResult[int]]
    spent_usd: float
    rejections: Rejections
    halt: Halt | None = None
    lost: bool = False


def judge_in_waves(
    spark: SparkContext,
    config: JudgeConfig,
    tasks: Iterable[Task[Tag]],
    *,
    expected: int,
    budget: Budget,
    save: Callable[[list[TaskResult[Tag]]], None],
    stop: Callable[[], bool] = lambda: False,
    rejections: Rejections | None = None,
) -> Halt | None:
    """Do what `judge_traces` does, on Spark's executors."""
    source, width = iter(tasks), max(1, min(spark.defaultParallelism, config.concurrency, expected))
    wave: list[Task[Tag]] = []
    rejections = rejections or Rejections()
    size, margin, losses = width * _FIRST_TASKS_A_PART, _FIRST_MARGIN, 0
    while not stop() and (wave := wave + list(islice(source, max(0, size - len(wave))))):
        wanted = 0.0 if is_free(config) else margin * sum(expected_cost(config, task) for task in wave)
        granted = _reserve_up_to(budget, wanted)
        # The last of the money goes to one part, which can then use all of it.
        parts = _split(config, wave, granted, width if granted == wanted else 1, rejections)
        try:
            done = _judge_parts(spark, parts, stop)
        except BaseException:
            budget.settle(granted, granted)
            raise
        budget.settle(granted, min(granted, sum(part.spent_usd for part in done)))
        for part in done:
            rejections.add(part.rejections)
        results = {place: result for part in done for place, result in part.results.items()}
        save([TaskResult(wave[n], r.assessments, r.cost_usd, r.failure) for n, r in sorted(results.items())])
        halts = [part.halt for part in done if part.halt]
        if final := next((halt for halt in halts if halt.cause != BUDGET or granted < wanted), None):
            return final
        losses = losses + 1 if any(part.lost for part in done) else 0
        if losses == _LOSSES_IN_A_ROW:
            return Halt(_TASKS_FAIL, _TASKS_FAIL.summary)
        margin *= 2 if halts else 1
        size = min(max(2 * len(results), width * _FIRST_TASKS_A_PART), width * _MOST_TASKS_A_PART)
        wave = [rest for place, task in enumerate(wave) if (rest := _rest_of(task, results.get(place)))]
    return None


def _judge_parts(spark: SparkContext, parts: list[_WavePart], stop: Callable[[], bool]) -> list[_PartResult]:
    """Run one wave. One that overruns, as when it waits out a rate limit, is given up if the run must stop."""
    group = uuid.uuid4().hex

    def run_job() -> list[_PartResult]:
        spark.setJobGroup(group, "Judging", interruptOnCancel=True)
        return spark.parallelize(parts, len(parts)).map(_judge_part).collect()

    with ThreadPoolExecutor(1, "judge-wave") as thread:
        job, overdue_at = thread.submit(run_job), time.monotonic() + 2 * WAVE_SECONDS
        try:
            while wait([job], timeout=0.5).not_done:
                if time.monotonic() > overdue_at and stop():
                    return [
                        _PartResult({}, part.usd, part.rejections) for part in parts
                    ]  # each may have spent its share
        finally:
            if not job.done():
                spark.cancelJobGroup(group)
        return job.result()


def _rest_of(task: Task[Tag], result: TaskResult[int] | None) -> Task[Tag] | None:
    """The checks that the task's part had no time or money for. A row that keeps failing waits for the next run."""
    if result is None:
        return task
    answered = {assessment.check for assessment in result.assessments}
    checks = [check for check in task.checks if check not in answered]
    return replace(task, checks=checks) if checks and not result.failure else None


def _reserve_up_to(budget: Budget, wanted: float) -> float:
    if not wanted or budget.reserve(wanted):
        return wanted
    return sum(step for halvings in range(1, 16) if budget.reserve(step := wanted / 2**halvings))


def _split(
    config: JudgeConfig, wave: Sequence[Task[object]], usd: float, count: int, rejections: Rejections
) -> list[_WavePart]:
    """The wave's parts. Tasks are dealt out like cards, so a wave that is cut short has judged its first ones."""
    placed = [Task(task.trace, task.checks, place, task.reference) for place, task in enumerate(wave)]
    count = min(count, len(wave))
    concurrencies = (len(range(number, config.concurrency, count)) for number in range(count))
    configs = [config.model_copy(update={"concurrency": share}) for share in concurrencies]
    return [_WavePart(configs[number], placed[number::count], usd / count, rejections) for number in range(count)]


def _judge_part(part: _WavePart) -> _PartResult:
    """Judge one part of a wave. This runs on an executor."""
    if (context := TaskContext.get()) and context.attemptNumber():
        # The attempt that failed may have spent the whole share, so its tasks wait for a wave with new money.
        return _PartResult({}, part.usd, part.rejections, lost=True)
    cap, deadline = SpendCap(None if is_free(part.config) else part.usd), time.monotonic() + WAVE_SECONDS
    results: list[TaskResult[int]] = []
    tasks = takewhile(lambda task: task is part.tasks[0] or time.monotonic() < deadline, part.tasks)
    halt = judge_traces(
        part.config, tasks, expected=len(part.tasks), budget=cap, save=results.extend, rejections=part.rejections
    )
    return _PartResult({result.task.tag: result for result in results}, cap.spent, part.rejections, halt)

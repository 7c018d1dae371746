"""Judging the queue: live rows first, and results saved as they come."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from monitor.common import clock
from monitor.errors import Cause, Problem
from monitor.judges.base import TaskResult
from monitor.judges.halts import BUDGET, Halt
from monitor.judges.panel import setup_halt
from monitor.pipeline.batching import Batching
from monitor.pipeline.context import Run
from monitor.pipeline.judge_state import JudgingRecorder
from monitor.pipeline.sample import LIVE, HeldBack
from monitor.registry.database import storable_text
from monitor.registry.spend import DailyBudget
from monitor.warehouse.queue import Queue, Waiting
from monitor.warehouse.schema import StoredRequest

ROUND_SECONDS, ROWS_A_ROUND, ROWS_WHILE_INGESTING = 240.0, 100_000, 200
_BUDGET_SPENT = Cause(
    "budget",
    "The daily budget of ${budget:g} is spent, or kept for today's new requests. "
    "The waiting rows go on after midnight UTC, or when judge.daily_budget_usd is raised.",
)


class Judging:
    """Works through the queue, a round at a time."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._recorder = JudgingRecorder(run)
        self._batching = Batching(run, self._recorder)
        self._collected = False
        self._halted_at_revision: int | None = None
        self._deadline = 0.0

    def advance(self, held_back: HeldBack, *, briefly: bool) -> bool:
        """Judge for one round, which is brief while rows are still to be ingested. True if this run can do more."""
        run, now, most_rows = self._run, clock.now(), ROWS_WHILE_INGESTING if briefly else ROWS_A_ROUND
        # A round ends at midnight, so that each call is charged to the day on which it was made.
        self._deadline = time.monotonic() + min(ROUND_SECONDS, clock.until_midnight(now).total_seconds())
        if not self._collected:
            self._batching.collect()
            self._collected = True
        queue = run.queue()
        halt, more = None, False
        run.report.waiting = queue.count()
        if run.report.waiting and self._halted_at_revision != run.monitor.revision:
            for part, held_back_usd in ((queue.live(now - LIVE), held_back.from_live), (queue, held_back.from_backlog)):
                waiting = replace(part, without=self._recorder.put_off | self._batching.id_hashes).head(most_rows)
                done_before = run.report.judged + run.report.batched
                halt = self._judge(part, waiting, held_back_usd)
                full = len(waiting) == most_rows and run.report.judged + run.report.batched > done_before
                more = full or time.monotonic() > self._deadline or run.interrupted()
                if halt or more:
                    break
            run.report.waiting = queue.count()
        self._conclude(halt)
        return more and not halt

    def _conclude(self, halt: Halt | None) -> None:
        run, judge = self._run, self._run.monitor.config.judge
        # Said even when no row waits yet, since the next one will.
        halt = halt or setup_halt(judge, run.checks.values())
        problem = self._recorder.note_halt(halt) if halt else None
        if not run.interrupted():
            self._recorder.forget_halts_unless_this_run_had_one()
        if halt and halt.cause == BUDGET:
            problem = Problem(_BUDGET_SPENT, figures={"budget": judge.daily_budget_usd or 0})
        if problem:
            self._halted_at_revision = run.monitor.revision
            run.report.add_problem(problem)
        batched = "Waiting for a batch, at half price. Most end within an hour." if self._batching.open else None
        with run.lease.write() as db:
            if problem or self._halted_at_revision != run.monitor.revision:
                run.note(db, waiting_reason=storable_text(str(problem)) if problem else batched)
            if not run.report.waiting:  # of rows whose sample is yet to be drawn, that says nothing
                run.note(db, judged_through=run.monitor.selected_through, judged_revision=run.monitor.revision)

    def _judge(self, queue: Queue, waiting: Sequence[Waiting], held_back_usd: float) -> Halt | None:
        daily_usd = self._run.monitor.config.judge.daily_budget_usd
        limit_usd = None if daily_usd is None else daily_usd - held_back_usd
        direct, batched = self._batching.split(queue, waiting)
        halt = self._ask_directly(queue, direct, limit_usd) or self._batching.send(queue, batched, limit_usd)
        return halt or (self._ask_directly(queue, batched, limit_usd) if self._batching.unavailable else None)

    def _ask_directly(self, queue: Queue, waiting: Sequence[Waiting], limit_usd: float | None) -> Halt | None:
        if not waiting:
            return None
        run = self._run
        budget = DailyBudget(run.lease, clock.now().date(), limit_usd, run.engine.reservations_ahead)

        def save(results: list[TaskResult[StoredRequest]]) -> None:
            self._recorder.save(results)
            budget.record(traces=len(results))

        tasks = takewhile(lambda _: time.monotonic() <= self._deadline, queue.tasks(waiting))
        try:
            judge = run.monitor.config.judge
            return run.engine.judge(
                judge,
                tasks,
                expected=len(waiting),
                budget=budget,
                save=save,
                stop=run.interrupted,
                rejections=self._recorder.rejections(judge),
            )
        finally:
            run.report.cost_usd += budget.total_spent
            budget.record(release=True)
            self._recorder.keep_rejections()

"""Judging the queue: live rows first, and results saved as they come."""

import time
from collections.abc import Iterator, Sequence

from monitor import clock
from monitor.judges.runner import Halt, Result, Task, judge_traces, missing_setup
from monitor.judges.verdicts import Assessment, Outcome, Verdict
from monitor.pipeline.run import Run
from monitor.pipeline.select import LIVE, HeldBack
from monitor.registry import runs
from monitor.registry.spend import DailyBudget
from monitor.warehouse.queue import Queue, Waiting

RUNS_BEFORE_GIVING_UP = 3


class Judging:
    """Works through the queue, a round at a time."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._put_off: set[str] = set()  # rows that this run tried and could not finish
        self._halted_at_revision: int | None = None
        with run.lease.registry.read() as db:
            self._failing = runs.failing_rows(db, run.monitor.id)

    def advance(self, held_back: HeldBack, *, seconds: float, most_rows: int) -> bool:
        """Judge for about this long. True if this run can do no more."""
        run, now = self._run, clock.now()
        queue, version = run.queue(), run.store.requests.version
        waiting: list[Waiting] = []
        halt, finished = None, True
        if self._halted_at_revision != run.monitor.revision:
            head = queue.head(most_rows + len(self._put_off), now - LIVE)
            waiting = [row for row in head if row.request_id not in self._put_off]
        if waiting:
            # A round ends at midnight, so that each call is charged to the day on which it was made.
            self._deadline = time.monotonic() + min(seconds, clock.until_midnight(now).total_seconds())
            live, backlog = [row for row in waiting if row.live], [row for row in waiting if not row.live]
            halt = self._judge(queue, live, held_back.from_live) or self._judge(queue, backlog, held_back.from_backlog)
            cut_short = len(waiting) >= most_rows or time.monotonic() > self._deadline or run.interrupted()
            finished = halt is not None or not cut_short
        run.report.waiting = queue.count()
        self._conclude(halt, version)
        return finished

    def _conclude(self, halt: Halt | None, version: int) -> None:
        run = self._run
        reason = halt.reason if halt else None
        if halt and halt.kind == "budget":
            reason = (
                f"The daily budget of ${run.monitor.config.judge.daily_budget_usd:g} is spent, or kept for today's new "
                "requests. The waiting rows go on after midnight UTC, or when judge.daily_budget_usd is raised."
            )
        # Said even when no row waits yet, since the next one will.
        if reason := reason or (missing_setup(run.monitor.config.judge) if run.checks else None):
            self._halted_at_revision = run.monitor.revision
            run.report.add_problem(reason)
        with run.lease.write() as db:
            if reason or self._halted_at_revision != run.monitor.revision:
                run.note(db, waiting_reason=reason)
            if not run.report.waiting:
                run.note(db, judged_through=version, judged_revision=run.monitor.revision)

    def _judge(self, queue: Queue, waiting: Sequence[Waiting], held_back_usd: float) -> Halt | None:
        if not waiting:
            return None
        run, config = self._run, self._run.monitor.config.judge
        limit = None if config.daily_budget_usd is None else config.daily_budget_usd - held_back_usd
        budget = DailyBudget(run.lease, clock.now().date(), limit)
        try:
            return judge_traces(
                config,
                self._tasks(queue, waiting),
                expected=len(waiting),
                budget=budget,
                save=lambda results: self._save(results, budget),
                stop=run.interrupted,
            )
        finally:
            run.report.cost_usd += budget.total_spent
            budget.record(release=True)

    def _tasks(self, queue: Queue, waiting: Sequence[Waiting]) -> Iterator[Task]:
        checks = self._run.checks
        for request, keys in queue.fetch(waiting):
            if time.monotonic() > self._deadline:
                return
            yield Task(request.trace, [check for key, check in checks.items() if key in keys], tag=request)

    def _save(self, results: list[Result], budget: DailyBudget) -> None:
        run, judged, failing, settled = self._run, [], {}, []
        for result in results:
            request_id, assessments = result.task.tag.request_id, result.assessments
            if result.failure:
                failures = self._failing.get(request_id, (0, ""))[0] + 1
                if failures < RUNS_BEFORE_GIVING_UP:
                    failing[request_id] = failures, result.failure
                else:
                    assessments = [*assessments, *self._given_up(result)]
            judged += [(result.task.tag, assessment) for assessment in assessments]
            if len(assessments) < len(result.task.checks):
                self._put_off.add(request_id)
                continue
            settled += [request_id] if request_id in self._failing else []
            run.report.judged += 1
            run.report.judge_errors += any(a.verdict.outcome in (Outcome.ERROR, Outcome.REFUSED) for a in assessments)
        run.store.add_assessments(judged, run.lease.renew)
        budget.record(traces=len(results))
        if failing or settled:
            with run.lease.write() as db:
                runs.note_failing_rows(db, run.monitor.id, failing, settled)
        run.on_progress(run.report)

    def _given_up(self, result: Result) -> list[Assessment]:
        verdict = Verdict.failed(f"The judge failed on this request in {RUNS_BEFORE_GIVING_UP} runs. {result.failure}")
        answered, model = {assessment.check for assessment in result.assessments}, self._run.monitor.config.judge.model
        return [Assessment(check, verdict, model, "") for check in result.task.checks if check not in answered]

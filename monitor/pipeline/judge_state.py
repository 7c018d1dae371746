"""Storing what judging yields: the assessments, and what later runs need to know of failing rows, halts and options
that the judge's service has rejected.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from monitor.common import clock
from monitor.config.judge import JudgeConfig
from monitor.errors import Cause, Problem
from monitor.judges import halts
from monitor.judges.base import Rejections, TaskResult
from monitor.judges.functions import NotImported
from monitor.judges.halts import Halt
from monitor.judges.panel import judge_for
from monitor.metrics.verdicts import Assessment, Outcome, Verdict
from monitor.pipeline.context import Run
from monitor.registry import judge_state, runs
from monitor.warehouse.schema import StoredRequest

RUNS_BEFORE_GIVING_UP = 3
_NOT_IMPORTED = Cause(
    "judge",
    "The function of a custom metric cannot be imported, so requests get no rating on it. "
    "Check that its module and what that imports are installed where the monitor runs; then run `monitor backfill`.",
)
HALTED_RUNS_TO_ALERT, HALTED_FOR_TO_ALERT = 3, timedelta(hours=1)  # whichever comes first
REJECTIONS_HOLD = timedelta(days=7)  # services gain features, and organisations change their policies


class JudgingRecorder:
    """Stores a run's assessments, failing rows, halts and rejected options, each as soon as it is known."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.put_off: set[int] = set()  # the id hashes of rows that this run tried and could not finish
        with run.lease.registry.read() as db:
            self._failing = runs.failing_rows(db, run.monitor.id)
            self._earlier = self._state = judge_state.load(db, run.monitor.id)
        self._halted = False
        self._rejections: dict[str, Rejections] = {}
        state = self._state
        if state.service and state.rejected_at and abs(clock.now() - state.rejected_at) < REJECTIONS_HOLD:
            self._rejections[state.service] = Rejections.model_validate(state.rejections)
        self._kept = {service: rejections.model_copy(deep=True) for service, rejections in self._rejections.items()}

    def has_failed_before(self, id_hash: int) -> bool:
        return id_hash in self._failing

    def save(self, results: Sequence[TaskResult[StoredRequest]]) -> None:
        """Store these results. A row that the judge fails on waits for later runs, and at last gets an error."""
        run, judged, failing, settled = self._run, [], {}, []
        for result in results:
            id_hash, assessments = result.task.tag.id_hash, result.assessments
            failures = self._failing.get(id_hash, (0, ""))[0]
            if result.ask_directly:
                failing[id_hash] = failures, "Its batch gave no usable answer."
            elif result.failure and failures + 1 < RUNS_BEFORE_GIVING_UP:
                failing[id_hash] = failures + 1, result.failure
            elif result.failure:
                assessments = [*assessments, *self._given_up(result)]
            judged += [(result.task.tag, assessment) for assessment in assessments]
            if len(assessments) == len(result.task.checks):
                settled += [id_hash] if id_hash in self._failing else []
                run.report.judged += 1
                outcomes = {assessment.verdict.outcome for assessment in assessments}
                run.report.judge_errors += bool(outcomes & {Outcome.ERROR, Outcome.REFUSED})
            elif result.failure:
                self.put_off.add(id_hash)
        for problem in {each.verdict.error_message for _, each in judged if isinstance(each.verdict, NotImported)}:
            detail = f"{problem} Once it can be, `monitor backfill` rates the rows that it missed."
            run.report.add_problem(Problem(_NOT_IMPORTED, detail))
        run.store.add_assessments(judged, run.lease.renew)
        if failing or settled:
            with run.lease.write() as db:
                runs.note_failing_rows(db, run.monitor.id, failing, settled)
            self._failing |= failing
        run.on_progress(run.report)

    def _given_up(self, result: TaskResult[StoredRequest]) -> list[Assessment]:
        verdict = Verdict.failed(f"The judge failed on this request in {RUNS_BEFORE_GIVING_UP} runs. {result.failure}")
        answered, judge = {assessment.check for assessment in result.assessments}, self._run.monitor.config.judge
        missing = [check for check in result.task.checks if check not in answered]
        return [judge_for(judge, check).assessment(check, verdict) for check in missing]

    def rejections(self, judge: JudgeConfig) -> Rejections:
        """What this judge's service is known to reject. The judge adds to it, and `keep_rejections` stores that."""
        return self._rejections.setdefault(_service_of(judge), Rejections())

    def keep_rejections(self) -> None:
        service = _service_of(self._run.monitor.config.judge)
        if (known := self._rejections.get(service)) and known != self._kept.get(service, Rejections()):
            self._update(service=service, rejections=known.model_dump(mode="json"), rejected_at=clock.now())
            self._kept[service] = known.model_copy(deep=True)

    def note_halt(self, halt: Halt) -> Problem:
        """The problem to report. A rate limit or an outage loses no row, so it raises an alert only if it repeats."""
        if halt.cause.part != "judge":
            return halt
        now, self._halted = clock.now(), True
        runs, since = self._earlier.halted_runs + 1, self._earlier.halted_since or now
        if halt.cause not in halts.TRANSIENT or now - since >= HALTED_FOR_TO_ALERT:
            runs = max(runs, HALTED_RUNS_TO_ALERT)  # once the alert is raised, no other halt may pass for a recovery
        self._update(halted_runs=max(runs, self._state.halted_runs), halted_since=since)
        return halt if self._state.halted_runs >= HALTED_RUNS_TO_ALERT else Problem(halts.HELD_UP, halt.detail)

    def forget_halts_unless_this_run_had_one(self) -> None:
        if not self._halted:
            self._update(halted_runs=0, halted_since=None)

    def _update(self, **changes: Any) -> None:
        if (state := replace(self._state, **changes)) != self._state:
            with self._run.lease.write() as db:
                judge_state.save(db, self._run.monitor.id, state)
            self._state = state


def _service_of(judge: JudgeConfig) -> str:
    """An id for the judge's service. It is a digest, since an address may hold a password."""
    return hashlib.sha256(repr((judge.model, judge.base_url, judge.region, judge.project)).encode()).hexdigest()[:16]

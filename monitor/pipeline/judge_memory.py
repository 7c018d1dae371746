"""What a run knows of its judge from earlier runs, and keeps for later ones."""

import hashlib
from dataclasses import replace
from datetime import timedelta
from typing import Any

from monitor import clock
from monitor.config.judge import JudgeConfig
from monitor.judges import halts
from monitor.judges.halts import Halt
from monitor.judges.provider import Rejections
from monitor.pipeline.run import Run
from monitor.problems import Problem
from monitor.registry import judge_state

HALTED_RUNS_TO_ALERT, HALTED_FOR_TO_ALERT = 3, timedelta(hours=1)  # whichever comes first
REJECTIONS_HOLD = timedelta(days=7)  # services gain features, and organisations change their policies


class JudgeMemory:
    def __init__(self, run: Run) -> None:
        self._run = run
        with run.lease.registry.read() as db:
            self._earlier = self._state = judge_state.load(db, run.monitor.id)
        self._halted = False
        self._rejections: dict[str, Rejections] = {}
        state = self._state
        if state.service and state.rejected_at and abs(clock.now() - state.rejected_at) < REJECTIONS_HOLD:
            self._rejections[state.service] = Rejections.model_validate(state.rejections)
        self._kept = {service: rejections.model_copy(deep=True) for service, rejections in self._rejections.items()}

    def rejections(self, judge: JudgeConfig) -> Rejections:
        """For the judge to read, and to add to."""
        return self._rejections.setdefault(_service_of(judge), Rejections())

    def keep_rejections(self) -> None:
        service = _service_of(self._run.monitor.config.judge)
        if (known := self._rejections.get(service)) and known != self._kept.get(service, Rejections()):
            self._save(service=service, rejections=known.model_dump(mode="json"), rejected_at=clock.now())
            self._kept[service] = known.model_copy(deep=True)

    def note_halt(self, halt: Halt) -> Problem:
        """The problem to report. A rate limit or an outage loses no row, so it raises an alert only if it repeats."""
        if halt.cause.part != "judge":
            return halt
        now, self._halted = clock.now(), True
        runs, since = self._earlier.halted_runs + 1, self._earlier.halted_since or now
        if halt.cause not in halts.TRANSIENT or now - since >= HALTED_FOR_TO_ALERT:
            runs = max(runs, HALTED_RUNS_TO_ALERT)  # once the alert is raised, no other halt may pass for a recovery
        self._save(halted_runs=max(runs, self._state.halted_runs), halted_since=since)
        return halt if self._state.halted_runs >= HALTED_RUNS_TO_ALERT else Problem(halts.HELD_UP, halt.detail)

    def forget_halts_unless_this_run_had_one(self) -> None:
        if not self._halted:
            self._save(halted_runs=0, halted_since=None)

    def _save(self, **changes: Any) -> None:
        if (state := replace(self._state, **changes)) != self._state:
            with self._run.lease.write() as db:
                judge_state.save(db, self._run.monitor.id, state)
            self._state = state


def _service_of(judge: JudgeConfig) -> str:
    """A digest, since an address may hold a password."""
    return hashlib.sha256(repr((judge.model, judge.base_url, judge.region, judge.project)).encode()).hexdigest()[:16]

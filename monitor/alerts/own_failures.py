"""The monitor's reports on itself. Each part that can fail is an alert of its own, in ERROR for as long as it does."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from hashlib import sha256
from typing import get_args

import sqlalchemy as sa

from monitor.alerts.record import record
from monitor.alerts.states import Observation, State
from monitor.common import clock
from monitor.config.alerts import OWN
from monitor.config.schedule import trigger_for
from monitor.errors import Cause, Part, Problem
from monitor.registry import alerts, runs
from monitor.registry.alerts import AlertState
from monitor.registry.leases import Lease
from monitor.registry.monitors import StoredMonitor
from monitor.report import RefreshReport

PARTS = get_args(Part)
STALE = f"{OWN}stale"
STALE_AFTER = timedelta(hours=1)
# A cause that comes back within this time is no news. A budget runs out anew each day, and that is one failure.
_QUIET = timedelta(hours=25)
_RECENT_ROWS, _RECENT_RUNS = 20, 200
_FEWEST_ERRORS, _FAILING_SHARE, _WORKING_SHARE = 5, 0.5, 0.2
_KILLED_RUNS = 3
WORKS = Observation(State.OK, "It works again.")
_OVERDUE = Cause("stale", "No run has got as far as the alerts for {hours:.1f} hours, so a drop would go unseen.")
_KILLED = Cause("runs", "The last {runs} runs were killed before they ended. Is the machine short of memory?")
_NO_VERDICTS = Cause(
    "verdicts",
    "The judge refused or failed on about {share:.0%} of the latest requests. "
    "The error_message columns of evaluated_traces say why.",
)


def report_failures(
    lease: Lease, monitor: StoredMonitor, report: RefreshReport, completed: Collection[Part], *, at_the_end: bool
) -> None:
    """Set the alert of each part: ERROR if the report has a problem of it, OK if it was `completed` with none."""
    problems: dict[str, list[Problem]] = {part: [] for part in completed}
    for cause, problem in report.by_cause.items():
        if cause.part:
            problems.setdefault(cause.part, []).append(problem)
    if not (problems or at_the_end):
        return
    with lease.write() as db:
        known = alerts.states(db, monitor.id)
        if problems.get("budget") == [] and _ran_out_lately(known.get(f"{OWN}budget")):
            del problems["budget"]
        if at_the_end:
            problems.setdefault("runs", [])
        if at_the_end and (of_verdicts := _problems_of_verdicts(db, monitor, report)) is not None:
            problems.setdefault("verdicts", []).extend(of_verdicts)
        _record_parts(db, monitor, problems)


def report_if_stale(db: sa.Connection, monitor: StoredMonitor, last_sign_of_life: datetime) -> None:
    if not is_stale(monitor, last_sign_of_life):
        return
    hours = (clock.now() - last_sign_of_life) / timedelta(hours=1)
    _record_parts(db, monitor, {"stale": [Problem(_OVERDUE, figures={"hours": hours})]})


def is_stale(monitor: StoredMonitor, last_sign_of_life: datetime) -> bool:
    due = trigger_for(monitor.config.schedule).get_next_fire_time(last_sign_of_life, last_sign_of_life)
    return bool(due and clock.now() > due + STALE_AFTER)


def report_if_runs_keep_dying(db: sa.Connection, monitor: StoredMonitor) -> bool:
    """Raise an alert if the latest runs were killed. A new run calls this first, since a killed one says nothing."""
    if sum(run.finished_at is None for run in runs.latest(db, monitor.id, _KILLED_RUNS)) < _KILLED_RUNS:
        return False
    _record_parts(db, monitor, {"runs": [Problem(_KILLED, figures={"runs": _KILLED_RUNS})]})
    return True


def _record_parts(db: sa.Connection, monitor: StoredMonitor, problems: Mapping[str, Sequence[Problem]]) -> None:
    known, by_name = alerts.states(db, monitor.id), {OWN + part: found for part, found in problems.items()}
    record(db, monitor, {name: _failure(found, known.get(name)) if found else WORKS for name, found in by_name.items()})


def _failure(problems: Sequence[Problem], before: AlertState | None) -> Observation:
    """A failing part's observation. Its groups are its recent causes: only a cause not seen lately is news."""
    now, earlier = clock.now(), before.memory.get("causes", {}) if before else {}
    causes = {cause: seen for cause, seen in earlier.items() if now - datetime.fromisoformat(seen) < _QUIET}
    for problem in problems:
        for metric in problem.metrics or [""]:
            causes[sha256(f"{problem.cause.summary} {metric}".encode()).hexdigest()[:12]] = now.isoformat()
    return Observation(
        State.ERROR,
        " ".join(problem.summary for problem in problems),
        quotes=list(map(str, problems)) if any(problem.detail for problem in problems) else (),
        groups=list(causes),
        memory={"last_seen": now.isoformat(), "causes": causes},
    )


def _ran_out_lately(budget: AlertState | None) -> bool:
    return budget is not None and clock.now() - datetime.fromisoformat(budget.memory["last_seen"]) < _QUIET


def _problems_of_verdicts(db: sa.Connection, monitor: StoredMonitor, report: RefreshReport) -> list[Problem] | None:
    """Whether the judge refuses or fails on most rows, counted over enough runs that one row decides nothing.

    None if it is too soon to say.
    """
    judged, errors = report.judged, report.judge_errors
    if not judged:
        return None if monitor.config.metrics else []
    for earlier in runs.latest(db, monitor.id, _RECENT_RUNS) if judged < _RECENT_ROWS else []:
        if earlier.report and judged < _RECENT_ROWS:
            # A large run counts only for the rows that are still needed, or it would outweigh all that came after.
            share = min(1, (_RECENT_ROWS - judged) / max(1, earlier.report["judged"]))
            judged += round(earlier.report["judged"] * share)
            errors += round(earlier.report["judge_errors"] * share)
    if errors >= max(_FEWEST_ERRORS, judged * _FAILING_SHARE):
        return [Problem(_NO_VERDICTS, figures={"share": errors / judged})]
    return [] if errors <= judged * _WORKING_SHARE else None

"""What surrounds the steps of a refresh: its record, the isolation of failing steps, and the notices about them."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import ParamSpec, TypeVar

from monitor.alerts.delivery import deliver, send_heartbeat
from monitor.alerts.own_failures import is_stale, report_failures, report_if_runs_keep_dying, report_if_stale
from monitor.alerts.record import close_incidents
from monitor.common import clock
from monitor.errors import Cause, LeaseLostError, MonitorError, Part, Problem
from monitor.pipeline.batching import Batching
from monitor.pipeline.cancelling import wind_up_backfills
from monitor.pipeline.context import Run
from monitor.pipeline.judge_state import JudgingRecorder
from monitor.registry import alerts, leases, monitors, runs, selections
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.report import RefreshReport

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

AT_ONCE = 4
HEAD_START_SECONDS = 3.0  # after this a run gives its place up, so that a slow one holds up no other
_LONGEST_STEP = timedelta(minutes=30)
_UNFORESEEN = Cause(None, "The run failed with an unforeseen error.")
_UNDELIVERED = Cause(None, "A notice was not delivered.")
_HOLDER_HANGS = Cause(
    "stale",
    "The run that has this monitor has made no progress for {minutes:,.0f} minutes. "
    "End its process, and the next run takes up where it stopped.",
)
_places = threading.Semaphore(AT_ONCE)

log = logging.getLogger(__name__)


class Supervisor:
    """Runs steps so that one which raises becomes a problem in the report, and stops no other."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._crashed: set[Part] = set()
        self._completed: set[Part] = set()  # these work, unless the report has a problem of theirs

    def supervise(self, work: Callable[[Run, "Supervisor"], None]) -> RefreshReport:
        """Record the run's start, do its work, tell of its failures, and record its report."""
        run, report, started = self._run, self._run.report, time.monotonic()
        with run.lease.write() as db:
            runs_keep_dying = report_if_runs_keep_dying(db, run.monitor)
            run_id = runs.start(db, run.monitor.id, run.monitor.revision)
        try:
            if runs_keep_dying:  # first, since this one may die too
                deliver(run.lease.registry, run.monitor, by_run=True)
            self.guard(work, run, self)
            if run.monitor.active and not run.stop.is_set():
                self.guard(self.notify, at_the_end=True)
                send_heartbeat(run.monitor.config.heartbeat, report)
            self.guard(wind_down_if_idle, run)
        except LeaseLostError as error:
            report.add_problem(error.problem)
            return report
        report.seconds = round(time.monotonic() - started, 3)
        with run.lease.write() as db:
            runs.finish(db, run_id, report.to_dict())
        return report

    def attempt(
        self, part: Part, step: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result | None:
        """Run a step of this part, and return its result. If it raises: None, and the run skips the part's steps."""
        if part not in self._crashed:
            self._crashed.add(part)
            with self._errors_as_problems(part):
                result = step(*args, **kwargs)
                self._crashed.remove(part)
                self._completed.add(part)
                return result
        return None

    def guard(self, step: Callable[Arguments, object], *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        """Run a step that reports its own problems. If it raises, storage has failed, and it may be tried again."""
        with self._errors_as_problems("storage"):
            step(*args, **kwargs)

    def notify(self, *, at_the_end: bool = False) -> None:
        """Raise an alert for each failed part, and deliver all notices. What works is known only at the end."""
        run = self._run
        completed = self._completed if at_the_end else ()
        report_failures(run.lease, run.monitor, run.report, completed, at_the_end=at_the_end)
        _note_undelivered(run.report, deliver(run.lease.registry, run.monitor, by_run=True, retry=not at_the_end))

    @contextmanager
    def _errors_as_problems(self, part: Part) -> Iterator[None]:
        try:
            yield
        except LeaseLostError:
            raise
        except Exception as error:
            if isinstance(error, MonitorError):
                problem = error.problem
            else:
                log.exception("The refresh of %r failed", self._run.report.endpoint_name)
                problem = Problem(_UNFORESEEN, f"The run failed: {error!r}.")
            cause = replace(problem.cause, part=problem.cause.part or part)
            self._run.report.add_problem(replace(problem, cause=cause))


def report_busy(registry: Registry, monitor: StoredMonitor) -> RefreshReport:
    """The report of a run that cannot get the lease. It alerts if the holder hangs: cron has no other watch."""
    report = RefreshReport(monitor.endpoint_name)
    with registry.read() as db:
        idle_for = clock.now() - (leases.last_progress(db, monitor.id) or clock.now())
        checked_at = alerts.checks(db).get(monitor.id, monitor.created_at)
    if idle_for > _LONGEST_STEP and is_stale(monitor, checked_at):
        report.add_problem(Problem(_HOLDER_HANGS, figures={"minutes": idle_for / timedelta(minutes=1)}))
        with registry.write() as db:
            report_if_stale(db, monitor, checked_at)
        _note_undelivered(report, deliver(registry, monitor, by_run=False))
    report.status = "busy"
    return report


def wind_down_if_idle(run: Run) -> None:
    """Close the incidents and the cancelled backfills of a monitor that was paused or deleted, even during this run."""
    run.reload()
    if run.monitor.active:
        return
    with run.lease.write() as db:
        close_incidents(db, monitors.reload(db, run.monitor.id))
        has_cancelled = selections.cancelled(db, run.monitor.id)
    _note_undelivered(run.report, deliver(run.lease.registry, run.monitor, by_run=True))
    if has_cancelled:
        Batching(run, JudgingRecorder(run)).collect()
        wind_up_backfills(run)


def _note_undelivered(report: RefreshReport, reasons: list[str]) -> None:
    for reason in reasons:
        report.add_problem(Problem(_UNDELIVERED, reason))


@contextmanager
def staggered() -> Iterator[None]:
    """Start runs that fall due together a few at a time, or they would fight for the registry and for memory."""
    given_up = threading.Lock()

    def give_up_the_place() -> None:
        if given_up.acquire(blocking=False):
            _places.release()

    timer = threading.Timer(HEAD_START_SECONDS, give_up_the_place)
    _places.acquire()
    try:
        timer.start()
        yield
    finally:
        timer.cancel()
        give_up_the_place()

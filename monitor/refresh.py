"""One refresh: ingest, judge, alert. Cron, the daemon, "run now" and the first 30 days all take this path."""

import threading
import time
from collections.abc import Callable, Collection
from datetime import timedelta
from functools import partial

from monitor.alerts.delivery import beat, deliver
from monitor.alerts.evaluate import evaluate_alerts
from monitor.alerts.own_failures import is_stale, report_failures, report_if_runs_keep_dying, report_if_stale
from monitor.common import clock
from monitor.errors import Cause, LeaseLostError, Part, Problem
from monitor.pipeline.between_runs import UNDELIVERED, prepare_inbox, wind_down_if_idle
from monitor.pipeline.cancelling import wind_up_backfills
from monitor.pipeline.context import THIS_MACHINE, Engine, Run
from monitor.pipeline.ingest import Ingest
from monitor.pipeline.judge import Judging
from monitor.pipeline.publish import publish
from monitor.pipeline.sample import HeldBack, select_new_rows
from monitor.pipeline.supervision import Attempts, staggered
from monitor.pipeline.upkeep import expire, finish_erasures, tidy
from monitor.registry import alerts, leases, monitors, runs
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.report import RefreshReport

# A backlog is worked in rounds, so that first verdicts come soon, and new requests and alerts never wait for all of it.
FIRST_INGEST_SECONDS, INGEST_SECONDS, JUDGING_SECONDS = 5.0, 60.0, 240.0
ROWS_WHILE_INGESTING, ROWS_A_ROUND = 200, 100_000
_LONGEST_STEP = timedelta(minutes=30)
_HOLDER_HANGS = Cause(
    "stale",
    "The run that has this monitor has made no progress for {minutes:,.0f} minutes. "
    "End its process, and the next run takes up where it stopped.",
)


def refresh(
    registry: Registry,
    name: str,
    stop: threading.Event | None = None,
    on_progress: Callable[[RefreshReport], None] = lambda _: None,
    engine: Engine = THIS_MACHINE,
    still_due: Callable[[], bool] = lambda: True,
) -> RefreshReport:
    """Whatever goes wrong in the run is in the report, and the next run takes up where this one stopped.

    `still_due` is asked once the lease is held, so that of two schedulers that both found a run due, one does it.
    """
    with registry.read() as db:
        monitor = monitors.get(db, name)
    if monitor.config.paused:
        return RefreshReport(name, status="paused")
    with staggered(), leases.hold(registry, monitor.id) as lease:
        if lease is None:
            return _report_busy(registry, monitor)
        if not still_due():
            return RefreshReport(name, status="busy")
        report, started = RefreshReport(name), time.monotonic()
        run, attempt = Run(lease, monitor, report, stop or threading.Event(), on_progress, engine), Attempts(report)
        with lease.write() as db:
            runs_keep_dying = report_if_runs_keep_dying(db, monitor)
            run_id = runs.start(db, monitor.id, monitor.revision)
        try:
            if runs_keep_dying:  # first, since this one may die too
                deliver(registry, monitor, by_run=True)
            attempt.whole(lambda: _work(run, attempt))
            if run.monitor.active and not run.stop.is_set():
                attempt.whole(lambda: _notify(run, attempt.completed, at_the_end=True))
                beat(run.monitor.config.heartbeat, report)
            attempt.whole(lambda: wind_down_if_idle(run))
        except LeaseLostError as error:
            report.add_problem(error.problem)
            return report
        report.seconds = round(time.monotonic() - started, 3)
        with lease.write() as db:
            runs.finish(db, run_id, report.to_dict())
        return report


def _report_busy(registry: Registry, monitor: StoredMonitor) -> RefreshReport:
    """A run that hangs cannot report itself, and under cron only the runs that it keeps out can."""
    report = RefreshReport(monitor.endpoint_name)
    with registry.read() as db:
        idle_for = clock.now() - (leases.last_progress(db, monitor.id) or clock.now())
        checked_at = alerts.checks(db).get(monitor.id, monitor.created_at)
    if idle_for > _LONGEST_STEP and is_stale(monitor, checked_at):
        report.add_problem(Problem(_HOLDER_HANGS, figures={"minutes": idle_for / timedelta(minutes=1)}))
        with registry.write() as db:
            report_if_stale(db, monitor, checked_at)
        for problem in deliver(registry, monitor, by_run=False):
            report.add_problem(Problem(UNDELIVERED, problem))
    report.status = "busy"
    return report


def _work(run: Run, attempt: Attempts) -> None:
    run.reload()
    ingest, judging, ingest_seconds = Ingest(run), Judging(run), FIRST_INGEST_SECONDS
    more_to_ingest = False
    while run.monitor.active and not run.stop.is_set():
        if attempt("storage", lambda: finish_erasures(run)):
            ingest = Ingest(run)
        attempt("storage", lambda: expire(run))
        if not more_to_ingest:
            attempt.whole(lambda: prepare_inbox(run))
        more_to_ingest = attempt("source", partial(ingest.advance, ingest_seconds)) is False
        held_back = attempt("budget", lambda: select_new_rows(run)) or HeldBack()
        most_rows = ROWS_WHILE_INGESTING if more_to_ingest else ROWS_A_ROUND
        judge = partial(judging.advance, held_back, seconds=JUDGING_SECONDS, most_rows=most_rows)
        more_to_judge = attempt("judge", judge) is False
        attempt.whole(lambda: wind_up_backfills(run))
        if not (more_to_ingest or run.interrupted()):  # half a log would look like a drop in traffic
            attempt.whole(lambda: evaluate_alerts(run.lease, run.monitor, run.report))
            attempt.whole(lambda: _notify(run, ()))  # what works is known only at the end
            more_to_publish = attempt("publish", lambda: publish(run)) is False
            attempt("storage", lambda: tidy(run))
            if not (more_to_judge or more_to_publish):
                return
        ingest_seconds = INGEST_SECONDS
        run.reload()
    if run.report.ok:
        run.report.status = "stopped"


def _notify(run: Run, completed: Collection[Part], *, at_the_end: bool = False) -> None:
    report_failures(run.lease, run.monitor, run.report, completed, at_the_end=at_the_end)
    for problem in deliver(run.lease.registry, run.monitor, by_run=True, retry=not at_the_end):
        run.report.add_problem(Problem(UNDELIVERED, problem))

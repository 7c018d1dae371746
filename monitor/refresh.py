"""One refresh: ingest, sample, judge, alert. Cron, the daemon, "run now" and a backfill all take this path."""

import threading
from collections.abc import Callable

from monitor.alerts.evaluate import evaluate_alerts
from monitor.pipeline.between_runs import prepare_inbox
from monitor.pipeline.cancelling import wind_up_backfills
from monitor.pipeline.context import THIS_MACHINE, Engine, Run
from monitor.pipeline.ingest import Ingest
from monitor.pipeline.judge import Judging
from monitor.pipeline.publish import publish
from monitor.pipeline.sample import HeldBack, select_new_rows
from monitor.pipeline.supervision import Supervisor, report_busy, staggered
from monitor.pipeline.upkeep import expire, finish_erasures, tidy
from monitor.registry import leases, monitors
from monitor.registry.database import Registry
from monitor.report import RefreshReport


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
            return report_busy(registry, monitor)
        if not still_due():
            return RefreshReport(name, status="busy")
        run = Run(lease, monitor, RefreshReport(name), stop or threading.Event(), on_progress, engine)
        return Supervisor(run).supervise(_work)


def _work(run: Run, steps: Supervisor) -> None:
    """A backlog is worked in rounds, so that first verdicts come soon, and alerts never wait for all of it."""
    run.reload()  # it may have been edited while this run waited for its turn
    ingest, judging = Ingest(run), Judging(run)
    while run.monitor.active and not run.stop.is_set():
        if steps.attempt("storage", finish_erasures, run):
            ingest = Ingest(run)  # it may have read ahead a request that was just forgotten
        steps.attempt("storage", expire, run)
        if not ingest.has_more:
            steps.guard(prepare_inbox, run)

        more_to_ingest = steps.attempt("source", ingest.advance)
        held_back = steps.attempt("budget", select_new_rows, run) or HeldBack()
        more_to_judge = steps.attempt("judge", judging.advance, held_back, briefly=bool(more_to_ingest))
        steps.guard(wind_up_backfills, run)

        if not (more_to_ingest or run.interrupted()):  # half a log would look like a drop in traffic
            steps.guard(evaluate_alerts, run.lease, run.monitor, run.report)
            steps.guard(steps.notify)
            more_to_publish = steps.attempt("publish", publish, run)
            steps.attempt("storage", tidy, run)
            if not (more_to_judge or more_to_publish):
                return
        run.reload()
    if run.report.ok:
        run.report.status = "stopped"

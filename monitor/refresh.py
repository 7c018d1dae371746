"""One refresh: ingest, judge, alert. Cron, the daemon, "run now" and the first 30 days all take this path."""

import logging
import threading
import time
from collections.abc import Callable

from monitor.alerts.evaluate import evaluate_alerts
from monitor.alerts.outbox import deliver
from monitor.errors import LeaseLostError, MonitorError
from monitor.pipeline.engine import THIS_MACHINE, Engine
from monitor.pipeline.ingest import Ingest
from monitor.pipeline.judge import Judging
from monitor.pipeline.publish import publish
from monitor.pipeline.run import Run
from monitor.pipeline.select import select_new_rows
from monitor.pipeline.tidy import expire, tidy
from monitor.registry import leases, monitors, runs
from monitor.registry.database import Registry
from monitor.report import RefreshReport

# A backlog is worked in rounds, so that first verdicts come soon, and new requests and alerts never wait for all of it.
FIRST_INGEST_SECONDS, INGEST_SECONDS, JUDGING_SECONDS = 5.0, 60.0, 240.0
ROWS_WHILE_INGESTING, ROWS_A_ROUND = 200, 100_000

log = logging.getLogger(__name__)


def refresh(
    registry: Registry,
    name: str,
    stop: threading.Event | None = None,
    on_progress: Callable[[RefreshReport], None] = lambda _: None,
    engine: Engine = THIS_MACHINE,
) -> RefreshReport:
    """Whatever goes wrong in the run is in the report, and the next run takes up where this one stopped."""
    with registry.read() as db:
        monitor = monitors.get(db, name)
    if monitor.config.paused:
        return RefreshReport(name, status="paused")
    with leases.hold(registry, monitor.id) as lease:
        if lease is None:
            return RefreshReport(name, status="busy")
        run, started = (
            Run(lease, monitor, RefreshReport(name), stop or threading.Event(), on_progress, engine),
            time.monotonic(),
        )
        with lease.write() as db:
            run_id = runs.start(db, monitor.id)
        try:
            _work(run)
        except LeaseLostError as error:
            run.report.add_problem(str(error))
            return run.report
        except Exception as error:
            if not isinstance(error, MonitorError):
                log.exception("The refresh of %r failed", name)
            run.report.add_problem(str(error) if isinstance(error, MonitorError) else f"The run failed: {error!r}.")
        run.report.seconds = round(time.monotonic() - started, 3)
        with lease.write() as db:
            runs.finish(db, run_id, run.report.to_dict())
        return run.report


def _work(run: Run) -> None:
    run.reload()
    ingest, judging, ingest_seconds = Ingest(run), Judging(run), FIRST_INGEST_SECONDS
    while run.monitor.active and not run.stop.is_set():
        expire(run)
        all_ingested = ingest.advance(ingest_seconds)
        held_back = select_new_rows(run)
        most_rows = ROWS_A_ROUND if all_ingested else ROWS_WHILE_INGESTING
        all_judged = judging.advance(held_back, seconds=JUDGING_SECONDS, most_rows=most_rows)
        if all_ingested and not run.interrupted():  # half a log would look like a drop in traffic
            run.report.alerts = evaluate_alerts(run.lease, run.monitor, run.report)
            deliver(run.lease, run.report)
            publish(run)
            tidy(run)
            if all_judged:
                return
        ingest_seconds = INGEST_SECONDS
        run.reload()
    if run.report.ok:
        run.report.status = "stopped"

"""Keeping the tables quick to read, and free of files that nothing needs."""

from datetime import timedelta

from monitor import clock
from monitor.pipeline.run import Run
from monitor.warehouse.upkeep import compact


def tidy(run: Run) -> None:
    tables, now = (run.store.requests, run.store.assessments), clock.now()
    for table in tables:
        compact(table, run.lease.renew)
    if abs(now - (run.monitor.vacuumed_at or run.monitor.created_at)) > timedelta(hours=6):
        for table in tables:
            table.vacuum()
        with run.lease.write() as db:
            run.note(db, vacuumed_at=now)

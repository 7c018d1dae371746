"""Upkeep of the monitors that no run visits. Pausing or deleting one does not suspend its retention."""

import logging
import threading

from monitor.errors import MonitorError
from monitor.pipeline.erase import finish_erasures
from monitor.pipeline.run import Run
from monitor.pipeline.tidy import expire, sweep_is_due, tidy
from monitor.registry import forgotten, leases, monitors
from monitor.registry.database import Registry
from monitor.report import RefreshReport

log = logging.getLogger(__name__)


def tidy_idle_monitors(registry: Registry) -> None:
    with registry.read() as db:
        idle = [monitor for monitor in monitors.all_monitors(db, with_deleted=True) if not monitor.active]
        due = [monitor for monitor in idle if sweep_is_due(monitor) or forgotten.unfinished(db, monitor.id)]
    for monitor in due:
        report = RefreshReport(monitor.endpoint_name)
        try:
            with leases.hold(registry, monitor.id) as lease:
                if lease:
                    run = Run(lease, monitor, report, threading.Event(), lambda _: None)
                    run.reload()
                    finish_erasures(run)
                    expire(run)
                    tidy(run)
        except MonitorError as error:
            report.add_problem(error.problem)
        for problem in report.problems:
            log.warning("%s: %s", monitor.endpoint_name, problem)

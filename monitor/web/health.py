"""The health check and the Prometheus gauges, for other monitoring systems.

All gauges come from the registry, so a scrape opens no table and every replica gives the same answer.
"""

import logging
import time
from collections.abc import Iterable

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from monitor.alerts.own_failures import is_stale
from monitor.alerts.states import State
from monitor.common import clock
from monitor.config.alerts import OWN
from monitor.errors import StorageError
from monitor.registry import alerts, monitors, outbox, runs, spend
from monitor.registry.database import Registry

log = logging.getLogger(__name__)
_OF_A_MONITOR = {
    "paused": "1 if the monitor is paused.",
    "stale": "1 if the monitor's alerts are over an hour overdue.",
    "last_run_timestamp_seconds": "When the last run ended.",
    "last_run_duration_seconds": "How long the last run took.",
    "last_run_problems": "Problems in the last run.",
    "last_run_ingested": "Requests that the last run stored.",
    "last_run_set_aside": "Rows that the last run could not read.",
    "last_run_judged": "Requests that the last run judged.",
    "last_run_judge_errors": "Of those, the requests on which the judge failed or refused.",
    "backlog": "Requests that waited for the judge after the last run.",
    "spend_today_usd": "Spent on judging, or reserved for it, today (UTC).",
    "daily_budget_usd": "The daily budget.",
    "undelivered_notices": "Notices that wait to be sent.",
}
_FROM_THE_REPORT = ("ingested", "set_aside", "judged", "judge_errors")


def health_routes(registry: Registry) -> APIRouter:
    router, started = APIRouter(), time.monotonic()

    @router.get("/healthz")
    def health(request: Request) -> Response:
        """503 only for what a restart may mend: one monitor's bad source must not take the server out of service."""
        try:
            with registry.read() as db:
                scheduling = runs.scheduler_url(db) is not None
                failing = alerts.in_error(db, OWN)
        except StorageError as error:
            log.warning("%s", error)
            return JSONResponse({"status": "unhealthy", "reason": error.problem.summary}, 503)
        expected = request.app.state.run_now and time.monotonic() - started > runs.SCHEDULER_SILENCE_SECONDS
        if expected and not scheduling:
            return JSONResponse({"status": "unhealthy", "reason": "The scheduler has stopped."}, 503)
        return JSONResponse({"status": "ok", **({"failing": failing} if failing else {})})

    @router.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(Gauges(registry)), media_type=CONTENT_TYPE_LATEST)

    return router


class Gauges(Collector):
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def collect(self) -> Iterable[GaugeMetricFamily]:
        gauges = {name: _gauge(name, meaning) for name, meaning in _OF_A_MONITOR.items()}
        states = _gauge("alert_state", "1 for the state that the alert is in.", "alert", "state")
        values = _gauge("alert_value", "The value that the alert last saw.", "alert")
        with self._registry.read() as db:
            checked = alerts.checks(db)
            for monitor in monitors.all_monitors(db):
                found: dict[str, float | None] = {
                    "paused": monitor.config.paused,
                    "stale": monitor.active and is_stale(monitor, checked.get(monitor.id, monitor.created_at)),
                    "spend_today_usd": spend.spend_on(db, monitor.id, clock.now().date()).committed_usd,
                    "daily_budget_usd": monitor.config.judge.daily_budget_usd,
                    "undelivered_notices": len(outbox.undelivered(db, monitor.id)),
                }
                last = next((run for run in runs.latest(db, monitor.id, 5) if run.report), None)
                if last and last.report and last.finished_at:
                    found |= {f"last_run_{key}": last.report[key] for key in _FROM_THE_REPORT}
                    found["last_run_timestamp_seconds"] = last.finished_at.timestamp()
                    found["last_run_duration_seconds"] = last.report["seconds"]
                    found["last_run_problems"] = len(last.report["problems"])
                    found["backlog"] = last.report["waiting"]
                for name, value in found.items():
                    if value is not None:
                        gauges[name].add_metric([monitor.endpoint_name], value)
                for alert in alerts.states(db, monitor.id).values():
                    for state in State:
                        states.add_metric([monitor.endpoint_name, alert.name, state.value], alert.state == state)
                    if alert.value is not None:
                        values.add_metric([monitor.endpoint_name, alert.name], alert.value)
        return [*gauges.values(), states, values]


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"agent_monitor_{name}", meaning, labels=["endpoint_name", *labels])

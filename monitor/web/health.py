"""What other monitoring systems ask of this one."""

import logging
import time

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from monitor.config.alerts import OWN
from monitor.errors import StorageError
from monitor.registry import alerts, runs
from monitor.registry.database import Registry
from monitor.web.metrics import Metrics

log = logging.getLogger(__name__)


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
        return Response(generate_latest(Metrics(registry)), media_type=CONTENT_TYPE_LATEST)

    return router

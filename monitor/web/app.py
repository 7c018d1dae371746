"""The HTTP application."""

from collections.abc import Callable

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from monitor.errors import MonitorError, StorageError
from monitor.registry.database import Registry
from monitor.web import assets
from monitor.web.access import HEADERS, Gate
from monitor.web.health import health_routes
from monitor.web.otlp import otlp_routes
from monitor.web.pages import charts, datasets, detail, evaluations, failing, history, logs, overview, sign_in, sql
from monitor.web.rendering import render

_PAGES = (overview, charts, logs, detail, failing, history, sql, datasets, evaluations, sign_in)


def create_app(registry: Registry, token: str | None = None, run_now: Callable[[str], bool] | None = None) -> FastAPI:
    """`run_now` starts a refresh of the named monitor, and does not wait for it."""
    app = FastAPI(openapi_url=None)
    app.state.registry, app.state.token, app.state.run_now = registry, token, run_now
    for router in (health_routes(registry), otlp_routes(registry), assets.router, *(page.router for page in _PAGES)):
        app.include_router(router)
    for kind in (HTTPException, MonitorError, Exception):
        app.add_exception_handler(kind, _error_page)
    app.add_middleware(Gate, token=token)
    return app


def _error_page(request: Request, error: Exception) -> Response:
    status, message, headers = 500, "The page failed; the server's log says why.", HEADERS
    if isinstance(error, HTTPException):
        status, headers = error.status_code, HEADERS | dict(error.headers or {})
        message = "There is no page at this address." if status == 404 else error.detail
    elif isinstance(error, MonitorError):
        status = 503 if isinstance(error, StorageError) else 404 if isinstance(error, LookupError) else 400
        message = str(error)
    if not getattr(request.state, "admitted", False) and status >= 500:
        message = "The server is not well."
    response = render(request, "error", status, status=status, message=message)
    response.headers.update(headers)
    return response

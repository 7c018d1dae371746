"""The HTTP application."""

from fastapi import FastAPI

from monitor.registry.database import Registry
from monitor.web.health import health_routes
from monitor.web.otlp import otlp_routes


def create_app(registry: Registry) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.include_router(health_routes(registry))
    app.include_router(otlp_routes(registry))
    return app

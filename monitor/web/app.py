"""The HTTP application."""

from fastapi import FastAPI

from monitor.registry.database import Registry


def create_app(registry: Registry) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.get("/healthz")
    def health() -> dict[str, str]:
        with registry.read() as db:
            db.exec_driver_sql("SELECT 1")
        return {"status": "ok"}

    return app

"""What other monitoring systems ask of this one."""

from fastapi import APIRouter

from monitor.registry.database import Registry


def health_routes(registry: Registry) -> APIRouter:
    router = APIRouter()

    @router.get("/healthz")
    def health() -> dict[str, str]:
        with registry.read() as db:
            db.exec_driver_sql("SELECT 1")
        return {"status": "ok"}

    return router

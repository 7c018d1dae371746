"""The ratings that people gave to requests, beside the judge's."""

import sqlalchemy as sa

from monitor.common import clock
from monitor.registry.database import upsert
from monitor.registry.schema import feedback


def save(db: sa.Connection, monitor_id: int, request_id: str, metric: str, rating: str, comment: str | None) -> None:
    key = {"monitor_id": monitor_id, "request_id": request_id, "metric": metric}
    upsert(db, feedback, [{**key, "rating": rating, "comment": comment, "given_at": clock.now()}])


def ratings(db: sa.Connection, monitor_id: int) -> list[tuple[str, str, str]]:
    """The request id, metric and rating of all the monitor's feedback, oldest first."""
    columns = sa.select(feedback.c.request_id, feedback.c.metric, feedback.c.rating)
    rows = db.execute(columns.where(feedback.c.monitor_id == monitor_id).order_by(feedback.c.given_at))
    return [(row.request_id, row.metric, row.rating) for row in rows]

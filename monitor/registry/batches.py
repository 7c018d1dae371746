"""Batches that were sent to the judge, or may have been, and whose results are yet to be stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from monitor.common import clock
from monitor.registry import spend
from monitor.registry.database import select_fields
from monitor.registry.schema import batches
from monitor.registry.spend import DaySpend


@dataclass(frozen=True, slots=True)
class OpenBatch:
    id: int
    monitor_id: int
    intent: dict[str, Any]
    id_hashes: list[int]
    reserved_usd: float
    sent_at: datetime
    batch_id: str | None  # None until the service has confirmed it


def open_batches(db: sa.Connection, monitor_id: int) -> list[OpenBatch]:
    rows = db.execute(
        select_fields(batches, OpenBatch).where(batches.c.monitor_id == monitor_id).order_by(batches.c.id)
    )
    return [OpenBatch(*row) for row in rows]


def confirmed_ids(db: sa.Connection) -> list[str]:
    return list(db.scalars(sa.select(batches.c.batch_id).where(batches.c.batch_id.is_not(None))))


def record_intent(
    db: sa.Connection, monitor_id: int, intent: dict[str, Any], id_hashes: Sequence[int], most_usd: float
) -> OpenBatch:
    row = {"monitor_id": monitor_id, "intent": intent, "id_hashes": list(id_hashes), "reserved_usd": most_usd}
    insert = batches.insert().values(**row, sent_at=clock.now())
    batch = OpenBatch(*db.execute(insert.returning(*select_fields(batches, OpenBatch).selected_columns)).one())
    spend.add(db, monitor_id, batch.sent_at.date(), DaySpend(reserved_usd=most_usd))
    return batch


def confirm(db: sa.Connection, batch: OpenBatch, batch_id: str) -> None:
    db.execute(batches.update().where(batches.c.id == batch.id).values(batch_id=batch_id))


def close(db: sa.Connection, batch: OpenBatch, cost_usd: float = 0.0, traces: int = 0) -> None:
    """Remove the batch, and charge its cost to the day on which it was sent, which holds its reservation."""
    db.execute(batches.delete().where(batches.c.id == batch.id))
    spend.add(db, batch.monitor_id, batch.sent_at.date(), DaySpend(cost_usd, -batch.reserved_usd, traces, cost_usd))

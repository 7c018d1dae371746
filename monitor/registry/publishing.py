"""How far a monitor's published table has been written, and which rows are yet to be removed from it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from monitor.registry.database import upsert
from monitor.registry.schema import publications


@dataclass(frozen=True, slots=True)
class Publication:
    progress: dict[str, Any] | None = None
    remove_ids: list[str] | None = None
    remove_before: datetime | None = None


def load(db: sa.Connection, monitor_id: int) -> Publication:
    row = db.execute(publications.select().where(publications.c.monitor_id == monitor_id)).first()
    return Publication(row.progress, row.remove_ids, row.remove_before) if row else Publication()


def note(db: sa.Connection, monitor_id: int, **columns: Any) -> None:
    upsert(db, publications, [{"monitor_id": monitor_id, **columns}])

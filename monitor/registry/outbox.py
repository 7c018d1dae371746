"""Notices that are yet to be delivered. A sender claims one first, so that no two send it at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from monitor.common import clock
from monitor.registry.database import database_clock, select_fields
from monitor.registry.schema import outbox

CLAIM_SECONDS = 120.0


@dataclass(frozen=True, slots=True)
class Undelivered:
    id: int
    channel: dict[str, Any]
    notice: dict[str, Any]
    created_at: datetime
    failures: int


def enqueue(db: sa.Connection, monitor_id: int, channel: dict[str, Any], notice: dict[str, Any]) -> None:
    db.execute(outbox.insert().values(monitor_id=monitor_id, channel=channel, notice=notice, created_at=clock.now()))


def undelivered(db: sa.Connection, monitor_id: int) -> list[Undelivered]:
    """The monitor's notices that wait for delivery, oldest first."""
    columns = select_fields(outbox, Undelivered)
    return [Undelivered(*row) for row in db.execute(columns.where(outbox.c.monitor_id == monitor_id).order_by("id"))]


def monitors_with_notices_due(db: sa.Connection) -> list[int]:
    now = database_clock(db)
    due = sa.select(outbox.c.monitor_id).where(outbox.c.retry_at <= now, outbox.c.claimed_until <= now)
    return list(db.scalars(due.distinct()))


def claim(db: sa.Connection, notice_id: int, *, by_run: bool) -> bool:
    """Reserve the notice for one sender; False if it is not free.

    A run waits neither for the retry time nor for another run's claim: it has the lease, so that run is dead.
    """
    now = database_clock(db)
    unclaimed = outbox.c.claimed_until <= now
    free = unclaimed | outbox.c.claimed_by_run if by_run else unclaimed & (outbox.c.retry_at <= now)
    taken = {"claimed_until": now + CLAIM_SECONDS, "claimed_by_run": by_run}
    return bool(db.execute(outbox.update().where(outbox.c.id == notice_id, free).values(taken)).rowcount)


def put_off(db: sa.Connection, notice_id: int, seconds: float, behind_it: Sequence[int]) -> None:
    db.execute(outbox.update().where(outbox.c.id == notice_id).values(failures=outbox.c.failures + 1, claimed_until=0))
    waiting = outbox.c.id.in_([notice_id, *behind_it])
    db.execute(outbox.update().where(waiting).values(retry_at=database_clock(db) + seconds))


def remove(db: sa.Connection, notice_id: int) -> None:
    db.execute(outbox.delete().where(outbox.c.id == notice_id))

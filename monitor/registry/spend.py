"""What judging costs, per monitor and UTC day: reserved before the calls, settled after."""

import threading
from dataclasses import dataclass
from datetime import date

import sqlalchemy as sa

from monitor.registry.database import select_fields, upsert
from monitor.registry.leases import Lease
from monitor.registry.schema import spend


@dataclass(frozen=True, slots=True)
class DaySpend:
    spent_usd: float = 0.0
    reserved_usd: float = 0.0  # for calls in flight, or left by a killed run, whose calls may have been billed
    traces: int = 0
    batch_usd: float = 0.0  # the part of spent_usd that went on batches

    @property
    def committed_usd(self) -> float:
        return self.spent_usd + self.reserved_usd


def spend_on(db: sa.Connection, monitor_id: int, day: date) -> DaySpend:
    row = select_fields(spend, DaySpend).where(spend.c.monitor_id == monitor_id, spend.c.day == day)
    return DaySpend(*db.execute(row).first() or ())


def add(db: sa.Connection, monitor_id: int, day: date, change: DaySpend) -> None:
    now = spend_on(db, monitor_id, day)
    totals = {
        "spent_usd": now.spent_usd + change.spent_usd,
        "reserved_usd": max(0.0, round(now.reserved_usd + change.reserved_usd, 12)),
        "traces": now.traces + change.traces,
        "batch_usd": now.batch_usd + change.batch_usd,
    }
    upsert(db, spend, [{"monitor_id": monitor_id, "day": day, **totals}])


class DailyBudget:
    """The judge runner's budget. No call starts until the registry holds a reservation that covers it."""

    def __init__(self, lease: Lease, day: date, limit_usd: float | None, reservations_ahead: int) -> None:
        self._lease, self._day, self._limit, self._ahead = lease, day, limit_usd, reservations_ahead
        self._lock = threading.Lock()
        self._held = 0.0  # our share of the registry's reserved_usd
        self._free = 0.0  # the part of it that no call has claimed
        self._spent = 0.0  # the part of it that was spent and is not yet recorded so
        self.total_spent = 0.0

    def reserve(self, usd: float) -> bool:
        with self._lock:
            if usd > self._free:
                self._draw(usd * self._ahead, self._limit)
            if usd > self._free:
                return False
            self._free -= usd
            return True

    def settle(self, reserved: float, spent: float) -> None:
        with self._lock:
            self._free += reserved - spent
            self._spent += spent
            self.total_spent += spent
            if spent > reserved and self._free < 0:  # it is billed already, whatever the limit
                self._draw(-self._free, None)

    def record(self, traces: int = 0, *, release: bool = False) -> None:
        """Store what was spent. With `release`, also give up the rest of the reservation."""
        with self._lock:
            returned = self._held if release else self._spent
            if returned or traces:
                with self._lease.write() as db:
                    add(db, self._lease.monitor_id, self._day, DaySpend(self._spent, -returned, traces))
            self._held, self._spent = self._held - returned, 0.0
            if release:
                self._free = 0.0

    def _draw(self, usd: float, limit: float | None) -> None:
        with self._lease.write() as db:
            if limit is not None:
                usd = max(0.0, min(usd, limit - spend_on(db, self._lease.monitor_id, self._day).committed_usd))
            add(db, self._lease.monitor_id, self._day, DaySpend(reserved_usd=usd))
        self._held += usd
        self._free += usd

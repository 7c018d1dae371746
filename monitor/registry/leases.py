"""Leases, which let only one run of a monitor work at a time, across processes and machines."""

import logging
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock, Timeout

from monitor.common import clock
from monitor.errors import LeaseLostError, StorageError
from monitor.registry.database import Registry, database_clock
from monitor.registry.schema import leases

LEASE_SECONDS = 90.0
log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Lease:
    """A run's right to write for a monitor. Its epoch stops matching when another run takes over."""

    registry: Registry
    monitor_id: int
    epoch: int

    @contextmanager
    def write(self, *, is_progress: bool = True) -> Iterator[sa.Connection]:
        """A transaction that fails if another run has taken the monitor over."""
        with self.registry.write() as db:
            renewal = self.update().values(expires_at=database_clock(db) + LEASE_SECONDS)
            if not db.execute(renewal.values(progressed_at=clock.now()) if is_progress else renewal).rowcount:
                raise LeaseLostError("Another run took this monitor over, so this one stopped.")
            yield db

    def renew(self) -> None:
        with self.write():
            pass

    def update(self) -> sa.Update:
        return leases.update().where(leases.c.monitor_id == self.monitor_id, leases.c.epoch == self.epoch)


@contextmanager
def hold(registry: Registry, monitor_id: int) -> Iterator[Lease | None]:
    """Hold the monitor's lease for the block; None if a live run has it."""
    holder = uuid.uuid4().hex
    # The system drops this lock when the process dies, which tells others on this machine at once.
    proof_of_life = _lock_file(registry, holder)
    with FileLock(proof_of_life):
        try:
            lease = _take(registry, monitor_id, holder)
        except StorageError:
            proof_of_life.unlink(missing_ok=True)
            raise
        try:
            with _renewed(lease) if lease else nullcontext():
                yield lease
        finally:
            if lease:
                with lease.registry.write() as db:
                    db.execute(lease.update().values(holder=None))
            # Not reached if the registry failed: the file then stays, and shows that the lease is free.
            proof_of_life.unlink(missing_ok=True)


def is_held(registry: Registry, db: sa.Connection, monitor_id: int) -> bool:
    lease = db.execute(leases.select().where(leases.c.monitor_id == monitor_id)).one()
    if lease.holder is None or lease.expires_at < database_clock(db):
        return False
    proof_of_life = _lock_file(registry, lease.holder)
    if not proof_of_life.exists():
        return True  # held on another machine
    try:
        with FileLock(proof_of_life, blocking=False):
            return False
    except Timeout:
        return True


def last_progress(db: sa.Connection, monitor_id: int) -> datetime | None:
    """When the holder last stored anything. A run that hangs still renews its lease."""
    return db.execute(sa.select(leases.c.progressed_at).where(leases.c.monitor_id == monitor_id)).scalar()


def _take(registry: Registry, monitor_id: int, holder: str) -> Lease | None:
    with registry.write() as db:
        if is_held(registry, db, monitor_id):
            return None
        last = db.execute(leases.select().where(leases.c.monitor_id == monitor_id)).one()
        taken = {"epoch": last.epoch + 1, "holder": holder, "expires_at": database_clock(db) + LEASE_SECONDS}
        db.execute(leases.update().where(leases.c.monitor_id == monitor_id).values(**taken, progressed_at=clock.now()))
    if last.holder:
        _lock_file(registry, last.holder).unlink(missing_ok=True)
    return Lease(registry, monitor_id, last.epoch + 1)


@contextmanager
def _renewed(lease: Lease) -> Iterator[None]:
    done = threading.Event()

    def renew() -> None:
        while not done.wait(LEASE_SECONDS / 6):
            try:
                with lease.write(is_progress=False):
                    pass
            except LeaseLostError:
                return
            except StorageError as error:
                log.warning("%s", error)

    threading.Thread(target=renew, name="lease", daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _lock_file(registry: Registry, holder: str) -> Path:
    return registry.folder("locks") / holder

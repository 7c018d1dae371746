"""The stored monitors: finding, creating and editing them, and noting how far their runs have got."""

import difflib
import re
import unicodedata
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import Any

import sqlalchemy as sa

from monitor.common import clock
from monitor.config.monitoring import MonitorConfig
from monitor.errors import MonitorExistsError, MonitorNotFoundError
from monitor.registry.schema import leases, monitors, publications, selections


@dataclass(frozen=True, slots=True)
class StoredMonitor:
    """A row of the monitors table."""

    id: int
    endpoint_name: str
    folder: str
    view_name: str
    config: MonitorConfig
    experiment_id: str | None
    revision: int
    created_at: datetime
    deleted: bool = False
    basic: bool = False
    first_run_at: datetime | None = None
    cursors_for: dict[str, Any] | None = None
    selected_through: int = 0
    judged_through: int = 0
    judged_revision: int = 0
    waiting_reason: str | None = None
    vacuumed_at: datetime | None = None
    clock_readings: clock.Readings | None = None

    @property
    def active(self) -> bool:
        return not self.deleted and not self.config.paused

    @property
    def nothing_waits_through(self) -> int:
        """The version of the requests table up to which no row waits for a judge. An edit may select rows anew."""
        return self.judged_through if self.judged_revision == self.revision else 0


def all_monitors(db: sa.Connection, *, with_deleted: bool = False) -> list[StoredMonitor]:
    return _select(db) if with_deleted else _select(db, ~monitors.c.deleted)


def names(db: sa.Connection) -> list[str]:
    return list(db.scalars(sa.select(monitors.c.endpoint_name)))


def count_basic(db: sa.Connection) -> int:
    return db.scalar(sa.select(sa.func.count()).where(monitors.c.basic)) or 0


def revisions(db: sa.Connection) -> dict[int, int]:
    return {row.id: row.revision for row in db.execute(sa.select(monitors.c.id, monitors.c.revision))}


def find(db: sa.Connection, name: str) -> StoredMonitor | None:
    """The monitor of this name, even if it was deleted."""
    return next(iter(_select(db, monitors.c.endpoint_name == name)), None)


def reload(db: sa.Connection, monitor_id: int) -> StoredMonitor:
    return _select(db, monitors.c.id == monitor_id)[0]


def get(db: sa.Connection, name: str) -> StoredMonitor:
    monitor = find(db, name)
    if monitor and not monitor.deleted:
        return monitor
    nearest = difflib.get_close_matches(name, [other.endpoint_name for other in all_monitors(db)], n=1)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else "."
    raise MonitorNotFoundError(f"No monitor is named {name!r}{hint}")


def unsaved(name: str, config: MonitorConfig) -> StoredMonitor:
    """A monitor with no rows, on which rules can be tried before it exists."""
    return StoredMonitor(0, name, "unsaved", f"evaluated_traces_{_slug(name)}", config, None, 0, clock.now())


def create(
    db: sa.Connection, name: str, config: MonitorConfig, experiment_id: str | None, *, basic: bool = False
) -> StoredMonitor:
    if earlier := find(db, name):
        if not (earlier.deleted or earlier.basic):
            raise MonitorExistsError(f"A monitor named {name!r} already exists; change it with update_monitor.")
        return edit(db, earlier, config=config.as_dict(), experiment_id=experiment_id, deleted=False)
    folder, view_name = _safe_names(db, name)
    row = {"endpoint_name": name, "folder": folder, "view_name": view_name, "experiment_id": experiment_id}
    insert = monitors.insert().values(**row, basic=basic, config=config.as_dict(), created_at=clock.now())
    monitor_id = db.execute(insert.returning(monitors.c.id)).scalar_one()
    db.execute(leases.insert().values(monitor_id=monitor_id))
    return reload(db, monitor_id)


def change(
    db: sa.Connection, monitor: StoredMonitor, config: MonitorConfig, experiment_id: str | None
) -> StoredMonitor:
    if (config.as_dict(), experiment_id) == (monitor.config.as_dict(), monitor.experiment_id):
        return monitor
    return edit(db, monitor, config=config.as_dict(), experiment_id=experiment_id)


def edit(db: sa.Connection, monitor: StoredMonitor, **columns: Any) -> StoredMonitor:
    """Store a user's change. It raises the revision, by which schedulers and runs notice it."""
    note_progress(db, monitor.id, **columns, revision=monitors.c.revision + 1, basic=False, waiting_reason=None)
    return reload(db, monitor.id)


def note_progress(db: sa.Connection, monitor_id: int, **columns: Any) -> None:
    db.execute(monitors.update().where(monitors.c.id == monitor_id).values(**columns))


def rewind(db: sa.Connection, monitor_id: int, version: int) -> None:
    """Forget all progress past this version of the requests table, and have the source read again."""
    own = selections.c.monitor_id == monitor_id
    db.execute(selections.delete().where(own, selections.c.first_arrival > version))
    db.execute(selections.update().where(own, selections.c.last_arrival > version).values(last_arrival=version))
    db.execute(publications.update().where(publications.c.monitor_id == monitor_id).values(progress=None))
    note_progress(db, monitor_id, selected_through=version, judged_through=0, cursors_for=None)


def _select(db: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[StoredMonitor]:
    rows = db.execute(monitors.select().where(*conditions).order_by(monitors.c.endpoint_name)).mappings()
    return [StoredMonitor(**{**row, "config": MonitorConfig.parse(row["config"])}) for row in rows]


def _safe_names(db: sa.Connection, name: str) -> tuple[str, str]:
    """A folder name and an unquoted SQL name that no other monitor has, even where case is ignored."""
    slug = _slug(name)
    unique = f"{slug}_{sha256(name.encode()).hexdigest()[:12]}".lstrip("_")
    taken = db.scalar(sa.select(monitors.c.id).where(monitors.c.view_name == f"evaluated_traces_{slug}"))
    return unique, f"evaluated_traces_{unique if taken or not slug else slug}"


def _slug(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return "_".join(re.findall("[a-z0-9]+", letters))[:32].rstrip("_")

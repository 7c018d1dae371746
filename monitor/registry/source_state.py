"""What a monitor remembers of its source: the cursors that say how far it was read, and the set-aside rows."""

import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import Any

import orjson
import sqlalchemy as sa

from monitor.common import clock
from monitor.errors import Cause
from monitor.registry.database import upsert
from monitor.registry.schema import cursors, set_aside
from monitor.traces.model import Trace

EXCERPT_CHARACTERS = 1000
_TALLIES = "#row_watch"  # kept among the cursors, so that they start afresh together
_IDS_PER_QUERY = 5000
_HELD_ROWS_A_QUERY = 2000


@dataclass(frozen=True)
class BadRow:
    """A row that was set aside and not stored: where it is, why, and its start."""

    file: str
    line: int | None
    reason: str
    excerpt: str
    cause: Cause | None = None
    held: Trace | None = None  # a request dated ahead of the clock, to be stored when its time has come

    @property
    def digest(self) -> str:
        return sha256(repr((self.file, self.line, self.excerpt)).encode()).hexdigest()[:32]

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}" if self.line else f"{self.file}: {self.reason}"


def load_cursors(db: sa.Connection, monitor_id: int) -> dict[str, Any]:
    rows = db.execute(sa.select(cursors.c.key, cursors.c.state).where(cursors.c.monitor_id == monitor_id))
    return {row.key: row.state for row in rows if row.key != _TALLIES}


def load_tallies(db: sa.Connection, monitor_id: int) -> dict[str, Any]:
    """The counts of faulty rows that earlier runs left. See pipeline/row_watch.py."""
    return db.scalar(sa.select(cursors.c.state).filter_by(monitor_id=monitor_id, key=_TALLIES)) or {}


def save_tallies(db: sa.Connection, monitor_id: int, tallies: dict[str, Any]) -> None:
    save_cursors(db, monitor_id, {_TALLIES: tallies})


def save_cursors(db: sa.Connection, monitor_id: int, states: Mapping[str, Any]) -> None:
    """Store each cursor's state under its key. A state of None deletes the key."""
    rows = [{"monitor_id": monitor_id, "key": key, "state": state} for key, state in states.items()]
    upsert(db, cursors, [row for row in rows if row["state"] is not None])
    if gone := [{"gone": key} for key, state in states.items() if state is None]:
        db.execute(cursors.delete().filter_by(monitor_id=monitor_id, key=sa.bindparam("gone")), gone)


def start_over(db: sa.Connection, monitor_id: int, *, retry_bad_rows: bool) -> None:
    db.execute(cursors.delete().where(cursors.c.monitor_id == monitor_id))
    if retry_bad_rows:
        db.execute(set_aside.delete().where(set_aside.c.monitor_id == monitor_id, set_aside.c.held.is_(None)))


def put_aside(db: sa.Connection, monitor_id: int, rows: Sequence[BadRow]) -> list[BadRow]:
    """Record the rows; returns those that were not there from an earlier reading."""
    all_digests = [row.digest for row in rows]
    new = dict(zip(all_digests, rows, strict=True))
    digests = list(new)
    for start in range(0, len(digests), _IDS_PER_QUERY):
        known = set_aside.c.digest.in_(digests[start : start + _IDS_PER_QUERY])
        for digest in db.scalars(sa.select(set_aside.c.digest).where(set_aside.c.monitor_id == monitor_id, known)):
            del new[digest]
    shared = {"monitor_id": monitor_id, "set_aside_at": clock.now()}
    upsert(db, set_aside, [{**shared, "digest": digest, **_cells(row)} for digest, row in new.items()])
    return [row for row, digest in zip(rows, all_digests, strict=True) if digest in new]


def _cells(row: BadRow) -> dict[str, Any]:
    held = {"due_at": row.held and row.held.timestamp, "held": row.held and zlib.compress(orjson.dumps(row.held), 1)}
    return {"file": row.file, "line": row.line, "reason": row.reason, "excerpt": row.excerpt} | held


def held_rows(
    db: sa.Connection, monitor_id: int, *, after: str = "", due_by: datetime | None = None
) -> dict[str, BadRow]:
    """By digest, the next page of the rows that wait for their time."""
    due = set_aside.c.due_at <= due_by if due_by else set_aside.c.due_at.is_not(None)
    page = set_aside.select().where(set_aside.c.monitor_id == monitor_id, due, set_aside.c.digest > after)
    return {
        row.digest: BadRow(row.file, row.line, row.reason, row.excerpt, held=Trace.from_json(zlib.decompress(row.held)))
        for row in db.execute(page.order_by(set_aside.c.digest).limit(_HELD_ROWS_A_QUERY))
    }


def remove_set_aside(db: sa.Connection, monitor_id: int, digests: Collection[str]) -> None:
    db.execute(set_aside.delete().where(set_aside.c.monitor_id == monitor_id, set_aside.c.digest.in_(digests)))


def count_set_aside(db: sa.Connection, monitor_id: int) -> int:
    return db.scalar(sa.select(sa.func.count()).where(set_aside.c.monitor_id == monitor_id)) or 0


def latest_set_aside(db: sa.Connection, monitor_id: int) -> BadRow | None:
    columns = sa.select(set_aside.c.file, set_aside.c.line, set_aside.c.reason, set_aside.c.excerpt)
    newest = columns.where(set_aside.c.monitor_id == monitor_id).order_by(set_aside.c.set_aside_at.desc(), "line")
    row = db.execute(newest.limit(1)).first()
    return BadRow(*row) if row else None

"""Which requests and conversations may never be stored again, and the erasures that are still under way."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib import import_module

import sqlalchemy as sa

from monitor.registry.intake import BadRow
from monitor.registry.schema.core import monitors
from monitor.registry.schema.privacy import erasures, forgotten
from monitor.sampling.selection import id_hash
from monitor.traces.model import Trace

GONE = "[forgotten]"
_QUOTED = re.compile(r"""(column )?(?<!\w)(?:'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)""")
_WORDS = (re.compile(r"[\w-]+"), re.compile(r"""[^\s"'\\,;=&]+"""), re.compile(r"""[^"'\\,]+"""))


@dataclass(frozen=True, slots=True)
class Erasure:
    id: int
    request_ids: list[str]
    session_ids: list[str]


@dataclass(frozen=True, slots=True)
class Forgotten:
    """Hashes."""

    requests: set[int]
    sessions: set[int]
    excerpts: set[int]

    def is_named_in(self, text: str) -> bool:
        words = {word.strip(" :.") for pattern in _WORDS for word in pattern.findall(text)}
        return any(hashed in self.requests or hashed in self.sessions for hashed in map(id_hash, words))

    def has(self, trace: Trace) -> bool:
        in_session = trace.session_id is not None and id_hash(trace.session_id) in self.sessions
        return in_session or id_hash(trace.request_id or "") in self.requests

    def covers(self, row: BadRow) -> bool:
        if not (self.requests or self.sessions):
            return False
        return id_hash(row.excerpt) in self.excerpts or self.is_named_in(f"{row.reason},{row.excerpt}")


def blanked(row: BadRow) -> BadRow:
    """It keeps its place, and its reason without the values that this quotes."""
    return replace(row, reason=_QUOTED.sub(lambda quote: quote[0] if quote[1] else GONE, row.reason), excerpt=GONE)


def load(db: sa.Connection, monitor_id: int) -> Forgotten:
    hashes: dict[str, set[int]] = {"request": set(), "session": set(), "excerpt": set()}
    for row in db.execute(forgotten.select().where(forgotten.c.monitor_id == monitor_id)):
        hashes[row.kind].add(row.hash)
    return Forgotten(*hashes.values())


def bar(db: sa.Connection, monitor_id: int, kind: str, texts: Iterable[str]) -> None:
    if rows := [{"monitor_id": monitor_id, "kind": kind, "hash": hashed} for hashed in set(map(id_hash, texts))]:
        insert = import_module(f"sqlalchemy.dialects.{db.dialect.name}").insert(forgotten)
        db.execute(insert.on_conflict_do_nothing(), rows)


def begin(db: sa.Connection, monitor_id: int, request_ids: list[str], session_ids: list[str]) -> int:
    bar(db, monitor_id, "request", request_ids)
    bar(db, monitor_id, "session", session_ids)
    # A new revision makes a run that is under way wind its step down, and look here.
    db.execute(monitors.update().where(monitors.c.id == monitor_id).values(revision=monitors.c.revision + 1))
    insert = erasures.insert().values(monitor_id=monitor_id, request_ids=request_ids, session_ids=session_ids)
    return int(db.execute(insert.returning(erasures.c.id)).scalar_one())


def unfinished(db: sa.Connection, monitor_id: int) -> list[Erasure]:
    columns = sa.select(erasures.c.id, erasures.c.request_ids, erasures.c.session_ids)
    return [Erasure(*row) for row in db.execute(columns.where(erasures.c.monitor_id == monitor_id).order_by("id"))]


def save(db: sa.Connection, erasure: Erasure) -> None:
    ids = {"request_ids": erasure.request_ids, "session_ids": erasure.session_ids}
    db.execute(erasures.update().where(erasures.c.id == erasure.id).values(ids))


def finish(db: sa.Connection, erasure: Erasure) -> None:
    db.execute(erasures.delete().where(erasures.c.id == erasure.id))

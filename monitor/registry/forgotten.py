"""Forgotten requests: the ids that may never be stored again, erasures under way, and blanking quotes of them."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote_plus

import sqlalchemy as sa

from monitor.registry import source_state
from monitor.registry.database import select_fields, upsert
from monitor.registry.schema import (
    alert_events,
    alert_states,
    attempts,
    erasures,
    forgotten,
    monitors,
    outbox,
    runs,
    set_aside,
)
from monitor.registry.source_state import BadRow
from monitor.sampling.selection import id_hash
from monitor.traces.model import Trace

GONE = "[forgotten]"
_QUOTED = re.compile(r"""(column )?(?<!\w)(?:'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)""")
_WORDS = (re.compile(r"[\w-]+"), re.compile(r"""[^\s"'\\,;=&]+"""), re.compile(r"""[^"'\\,]+"""))

_PROSE = (
    runs.c.report,
    outbox.c.notice,
    alert_events.c.detail,
    alert_states.c.detail,
    alert_states.c.link,
    alert_states.c.announced_groups,
    alert_states.c.memory,
    attempts.c.reason,
    monitors.c.waiting_reason,
)
_PROSE_KEYS = ("problems", "notes", "message", "rationales", "group", "link")  # of the columns that hold JSON
_SHORTEST_QUOTE, _RUN, _STEP = 6, 20, 4  # in letters and digits
_NOT_CONTENT = re.compile(r'"\w+\\*":|\\+[nrt]|[\W_]')
_LINK = re.compile(r"((?:https?:)?/[^\s?]*)\?(\S*)")
_SMALL_NUMBER = re.compile(r"(?<![\w-])\d{1,3}(?![\w-])")


@dataclass(frozen=True, slots=True)
class Erasure:
    id: int
    request_ids: list[str]
    session_ids: list[str]


@dataclass(frozen=True, slots=True)
class Forgotten:
    """The hashes of the request ids, session ids and set-aside excerpts that a monitor may not store again."""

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
    """The set-aside row without its excerpt, and without the values that its reason quotes."""
    return replace(row, reason=_QUOTED.sub(lambda quote: quote[0] if quote[1] else GONE, row.reason), excerpt=GONE)


def load(db: sa.Connection, monitor_id: int) -> Forgotten:
    hashes: dict[str, set[int]] = {"request": set(), "session": set(), "excerpt": set()}
    for row in db.execute(forgotten.select().where(forgotten.c.monitor_id == monitor_id)):
        hashes[row.kind].add(row.hash)
    return Forgotten(*hashes.values())


def bar(db: sa.Connection, monitor_id: int, kind: str, texts: Iterable[str]) -> None:
    hashes = set(map(id_hash, texts))
    upsert(db, forgotten, [{"monitor_id": monitor_id, "kind": kind, "hash": hashed} for hashed in hashes])


def begin(db: sa.Connection, monitor_id: int, request_ids: list[str], session_ids: list[str]) -> int:
    bar(db, monitor_id, "request", request_ids)
    bar(db, monitor_id, "session", session_ids)
    # A new revision makes a run that is under way wind its step down, and look here.
    db.execute(monitors.update().where(monitors.c.id == monitor_id).values(revision=monitors.c.revision + 1))
    insert = erasures.insert().values(monitor_id=monitor_id, request_ids=request_ids, session_ids=session_ids)
    return int(db.execute(insert.returning(erasures.c.id)).scalar_one())


def unfinished(db: sa.Connection, monitor_id: int) -> list[Erasure]:
    columns = select_fields(erasures, Erasure)
    return [Erasure(*row) for row in db.execute(columns.where(erasures.c.monitor_id == monitor_id).order_by("id"))]


def save(db: sa.Connection, erasure: Erasure) -> None:
    ids = {"request_ids": erasure.request_ids, "session_ids": erasure.session_ids}
    db.execute(erasures.update().where(erasures.c.id == erasure.id).values(ids))


def finish(db: sa.Connection, erasure: Erasure) -> None:
    db.execute(erasures.delete().where(erasures.c.id == erasure.id))


def quotable_lines(db: sa.Connection, monitor_id: int) -> set[str]:
    found: set[str] = set()

    def collect(line: str) -> str:
        found.add(line)
        return line

    for column in (*_PROSE, set_aside.c.excerpt):
        for row in _rows(db, column, monitor_id):
            _each_line(row[-1], collect)
    return found


def lines_quoting(candidates: Collection[str], texts: Iterable[str]) -> set[str]:
    """The lines that share a long run of letters with one of the texts, or hold the whole of a short one."""
    letters = {line: _letters(line) for line in candidates}
    by_run: dict[str, list[str]] = {}
    for line, own in letters.items():
        for start in range(0, len(own) - _RUN + 1, _STEP):
            by_run.setdefault(own[start : start + _RUN], []).append(line)
    found: set[str] = set()
    short: set[str] = set()
    for text in map(_letters, texts if candidates else ()):
        if _SHORTEST_QUOTE <= len(text) < _RUN + _STEP:
            short.add(text)
        for run in by_run.keys() & (text[start : start + _RUN] for start in range(len(text) - _RUN + 1)):
            found.update(by_run.pop(run))
    return found | {line for line, own in letters.items() if any(text in own for text in short)}


def blank_quotes(db: sa.Connection, monitor_id: int, quotes: set[str]) -> None:
    """Blank these lines throughout the registry, and the lines that name a forgotten request or conversation."""
    barred = load(db, monitor_id)
    _remove_held_rows(db, monitor_id, barred)
    if reasons := _blank_set_aside(db, monitor_id, barred, quotes):
        quotes = quotes | lines_quoting(quotable_lines(db, monitor_id), reasons)

    def blanked_line(line: str) -> str:
        return GONE if line in quotes or barred.is_named_in(_SMALL_NUMBER.sub("", line)) else line

    for column in _PROSE:
        for *key, value in list(_rows(db, column, monitor_id)):
            if (after := _each_line(value, blanked_line)) != value:
                same = (part == cell for part, cell in zip(column.table.primary_key, key, strict=True))
                db.execute(sa.update(column.table).where(*same).values({column.name: after}))


def _remove_held_rows(db: sa.Connection, monitor_id: int, barred: Forgotten) -> None:
    after = ""
    while page := source_state.held_rows(db, monitor_id, after=after):
        source_state.remove_set_aside(
            db, monitor_id, [key for key, row in page.items() if row.held and barred.has(row.held)]
        )
        after = max(page)


def _blank_set_aside(db: sa.Connection, monitor_id: int, barred: Forgotten, quotes: set[str]) -> set[str]:
    """Blank the excerpts of forgotten requests, and any that was cut short and so may have lost its id.

    Returns the reasons that were changed, which reports repeat.
    """
    own, reasons = set_aside.c.monitor_id == monitor_id, set()
    for stored in db.execute(set_aside.select().where(own, set_aside.c.excerpt != GONE)).all():
        row = BadRow(stored.file, stored.line, stored.reason, stored.excerpt)
        if barred.covers(row) or row.excerpt.endswith("…") or not quotes.isdisjoint(row.excerpt.split("\n")):
            after = blanked(row)
            bar(db, monitor_id, "excerpt", [row.excerpt])
            chosen = set_aside.update().where(own, set_aside.c.digest == stored.digest)
            db.execute(chosen.values(reason=after.reason, excerpt=after.excerpt))
            reasons |= {row.reason} - {after.reason}
    return reasons


def _rows(db: sa.Connection, column: sa.Column[Any], monitor_id: int) -> Iterator[sa.Row[*tuple[Any, ...]]]:
    table = column.table
    owner = monitors.c.id if table is monitors else table.c.monitor_id
    return iter(db.execute(sa.select(*table.primary_key, column).where(owner == monitor_id, column.is_not(None))))


def _each_line(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict) and "phases" in value:  # a rule's memory of each group
        return value | {"phases": {group: phase for group, phase in value["phases"].items() if change(group) == group}}
    if isinstance(value, str) and (link := _LINK.fullmatch(value)):
        return value if change(unquote_plus(link[2])) == unquote_plus(link[2]) else link[1]
    if isinstance(value, dict):
        return {key: _each_line(item, change) if key in _PROSE_KEYS else item for key, item in value.items()}
    if isinstance(value, list):
        return [_each_line(item, change) for item in value]
    return "\n".join(map(change, value.split("\n"))) if isinstance(value, str) else value


def _letters(text: str) -> str:
    return _NOT_CONTENT.sub("", text)

"""The record of what each run selected for judging."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, fields, replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from monitor.common import clock
from monitor.registry.database import select_fields
from monitor.registry.schema import selections
from monitor.sampling.selection import Selection

_SELECT = select_fields(selections, Selection)


def load(db: sa.Connection, monitor_id: int) -> list[Selection]:
    return _where(db, _of(monitor_id))


def record(db: sa.Connection, monitor_id: int, new: Sequence[Selection]) -> None:
    """Add selections. One that merely continues the last extends it, so a steady monitor keeps one row."""
    latest = _SELECT.add_columns(selections.c.id).where(_own(monitor_id)).order_by(selections.c.id.desc()).limit(1)
    for selection in new:
        row = db.execute(latest).first()
        if row and _continues(_from_row(row), selection):
            db.execute(selections.update().where(selections.c.id == row.id).values(last_arrival=selection.last_arrival))
        else:
            insert = selections.insert().values(monitor_id=monitor_id, recorded_at=clock.now())
            db.execute(insert.values(is_backfill=selection.is_backfill, **asdict(selection)))


def _continues(earlier: Selection, later: Selection) -> bool:
    return replace(earlier, first_arrival=earlier.last_arrival + 1, last_arrival=later.last_arrival) == later


def clear(db: sa.Connection, monitor_id: int) -> None:
    """Forget the monitor's own sample. Backfills stay."""
    db.execute(selections.delete().where(_own(monitor_id)))


def cancel_backfills(db: sa.Connection, monitor_id: int, checks: Collection[str] | None = None) -> None:
    """Cancel the open backfills, or only their part for `checks`, which are named in lower case."""
    open_backfills = _of(monitor_id) & selections.c.is_backfill & (selections.c.status == "open")
    parts = []
    for backfill in _where(db, open_backfills):
        rubrics = dict(zip(backfill.checks, backfill.rubrics, strict=True))
        dropped = {check: rubrics.pop(check) for check in backfill.checks if checks is None or check.lower() in checks}
        parts.append(replace(backfill, checks=tuple(rubrics), rubrics=tuple(rubrics.values())))
        parts.append(replace(backfill, checks=tuple(dropped), rubrics=tuple(dropped.values()), status="cancelled"))
    db.execute(selections.delete().where(open_backfills))
    record(db, monitor_id, [part for part in parts if part.checks])


def cancelled(db: sa.Connection, monitor_id: int) -> list[Selection]:
    return _where(db, _cancelled(monitor_id))


def replace_cancelled(db: sa.Connection, monitor_id: int, new: Sequence[Selection]) -> None:
    db.execute(selections.delete().where(_cancelled(monitor_id)))
    record(db, monitor_id, new)


def lowered_since(db: sa.Connection, monitor_id: int, since: datetime) -> list[Selection]:
    return _where(db, _lowered(monitor_id, since))


def restore_lowered(db: sa.Connection, monitor_id: int, since: datetime) -> bool:
    """Raise the rates that the budget lowered back to the wanted ones. True if there were any."""
    restore = selections.update().where(_lowered(monitor_id, since)).values(rate=selections.c.wanted_rate)
    return bool(db.execute(restore).rowcount)


def _where(db: sa.Connection, condition: sa.ColumnElement[bool]) -> list[Selection]:
    return [_from_row(row) for row in db.execute(_SELECT.where(condition).order_by(selections.c.id))]


def _from_row(row: sa.Row[*tuple[Any, ...]]) -> Selection:
    stored = Selection(*row[: len(fields(Selection))])
    return replace(
        stored, checks=tuple(row.checks), rubrics=tuple(row.rubrics), risk_bands=tuple(map(tuple, row.risk_bands))
    )


def _of(monitor_id: int) -> sa.ColumnElement[bool]:
    return selections.c.monitor_id == monitor_id


def _own(monitor_id: int) -> sa.ColumnElement[bool]:
    return _of(monitor_id) & ~selections.c.is_backfill


def _cancelled(monitor_id: int) -> sa.ColumnElement[bool]:
    return _of(monitor_id) & (selections.c.status == "cancelled")


def _lowered(monitor_id: int, since: datetime) -> sa.ColumnElement[bool]:
    return _own(monitor_id) & (selections.c.rate < selections.c.wanted_rate) & (selections.c.recorded_at >= since)

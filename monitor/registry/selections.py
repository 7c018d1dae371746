"""The record of what each run selected for judging."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from monitor import clock
from monitor.registry.schema.judging import selections
from monitor.sampling import Selection

_COLUMNS = [selections.c[field.name] for field in fields(Selection)]


def _from_row(row: sa.Row[*tuple[Any, ...]]) -> Selection:
    stored = Selection(*row[: len(_COLUMNS)])
    return replace(
        stored, checks=tuple(row.checks), rubrics=tuple(row.rubrics), risk_bands=tuple(map(tuple, row.risk_bands))
    )


def _of(monitor_id: int) -> sa.ColumnElement[bool]:
    return selections.c.monitor_id == monitor_id


def _own(monitor_id: int) -> sa.ColumnElement[bool]:
    return _of(monitor_id) & ~selections.c.is_backfill


def load(db: sa.Connection, monitor_id: int) -> list[Selection]:
    return [_from_row(row) for row in db.execute(sa.select(*_COLUMNS).where(_of(monitor_id)).order_by(selections.c.id))]


def record(db: sa.Connection, monitor_id: int, new: Sequence[Selection]) -> None:
    """Add selections. One that merely continues the last extends it, so a steady monitor keeps one row."""
    latest = sa.select(*_COLUMNS, selections.c.id).where(_own(monitor_id)).order_by(selections.c.id.desc()).limit(1)
    for selection in new:
        row = db.execute(latest).first()
        if row and _continues(_from_row(row), selection):
            db.execute(selections.update().where(selections.c.id == row.id).values(last_arrival=selection.last_arrival))
        else:
            db.execute(
                selections.insert().values(
                    monitor_id=monitor_id,
                    recorded_at=clock.now(),
                    is_backfill=selection.is_backfill,
                    **asdict(selection),
                )
            )


def _continues(earlier: Selection, later: Selection) -> bool:
    return replace(earlier, first_arrival=earlier.last_arrival + 1, last_arrival=later.last_arrival) == later


def clear(db: sa.Connection, monitor_id: int) -> None:
    """Forget the monitor's own sample. Backfills stay."""
    db.execute(selections.delete().where(_own(monitor_id)))


def lowered_since(db: sa.Connection, monitor_id: int, since: datetime) -> list[Selection]:
    return [_from_row(row) for row in db.execute(sa.select(*_COLUMNS).where(_lowered(monitor_id, since)))]


def restore_lowered(db: sa.Connection, monitor_id: int, since: datetime) -> bool:
    """True if there were any."""
    return bool(
        db.execute(
            selections.update().where(_lowered(monitor_id, since)).values(rate=selections.c.wanted_rate)
        ).rowcount
    )


def _lowered(monitor_id: int, since: datetime) -> sa.ColumnElement[bool]:
    return _of(monitor_id) & (selections.c.rate < selections.c.wanted_rate) & (selections.c.recorded_at >= since)

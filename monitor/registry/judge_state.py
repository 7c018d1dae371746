"""What one run of a monitor hands to the next about its judge: what the service rejects, and how long it has halted."""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from monitor.registry.database import upsert
from monitor.registry.schema import judge_state


@dataclass(frozen=True, slots=True)
class JudgeState:
    halted_runs: int = 0  # in a row
    halted_since: datetime | None = None
    service: str | None = None  # the one that made the rejections
    rejections: dict[str, Any] | None = None
    rejected_at: datetime | None = None


def load(db: sa.Connection, monitor_id: int) -> JudgeState:
    columns = sa.select(*(judge_state.c[field.name] for field in fields(JudgeState)))
    return JudgeState(*db.execute(columns.where(judge_state.c.monitor_id == monitor_id)).first() or ())


def save(db: sa.Connection, monitor_id: int, state: JudgeState) -> None:
    columns = {field.name: getattr(state, field.name) for field in fields(state)}
    upsert(db, judge_state, [{"monitor_id": monitor_id, **columns}])

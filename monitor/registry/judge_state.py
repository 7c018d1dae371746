"""What one run of a monitor hands to the next about its judge: what the service rejects, and how long it has halted."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from monitor.registry.database import select_fields, upsert
from monitor.registry.schema import judge_state


@dataclass(frozen=True, slots=True)
class JudgeState:
    halted_runs: int = 0  # in a row
    halted_since: datetime | None = None
    service: str | None = None  # the one that made the rejections
    rejections: dict[str, Any] | None = None
    rejected_at: datetime | None = None


def load(db: sa.Connection, monitor_id: int) -> JudgeState:
    own = select_fields(judge_state, JudgeState).where(judge_state.c.monitor_id == monitor_id)
    return JudgeState(*db.execute(own).first() or ())


def save(db: sa.Connection, monitor_id: int, state: JudgeState) -> None:
    upsert(db, judge_state, [{"monitor_id": monitor_id, **asdict(state)}])

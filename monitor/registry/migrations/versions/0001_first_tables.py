"""The first tables. They are spelt out here, and not taken from schema.py, which moves on."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

# A column is its name, its SQLAlchemy type, and any of: `key` (in the primary key), `null`, `unique` and `index`.
_ITEMS = """owner_id Integer key, id Text key, position Integer, endpoint_name Text null, request_id Text null,
    session_id Text null, answer Text null, question Text, scores Text null, trace Text, spans Text null"""
_TABLES = {
    "datasets": "id Integer key, name Text unique, changed_at DateTime",
    "evaluations": """id Integer key, alias Text null index, experiment_id Text null, data Text, app Text null,
        judge_model Text, judge_cost_usd Double, halt Text null, item_count Integer, metrics JSON,
        finished_at DateTime""",
    "monitors": """id Integer key, endpoint_name Text unique, folder Text unique, view_name Text unique, config JSON,
        experiment_id Text null, revision Integer, created_at DateTime, deleted Boolean, basic Boolean,
        first_run_at DateTime null, cursors_for JSON null, selected_through Integer, judged_through Integer,
        judged_revision Integer, waiting_reason Text null, vacuumed_at DateTime null, clock_believed_at DateTime null,
        clock_doubted_since DateTime null""",
    "schedulers": "id Text key, url Text, seen_at Double",
    "alert_checks": "monitor_id Integer key, checked_at DateTime",
    "alert_events": """id Integer key, monitor_id Integer index, time DateTime, alert Text, state Text,
        previous_state Text, value Double null, detail Text null, notified Boolean""",
    "alert_silences": "monitor_id Integer key, name Text key, until DateTime",
    "alert_states": """monitor_id Integer key, name Text key, state Text, since DateTime, value Double null,
        detail Text null, link Text null, memory JSON, announced Text, announced_at DateTime null,
        announced_groups JSON, told JSON""",
    "attempts": "monitor_id Integer key, id_hash BigInteger key, failures Integer, reason Text",
    "batches": """id Integer key, monitor_id Integer index, intent JSON, id_hashes JSON, reserved_usd Double,
        sent_at DateTime, batch_id Text null""",
    "cursors": "monitor_id Integer key, key Text key, state JSON",
    "dataset_items": _ITEMS,
    "erasures": "id Integer key, monitor_id Integer, request_ids JSON, session_ids JSON",
    "evaluation_items": _ITEMS,
    "feedback": """monitor_id Integer key, request_id Text key, metric Text key, rating Text, comment Text null,
        given_at DateTime""",
    "forgotten": "monitor_id Integer key, kind Text key, hash BigInteger key",
    "leases": "monitor_id Integer key, epoch Integer, holder Text null, expires_at Double",
    "outbox": """id Integer key, monitor_id Integer index, channel JSON, notice JSON, created_at DateTime,
        failures Integer, retry_at Double, claimed_until Double, claimed_by_run Boolean""",
    "publications": "monitor_id Integer key, progress JSON null, remove_ids JSON null, remove_before DateTime null",
    "runs": """id Integer key, monitor_id Integer index, started_at DateTime, finished_at DateTime null,
        report JSON null, revision Integer""",
    "selections": """id Integer key, monitor_id Integer index, checks JSON, rate Double, wanted_rate Double,
        first_arrival Integer, last_arrival Integer, since DateTime null, before DateTime null, risk_bands JSON,
        rubrics JSON, redo_through Integer, is_backfill Boolean, recorded_at DateTime""",
    "set_aside": """monitor_id Integer key, digest Text key, file Text, line BigInteger null, reason Text, excerpt Text,
        set_aside_at DateTime""",
    "spend": """monitor_id Integer key, day Date key, spent_usd Double, reserved_usd Double, traces Integer,
        batch_usd Double""",
}
_OWNERS = {"dataset_items": "datasets.id", "evaluation_items": "evaluations.id"}
_NEVER_REUSE_IDS = ("evaluations", "erasures", "outbox")


def upgrade() -> None:
    for table, columns in _TABLES.items():
        parents = {"monitor_id": "monitors.id", "owner_id": _OWNERS.get(table)}
        described = (column.split() for column in columns.split(","))
        made = [_column(name, kind, flags, parents.get(name)) for name, kind, *flags in described]
        op.create_table(table, *made, sqlite_autoincrement=table in _NEVER_REUSE_IDS)
        if table == "dataset_items":
            op.create_index("ix_dataset_items_position", table, ["owner_id", "position"])


def _column(name: str, kind: str, flags: list[str], parent: str | None) -> sa.Column[Any]:
    return sa.Column(
        name,
        getattr(sa, kind),
        *([sa.ForeignKey(parent)] if parent else []),
        primary_key="key" in flags,
        nullable="null" in flags,
        unique="unique" in flags,
        index="index" in flags,
    )

"""Datasets and evaluation runs."""

from typing import Any

import sqlalchemy as sa

from monitor.registry.schema.columns import UtcTime, metadata, required


def _item_columns() -> list[sa.Column[Any]]:
    return [
        required("id", sa.Text, primary_key=True),
        required("position", sa.Integer),
        # The request that the item was made from, if any, so that forgetting it reaches every copy.
        sa.Column("endpoint_name", sa.Text),
        sa.Column("request_id", sa.Text),
        sa.Column("session_id", sa.Text),
        sa.Column("answer", sa.Text),  # the reference
        required("question", sa.Text),
        sa.Column("scores", sa.Text),  # JSON, by metric
        required("trace", sa.Text),  # JSON: the conversation before the question, and how it was answered
        sa.Column("spans", sa.Text),  # apart, because they are large and seldom read
    ]


datasets = sa.Table(
    "datasets",
    metadata,
    required("id", sa.Integer, primary_key=True),
    required("name", sa.Text, unique=True),
    required("changed_at", UtcTime),
)

dataset_items = sa.Table(
    "dataset_items",
    metadata,
    sa.Column("owner_id", sa.Integer, sa.ForeignKey("datasets.id"), primary_key=True),
    *_item_columns(),
    sa.Index("ix_dataset_items_position", "owner_id", "position"),
)

# No text of any item is kept here.
evaluations = sa.Table(
    "evaluations",
    metadata,
    required("id", sa.Integer, primary_key=True),
    sa.Column("alias", sa.Text, index=True),
    sa.Column("experiment_id", sa.Text),
    required("data", sa.Text),
    sa.Column("app", sa.Text),
    required("judge_model", sa.Text),
    required("judge_cost_usd", sa.Double),
    sa.Column("halt", sa.Text),
    required("item_count", sa.Integer),
    required("metrics", sa.JSON),
    required("finished_at", UtcTime),
    sqlite_autoincrement=True,  # a run's number is a name for it, and is never given to another
)

evaluation_items = sa.Table(
    "evaluation_items",
    metadata,
    sa.Column("owner_id", sa.Integer, sa.ForeignKey("evaluations.id"), primary_key=True),
    *_item_columns(),
)

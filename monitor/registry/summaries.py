"""A run's means and counts, which always describe the items that it holds."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

import sqlalchemy as sa

from monitor.registry.evaluations import MetricSummary, items_of, latest
from monitor.registry.items import Item
from monitor.registry.schema.evaluation import evaluation_items, evaluations


def summary_of(name: str, items: Sequence[Item], rubric_version: str) -> MetricSummary:
    values = [value for item in items if (value := item.scores[name].value) is not None]
    counts = Counter(item.scores[name].outcome for item in items)
    mean = math.fsum(values) / len(values) if values else None
    others = counts["not_applicable"], counts["judge_error"], counts["app_error"]
    return MetricSummary(name, mean, len(values), *others, rubric_version)


def recount(db: sa.Connection) -> None:
    """Sum up again each run that has lost items."""
    owner = evaluation_items.c.owner_id
    held = {row[0]: row[1] for row in db.execute(sa.select(owner, sa.func.count()).group_by(owner))}
    for run in latest(db):
        if run.item_count != held.get(run.id, 0):
            items = items_of(db, run)
            metrics = [asdict(summary_of(old.name, items, old.rubric_version)) for old in run.metrics]
            row = evaluations.update().where(evaluations.c.id == run.id)
            db.execute(row.values(item_count=len(items), metrics=metrics))

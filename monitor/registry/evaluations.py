"""Finished evaluation runs, with the mean and the counts of each metric."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime

import sqlalchemy as sa

from monitor.config.base import unknown
from monitor.config.evaluation import RUN_NUMBER
from monitor.errors import UnknownNameError
from monitor.registry import items
from monitor.registry.database import storable_text
from monitor.registry.items import Item
from monitor.registry.schema import evaluation_items, evaluations

_NAMES_SUGGESTED = 20


@dataclass(frozen=True, slots=True)
class MetricSummary:
    name: str
    mean: float | None  # over the rated items; None if there is none
    rated: int
    not_applicable: int = 0
    judge_errors: int = 0
    app_errors: int = 0
    rubric_version: str = ""


@dataclass(frozen=True, slots=True)
class StoredEvaluation:
    id: int
    alias: str | None
    experiment_id: str | None
    data: str  # the name of the dataset or file
    app: str | None  # None if stored answers were judged
    judge_model: str
    judge_cost_usd: float
    halt: str | None  # why the judge stopped early
    item_count: int
    metrics: list[MetricSummary]
    finished_at: datetime

    @property
    def number(self) -> str:
        """The name that stays with this run when a later one takes its alias."""
        return f"run-{self.id}"

    @property
    def name(self) -> str:
        return self.alias or self.number

    @property
    def scores(self) -> dict[str, float | None]:
        return {metric.name: metric.mean for metric in self.metrics}


def save(db: sa.Connection, run: StoredEvaluation, results: Sequence[Item]) -> StoredEvaluation:
    """Store the run and its items, and return the run with its new id."""
    row = {name: storable_text(cell) if isinstance(cell, str) else cell for name, cell in asdict(run).items()}
    del row["id"]
    run_id = db.execute(evaluations.insert().values(row).returning(evaluations.c.id)).scalar_one()
    items.insert(db, evaluation_items, run_id, enumerate(results))
    return replace(run, id=run_id)


def latest(db: sa.Connection, experiment_id: str | None = None, limit: int | None = None) -> list[StoredEvaluation]:
    """The stored runs, or those of one experiment, newest first."""
    chosen = sa.true() if experiment_id is None else evaluations.c.experiment_id == storable_text(experiment_id)
    return _select(db, chosen, limit)


def get(db: sa.Connection, name: str) -> StoredEvaluation:
    """The run with this number, such as `run-7`, or the newest one with this alias."""
    number = RUN_NUMBER.fullmatch(name)
    chosen = evaluations.c.id == int(number[1]) if number else evaluations.c.alias == storable_text(name)
    if found := _select(db, chosen, 1):
        return found[0]
    known = dict.fromkeys(run.name for run in latest(db, limit=_NAMES_SUGGESTED))
    if not known:
        raise UnknownNameError(f"No evaluation is named {name!r}; `monitor eval` runs one.")
    raise UnknownNameError(f"U{unknown('evaluation', name, known)[1:]}")


def items_of(
    db: sa.Connection, run: StoredEvaluation, *, spans: bool = False, offset: int = 0, limit: int | None = None
) -> list[Item]:
    return items.load(db, evaluation_items, run.id, spans=spans, offset=offset, limit=limit)


def delete(db: sa.Connection, run: StoredEvaluation) -> None:
    db.execute(evaluation_items.delete().where(evaluation_items.c.owner_id == run.id))
    db.execute(evaluations.delete().where(evaluations.c.id == run.id))


def summary_of(name: str, scored: Sequence[Item], rubric_version: str) -> MetricSummary:
    values = [value for item in scored if (value := item.scores[name].value) is not None]
    counts = Counter(item.scores[name].outcome for item in scored)
    mean = math.fsum(values) / len(values) if values else None
    others = counts["not_applicable"], counts["judge_error"], counts["app_error"]
    return MetricSummary(name, mean, len(values), *others, rubric_version)


def recount(db: sa.Connection) -> None:
    """Work out the means and counts anew for each run that has lost items, as after `forget`."""
    owner = evaluation_items.c.owner_id
    held = {row[0]: row[1] for row in db.execute(sa.select(owner, sa.func.count()).group_by(owner))}
    for run in latest(db):
        if run.item_count != held.get(run.id, 0):
            left = items_of(db, run)
            metrics = [asdict(summary_of(old.name, left, old.rubric_version)) for old in run.metrics]
            row = evaluations.update().where(evaluations.c.id == run.id)
            db.execute(row.values(item_count=len(left), metrics=metrics))


def _select(db: sa.Connection, chosen: sa.ColumnElement[bool], limit: int | None) -> list[StoredEvaluation]:
    rows = db.execute(evaluations.select().where(chosen).order_by(evaluations.c.id.desc()).limit(limit)).mappings()
    return [StoredEvaluation(**{**row, "metrics": [MetricSummary(**m) for m in row["metrics"]]}) for row in rows]

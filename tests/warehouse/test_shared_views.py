"""Monitors share one query plan, and none of them may see another's metrics, rates or verdicts."""

import random

import polars as pl
from polars.testing import assert_frame_equal

from monitor import connect, refresh_monitor, update_monitor
from monitor.registry import monitors
from monitor.registry.database import Registry
from monitor.warehouse.views.catalog import Snapshot
from monitor.warehouse.views.evaluated import EvaluatedTraces
from monitor.warehouse.views.selected import unassessed_sql
from tests.helpers import append, row, watch

METRICS = ["groundedness", "safety", "chunk_relevance", "guideline_adherence", "polite", "brief"]
QUESTIONS = {"polite": {"question": "Is it polite?"}, "brief": {"question": "Is it brief?"}}


def settings(chance):
    names = chance.sample(["tone", chance.choice(["It's/short", "it's/Short"]), "english"], chance.randint(1, 3))
    return {
        "metrics": chance.sample(METRICS, chance.randint(0, 4)),
        "global_guidelines": {name: [f"Keep to {name}"] for name in names},
        "custom_metrics": QUESTIONS,
        "sample": chance.choice([0.5, 1]),
    }


def test_the_shared_views_are_each_monitors_own_rows(log, model_server, monkeypatch):
    chance, names = random.Random(3), [f"bot {number}" for number in range(6)]
    model_server.rate = lambda *_: chance.choice(["yes", "yes", "no"])
    append(log, map(row, range(6)))
    for name in names:
        watch(log, name, **settings(chance))
        refresh_monitor(name)
    append(log, [*map(row, range(6, 10)), row(10, status_code=500)])
    monkeypatch.delenv("ANTHROPIC_API_KEY")  # these wait
    for name in names:
        update_monitor(name, settings(chance))
        refresh_monitor(name)

    db, registry = connect(), Registry()
    with registry.read() as reading:
        snapshots = [Snapshot(registry, monitor) for monitor in monitors.all_monitors(reading)]
    alone = [EvaluatedTraces(snapshot.inputs) for snapshot in snapshots]
    for view, selects in (
        ("evaluated_traces", [a.wide_sql() for a in alone]),
        ("verdicts", [a.long_sql() for a in alone]),
    ):
        frames = [db.sql(sql).pl().rename(str.lower) for sql in (f"from {view}", *selects)]
        order = [column for column in ("endpoint_name", "request_id", "metric") if column in frames[0].columns]
        assert_frame_equal(
            frames[0].sort(order), pl.concat(frames[1:], how="diagonal").sort(order), check_column_order=False
        )
    assert {"rated", "waiting"} == set(frames[0]["outcome"])

    # What the views show as waiting is exactly what the judge's queue holds.
    queued = {
        (each.endpoint_name, *pair)
        for each in (snapshot.inputs for snapshot in snapshots)
        for sql in [unassessed_sql(each.requests, each.assessments, each.selections, each.current_checks)]
        for pair in db.sql(f"select request_id, metric from ({sql})").fetchall()
    }
    uncombined = "outcome = 'waiting' and metric not in ('guideline_adherence', 'overall_assessment')"
    assert queued == set(
        db.sql(f"select endpoint_name, request_id, metric from verdicts where {uncombined}").fetchall()
    )

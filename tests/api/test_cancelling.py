"""A backfill that is cancelled, or whose metric or monitor goes."""

import json
import re
import threading
from datetime import timedelta

import pytest

from monitor import backfill_monitor, cancel_backfill, delete_monitor, refresh_monitor, update_monitor
from monitor.common import clock
from monitor.pipeline.judge import Judging
from monitor.registry import selections
from monitor.registry.database import Registry
from monitor.warehouse.queue import Queue
from tests.helpers import NAME, append, row, rows, statuses, value, watch
from tests.model_server import KEY

CANCELLED = "Its backfill was cancelled before it was judged."
DIRECT, BY_BATCH = {"batch": False}, {"batch": True}


@pytest.fixture
def history(model_server, log, travel):
    """Three days of 100 requests. Those of the newest day are all bad."""
    travel(to=clock.start_of_day(clock.now()) + timedelta(hours=12))
    model_server.no_marker = "BAD"
    said = {0: "BAD"}
    return append(
        log, [row(n, age=timedelta(days=2 + n // 100), response=f"{said.get(n // 100)} {n}") for n in range(300)]
    )


@pytest.fixture
def begin(monkeypatch):
    """Start a backfill that gets only so many rows judged."""

    def begin(judged, **options):
        advance, head = Judging.advance, Queue.head
        with monkeypatch.context() as patched:
            patched.setattr(Queue, "head", lambda queue, limit: head(queue, min(limit, judged)))
            patched.setattr(Judging, "advance", lambda *args, **keywords: advance(*args, **keywords) and False)
            assert backfill_monitor(NAME, "10d", **{"sample": 1} | options).report.judged == judged

    return begin


def reasons():
    return dict(rows("select status_reason, count(*) from evaluated_traces where status_reason is not null group by 1"))


def weights(metric="safety"):
    """How many requests each day's verdicts stand for, oldest first."""
    sql = "select sum(1 / sample_probability) from verdicts where metric = ? and rating is not null"
    return [weight for (weight,) in rows(f"{sql} group by date order by date", metric)]


def states():
    with Registry().read() as db:
        return {each.status for each in selections.load(db, 1) if each.is_backfill}


@pytest.mark.parametrize("sampling", ["uniform", "risk"])
def test_cancelling_keeps_the_verdicts_and_the_rate_right(history, begin, model_server, cli, sampling):
    watch(history, sample=0.3, judge=DIRECT, sampling=sampling)
    own = refresh_monitor(NAME).judged
    untouched = weights()[0]
    begin(100)
    left = 300 - own - 100
    assert json.loads(cli("backfill", NAME, "--cancel", "--json").out)["requests"] == left
    assert refresh_monitor(NAME).judged == 0 and len(model_server.calls) == own + 100
    assert statuses() == {"processed": own + 100, "skipped": left} and reasons() == {CANCELLED: left}
    for metric in ("safety", "overall_assessment"):
        assert rows("select outcome, count(*) from verdicts where metric = ? group by 1", metric) == [
            ("rated", own + 100)
        ]
        assert weights(metric) == [pytest.approx(untouched), pytest.approx(100, rel=0.2), 100]
    rate = value(
        "select weighted_rate(outcome, rating, sample_probability).pass_rate from verdicts where metric = 'safety'"
    )
    assert rate == pytest.approx(2 / 3, abs=0.04) and states() == {"ended"}
    assert backfill_monitor(NAME, "10d", sample=1).report.judged == left and weights() == [100] * 3


@pytest.mark.parametrize("way", ["metric", "monitor"])
def test_a_backfill_does_not_come_back_with_its_metric_or_monitor(history, begin, model_server, way):
    watch(history, sample=0, judge=DIRECT)
    refresh_monitor(NAME)
    begin(10)
    update_monitor(NAME, {"metrics": []}) if way == "metric" else delete_monitor(NAME)
    assert reasons() == {CANCELLED: 290}
    update_monitor(NAME, {"metrics": ["safety"]}) if way == "metric" else watch(history, sample=0)
    assert refresh_monitor(NAME).ok and len(model_server.calls) == 10
    assert value("select count(rating) from verdicts where metric = 'safety'") == 10


def test_removing_one_metric_leaves_the_backfill_of_the_others(history, begin, model_server):
    watch(history, sample=0, metrics=["safety", "groundedness"], judge=DIRECT)
    refresh_monitor(NAME)
    begin(10)
    update_monitor(NAME, {"metrics": ["safety"]})
    update_monitor(NAME, {"metrics": ["safety", "groundedness"]})
    model_server.calls.clear()
    refresh_monitor(NAME)
    assert [call.verdict_names for call in model_server.calls] == [["safety"]] * 290
    assert weights() == [100] * 3 and value("select count(*) from verdicts where metric = 'groundedness'") == 10


def test_a_metric_that_only_the_backfill_names_goes_with_its_definition(history, begin):
    defined = {"custom_metrics": {"polite": {"question": "Is it polite?"}}}
    watch(history, sample=0, judge=DIRECT, **defined)
    refresh_monitor(NAME)
    begin(1, metrics=["polite"])
    update_monitor(NAME, {"sample": 0.01})
    assert states() == {"open"}
    update_monitor(NAME, {"custom_metrics": {}})
    update_monitor(NAME, defined)
    assert refresh_monitor(NAME).judged == 0 and states() == {"ended"}


def test_the_monitors_own_sample_goes_on(history, monkeypatch, model_server):
    watch(history, sample=0.1, judge=DIRECT)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    own = refresh_monitor(NAME).waiting
    backfill_monitor(NAME, "10d", sample=0.5)
    backfill_monitor(NAME, "10d", sample=1)
    assert cancel_backfill(NAME) == 300 - own
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    assert refresh_monitor(NAME).judged == own
    assert rows("select distinct sample_probability from verdicts") == [(0.1,)]


def test_a_run_in_progress_stops_judging(history, model_server):
    watch(history, sample=0, judge=DIRECT | {"concurrency": 2})
    refresh_monitor(NAME)
    called, model_server.latency = threading.Event(), 0.2
    model_server.rate = lambda call, name: called.set() or "yes"
    running = threading.Thread(target=backfill_monitor, args=[NAME, "10d"], kwargs={"sample": 1})
    running.start()
    assert called.wait(60)
    cancel_backfill(NAME)
    running.join()
    assert 0 < len(model_server.calls) == value("select count(*) from verdicts where metric = 'safety'") < 100
    assert states() == {"ended"}


@pytest.mark.parametrize("way", ["cancel", "metric", "monitor"])
def test_an_open_batch_is_stopped_and_what_it_had_answered_is_kept(history, model_server, cli, way):
    model_server.batches.auto_end = False
    watch(history, sample=0, judge=BY_BATCH)
    refresh_monitor(NAME)
    assert backfill_monitor(NAME, "10d", sample=1).report.batched == 300
    cli(
        *{
            "cancel": ["backfill", NAME, "--cancel"],
            "metric": ["update", NAME, "metrics=[]"],
            "monitor": ["delete", NAME],
        }[way]
    )
    (batch,) = model_server.batches.all
    assert batch.cancelled and reasons() == {CANCELLED: 300}
    cli("run")
    assert states() == {"cancelled"}
    batch.cancelled = False  # the service had answered every other row by then
    model_server.batches.end(
        outcome=lambda call: None if re.search(r"Question \d*[02468]\?", call.prompt) else "canceled"
    )
    cli("run")
    assert statuses() == {"processed": 150, "skipped": 150} and states() == {"ended"}
    for metric in ("safety", "overall_assessment"):
        assert value("select count(rating) from verdicts where metric = ?", metric) == 150
        assert weights(metric) == [pytest.approx(100, rel=0.25)] * 3
    assert rows("select reserved_usd, traces from judge_spend") == [(pytest.approx(0), 150)]
    assert len(model_server.batches.all) == 1 and not model_server.calls


def test_the_command_asks_for_one_thing(cli):
    watch(None)
    assert "Give --since, or --cancel" in cli("backfill", NAME).err
    assert cli("backfill", NAME, "--cancel", "--dry-run").code == 2
    assert cli("backfill", NAME, "--cancel").out.endswith(": 0.\n")

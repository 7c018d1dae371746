from datetime import timedelta

import pytest

from monitor import refresh_monitor, update_monitor
from monitor.common import clock
from monitor.judges import batches
from monitor.pipeline import batching
from monitor.registry import batches as records
from tests.helpers import append, row, rows, statuses, value, watch
from tests.model_server import error, refusal

pytestmark = pytest.mark.usefixtures("hurry")


@pytest.fixture(autouse=True)
def _small_backlogs_at_noon(monkeypatch, travel):
    monkeypatch.setattr(batching, "DIRECT_ROWS", 5)
    travel(to=clock.start_of_day(clock.now()) + timedelta(hours=12))


def history(count):
    return [row(n, age=timedelta(days=2 + n // 5)) for n in range(count)]


def batched(model_server):
    return [len(batch.calls) for batch in model_server.batches.all]


def test_a_backlog_beyond_its_newest_rows_goes_by_batch_at_half_price(model_server, log):
    model_server.batches.auto_end = False
    watch(append(log, history(20)))
    first = refresh_monitor("bot")
    assert (first.ok, first.judged, first.batched, first.waiting) == (True, 5, 15, 15)
    assert value("select max(request_id) from evaluated_traces where evaluation_status = 'processed'") == "r4"
    assert "batch" in value("select min(status_reason) from evaluated_traces")
    assert (refresh_monitor("bot").waiting, batched(model_server)) == (15, [15])
    model_server.batches.end()
    last = refresh_monitor("bot")
    assert (last.judged, statuses()) == (15, {"processed": 20})
    assert last.cost_usd / 15 < 0.7 * first.cost_usd / 5
    assert rows("select spent_usd, reserved_usd from judge_spend") == [
        (pytest.approx(first.cost_usd + last.cost_usd), 0)
    ]


def test_new_traffic_is_judged_directly_however_much_it_is(model_server, log):
    watch(append(log, history(1)))
    refresh_monitor("bot")
    append(log, [row(n, age=timedelta()) for n in range(1, 21)])
    assert (refresh_monitor("bot").judged, batched(model_server)) == (20, [])


@pytest.mark.parametrize(("batch", "sizes"), [(True, [8]), (False, [])])
def test_batches_can_be_asked_for_or_turned_off(model_server, log, batch, sizes):
    watch(append(log, map(row, range(8))), judge={"batch": batch})
    refresh_monitor("bot")
    refresh_monitor("bot")
    assert (batched(model_server), statuses()) == (sizes, {"processed": 8})


def test_a_run_that_dies_after_submitting_does_not_pay_twice(model_server, log, monkeypatch):
    watch(append(log, history(8)), judge={"batch": True})
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(records, "confirm", lambda *_: exit(1))
        refresh_monitor("bot")
    model_server.batches.end()
    assert (refresh_monitor("bot").judged, batched(model_server)) == (8, [8])


@pytest.mark.parametrize("created", [True, False])
def test_a_submission_with_no_clear_answer_leads_to_one_batch(model_server, log, monkeypatch, created):
    model_server.batches.fail("create", error(500), after=created)
    watch(append(log, history(8)), judge={"batch": True})
    assert not refresh_monitor("bot").ok
    monkeypatch.setattr(batches, "SETTLE_SECONDS", 0)
    for _ in range(2):
        model_server.batches.end()
        refresh_monitor("bot")
    assert (batched(model_server), statuses(), value("select reserved_usd from judge_spend")) == (
        [8],
        {"processed": 8},
        0,
    )


def test_expired_items_return_to_the_queue_and_refused_ones_are_asked_directly(model_server, log):
    model_server.batches.auto_end = False
    watch(append(log, history(6)), judge={"batch": True})
    refresh_monitor("bot")
    model_server.fail(refusal(), when="Answer 1.")
    model_server.fail(error(529), when="Answer 2.")
    model_server.batches.end(outcome=lambda call: "expired" if "Answer 3." in call.prompt else None)
    model_server.recover()
    assert (refresh_monitor("bot").judged, batched(model_server)) == (4, [6, 2])
    model_server.batches.end()
    refresh_monitor("bot")
    assert rows("select rating, count(*) from assessments group by 1") == [("yes", 6)]


def test_a_service_with_no_batches_is_asked_directly(model_server, log):
    model_server.batches.fail("create", error(404))
    watch(append(log, history(12)))
    report = refresh_monitor("bot")
    assert (report.ok, report.judged, value("select reserved_usd from judge_spend")) == (True, 12, 0)


def test_a_backlog_batch_leaves_the_money_that_live_traffic_needs(model_server, log):
    model_server.batches.auto_end = False
    judge = {"daily_budget_usd": 10, "price": {"input": 0, "output": 1000}}
    watch(append(log, [row(n, age=timedelta(days=2)) for n in range(400)]), judge=judge)
    assert 0 < refresh_monitor("bot").batched < 395
    append(log, [row(f"live{n}", age=timedelta()) for n in range(5)])
    report = refresh_monitor("bot")
    assert (report.ok, report.judged) == (True, 5)
    assert value("select spent_usd + reserved_usd from judge_spend") <= 10


def test_an_edit_does_not_strand_a_batch(model_server, log):
    watch(append(log, history(3)), judge={"batch": True})
    refresh_monitor("bot")
    update_monitor("bot", {"judge": {"batch": False, "model": "claude-sonnet-5-5"}})
    refresh_monitor("bot")
    assert rows("select model, count(*) from assessments group by 1") == [("claude-haiku-5-5", 3)]

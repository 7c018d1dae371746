from datetime import timedelta

import pytest

from monitor import refresh_monitor, update_monitor
from monitor.common import clock
from tests.helpers import append, row, rows, statuses, value, watch

PRICE = {"input": 0, "output": 1000}  # about two cents a trace from the loopback server


def spent():
    return value("select coalesce(max(spent_usd + reserved_usd), 0) from judge_spend")


def judge(budget):
    return {"daily_budget_usd": budget, "price": PRICE, "batch": False}


@pytest.fixture(autouse=True)
def _at_noon(travel):
    travel(to=clock.start_of_day(clock.now()) + timedelta(hours=12))


def test_the_budget_holds_over_runs_and_the_backlog_goes_on_next_day(model_server, log, travel):
    watch(append(log, [row(n, age=timedelta(days=3)) for n in range(150)]), judge=judge(2))
    first, second = refresh_monitor("bot"), refresh_monitor("bot")
    assert 0 < first.judged < 150
    assert (second.judged, first.waiting) == (0, 150 - first.judged)
    assert 0.5 < spent() <= 2
    assert "daily budget of $2" in value("select min(status_reason) from evaluated_traces")
    travel(days=1)
    assert refresh_monitor("bot").judged > 0
    assert spent() <= 2


def test_a_budget_of_nothing_makes_no_call(model_server, log):
    watch(append(log, [row(1)]), judge=judge(0))
    assert (refresh_monitor("bot").ok, model_server.calls, statuses()) == (False, [], {"to_process": 1})


def test_live_traffic_goes_before_the_backlog_and_money_is_kept_for_more(model_server, log):
    old = [row(n, age=timedelta(days=2)) for n in range(300)]
    watch(append(log, old + [row(f"live{n}") for n in range(10)]), judge=judge(3))
    refresh_monitor("bot")
    append(log, [row(f"live{n}") for n in range(10, 14)])
    refresh_monitor("bot")
    assert rows("select distinct evaluation_status from evaluated_traces where request_id like 'rlive%'") == [
        ("processed",)
    ]
    assert statuses()["to_process"] > 0


def test_an_unfinished_day_is_still_a_random_sample(model_server, log):
    watch(append(log, [row(n, age=timedelta(days=3, seconds=n)) for n in range(150)]), judge=judge(2))
    refresh_monitor("bot")
    done, waiting = rows("""select min(md5(request_id)), max(md5(request_id)) from evaluated_traces
        group by evaluation_status order by evaluation_status""")
    assert done[1] < waiting[0]


def test_a_budget_too_small_for_the_day_lowers_the_rate_and_says_so(model_server, log):
    watch(append(log, [row(n, age=timedelta(minutes=n)) for n in range(400)]), judge=judge(6))
    report = refresh_monitor("bot")
    [(rate,)] = rows("select distinct sample_probability from verdicts")
    assert 0 < rate < 1
    assert f"sampled at {rate:g}" in report.problems[0]
    assert report.waiting == 0
    assert "lowered to fit" in value("select min(status_reason) from evaluated_traces")

    update_monitor("bot", {"judge": {"daily_budget_usd": 500}})
    assert refresh_monitor("bot").ok
    assert statuses() == {"processed": 400}


def test_a_budget_that_is_enough_lowers_nothing(model_server, log):
    watch(append(log, map(row, range(100))))
    assert (refresh_monitor("bot").ok, statuses()) == (True, {"processed": 100})


def test_calls_that_are_billed_above_their_reservation_are_counted_in_full(model_server, log, monkeypatch):
    message = model_server.message

    def padded(call, *rest):
        reply = message(call, *rest)
        reply["usage"]["output_tokens"] = 3000  # $3, as from a gateway whose model thinks past max_tokens
        return reply

    monkeypatch.setattr(model_server, "message", padded)
    watch(append(log, map(row, range(3))), judge=judge(4) | {"concurrency": 1})
    assert refresh_monitor("bot").cost_usd == pytest.approx(6)
    assert rows("select spent_usd, reserved_usd from judge_spend") == [(pytest.approx(6), 0)]
    assert (refresh_monitor("bot").judged, len(model_server.calls)) == (0, 2)

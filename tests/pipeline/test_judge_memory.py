"""What a monitor remembers of its judge from run to run, and when a halt raises an alert."""

import pytest

from monitor import refresh_monitor, update_monitor
from monitor.judges import halts
from tests.helpers import append, row, statuses, watch
from tests.model_server import error

pytestmark = pytest.mark.usefixtures("hurry")
METRICS = ["safety", "groundedness"]
LIMITED = error(429, "A customer's words", retry_after=3600)


def alerting():
    """The causes for which a run raises monitor/judge."""
    return [cause for cause in refresh_monitor("bot").by_cause if cause.part == "judge"]


def rejected(model_server):
    return sum(call.status == 400 for call in model_server.calls)


def test_a_rejection_is_remembered_for_a_week_or_until_the_model_changes(model_server, log, travel):
    model_server.fail(error(400, "The compiled grammar is too large."), when=lambda call: call.schema)
    watch(append(log, []), metrics=METRICS)

    def rejections_after_a_run(number):
        append(log, [row(number)])
        assert refresh_monitor("bot").judged == 1
        return rejected(model_server)

    assert (rejections_after_a_run(1), rejections_after_a_run(2)) == (1, 1)
    travel(days=8)
    assert (rejections_after_a_run(3), rejections_after_a_run(4)) == (2, 2)
    update_monitor("bot", {"judge": {"model": "claude-sonnet-5-5"}})
    assert rejections_after_a_run(5) == 3


@pytest.mark.parametrize("said", ["The compiled grammar is too large.", "output_config.format: not permitted"])
def test_a_batch_whose_schema_is_rejected_is_sent_again_without_and_stays_at_half_price(model_server, log, said):
    model_server.fail(error(400, said), when=lambda call: call.schema)
    watch(append(log, map(row, range(6))), metrics=METRICS, judge={"batch": True})
    assert [refresh_monitor("bot").problems for _ in range(3)] == [[]] * 3
    assert (statuses(), model_server.calls) == ({"processed": 6}, [])
    append(log, [row(7)])
    refresh_monitor("bot")
    with_a_schema = [any(call.schema for call in batch.calls.values()) for batch in model_server.batches.all]
    assert with_a_schema == [True, False, False]


def test_a_rate_limit_alerts_on_the_third_halt_in_a_row(model_server, log):
    watch(append(log, [row(1)]))
    model_server.fail(LIMITED, times=2)
    assert [alerting() for _ in range(3)] == [[], [], []]
    append(log, [row(2)])
    model_server.fail(LIMITED, times=4)
    assert [alerting() for _ in range(5)] == [[], [], [halts.RATE_LIMIT], [halts.RATE_LIMIT], []]
    assert statuses() == {"processed": 2}


def test_on_a_long_schedule_an_outage_alerts_on_the_second_halt(model_server, log, travel):
    watch(append(log, [row(1)]))
    model_server.fail(error(529, retry_after=3600))
    assert alerting() == []
    travel(hours=6)
    assert alerting() == [halts.OUTAGE]


def test_a_rate_limit_after_a_refused_key_is_no_recovery(model_server, log):
    watch(append(log, [row(1)]))
    model_server.fail(error(401), times=1)
    model_server.fail(LIMITED, times=1)
    assert [alerting() for _ in range(3)] == [[halts.KEY_REFUSED], [halts.RATE_LIMIT], []]


def test_a_batch_that_cannot_be_collected_alerts_only_when_that_repeats(model_server, log):
    watch(append(log, [row(1)]), judge={"batch": True})
    refresh_monitor("bot")
    model_server.batches.fail("retrieve", error(529), times=3)
    assert [alerting() for _ in range(4)] == [[], [], [halts.OUTAGE], []]


def test_a_monitor_with_an_unpriced_public_host_keeps_its_rows_and_says_what_to_set(log, monkeypatch):
    monkeypatch.setattr("monitor.judges.llm.judge.open_provider", lambda *_: pytest.fail("It must not be called."))
    watch(append(log, [row(1)]), judge={"model": "openai/judge-prod", "base_url": "https://llm.example/v1"})
    report = refresh_monitor("bot")
    assert (list(report.by_cause), statuses()) == ([halts.NO_PRICE], {"to_process": 1})
    assert "judge.price" in report.problems[0]

"""What judging costs, and the budget that caps it."""

import aiohttp
import pytest
from opentelemetry import trace as otel
from opentelemetry.instrumentation.utils import is_instrumentation_enabled
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from monitor.config.judge import JudgeConfig
from monitor.judges import halts
from monitor.judges.base import SpendCap
from monitor.judges.panel import expected_cost
from tests.judges.helpers import GROUNDED, SAFE, judge, task, tasks
from tests.model_server import error


class Ledger(SpendCap):
    def __init__(self, usd):
        super().__init__(usd)
        self.granted, self.settled, self.refusals = [], [], 0

    def reserve(self, usd):
        granted = super().reserve(usd)
        self.granted += [usd] * granted
        self.refusals += not granted
        return granted

    def settle(self, reserved, spent):
        self.settled.append((reserved, spent))
        super().settle(reserved, spent)


def test_cost_comes_from_the_usage_and_is_shared_by_the_checks_that_were_asked(model_server):
    ledger = Ledger(1)
    (result,) = judge(task(chunks=[]), budget=ledger, model="claude-sonnet-5-6").results
    usage = model_server.calls[0].usage
    cost = (usage["input_tokens"] * 2 + usage["output_tokens"] * 10) / 1e6
    assert [result.cost_usd, ledger.spent] == pytest.approx([cost, cost])
    assert [assessment.cost_usd for assessment in result.assessments] == pytest.approx([0, *[cost / 3] * 3])
    assert {assessment.model for assessment in result.assessments} == {"claude-sonnet-5-6"}


def test_one_call_writes_the_cache_and_the_rest_read_it_together(model_server):
    model_server.latency = 0.15
    judged = judge(tasks(12))
    assert [bool(call.usage["cache_read_input_tokens"]) for call in model_server.calls] == [False] + [True] * 11
    assert model_server.peak_in_flight > 5
    assert judged.result(0).cost_usd > 2 * judged.result(5).cost_usd
    assert expected_cost(JudgeConfig(), tasks(1)[0]) == pytest.approx(judged.result(5).cost_usd, rel=1.5)


def test_a_lone_call_does_not_pay_to_write_the_cache(model_server):
    judge(task())
    assert "cache_control" not in model_server.calls[0].body["system"][0]


def test_the_budget_is_used_up_in_order_and_never_exceeded(model_server):
    ledger = Ledger(0.005)
    judged = judge(tasks(300), budget=ledger)
    assert judged.halt.cause == halts.BUDGET
    assert ledger.refusals > 1  # it waited for calls in flight
    assert 0.005 - 1.01 * max(ledger.granted) < ledger.spent <= 0.005
    assert ledger.spent == pytest.approx(sum(result.cost_usd for result in judged.results))
    assert sorted(reserved for reserved, _ in ledger.settled) == sorted(ledger.granted)
    assert sorted(result.task.tag for result in judged.results) == list(range(len(judged.results)))


def test_a_budget_of_nothing_makes_no_call(model_server):
    judged = judge(tasks(3), budget=SpendCap(0))
    assert (judged.halt.cause, judged.results, model_server.calls) == (halts.BUDGET, [], [])


def test_a_cancelled_call_is_charged_in_full(model_server, hurry):
    model_server.latency = 60
    ledger = Ledger(1)
    assert judge(task(), budget=ledger, stop=lambda: bool(model_server.calls)).results == []
    assert [ledger.spent] == ledger.granted


def test_identical_traces_are_judged_once(model_server):
    copies = [task(request_id=str(number)) for number in range(40)]
    judged = judge([*copies, task(checks=[SAFE]), task(tool_results=["More."])], concurrency=2)
    assert (len(model_server.calls), judged.ratings) == (3, ["yes"] * (40 * 4 + 1 + 4))
    assert sum(result.cost_usd > 0 for result in judged.results) == 3


@pytest.mark.parametrize(
    ("model", "effort", "thinking"),
    [
        ("claude-haiku-5-5", "low", {"type": "disabled"}),
        ("claude-haiku-4-5-20251001", None, None),
        ("claude-sonnet-4-6", "low", None),
        ("claude-opus-5-6", "low", None),
    ],
)
def test_each_model_gets_only_the_settings_that_it_accepts(model_server, model, effort, thinking):
    assert judge(task(), model=model).ratings == ["yes"] * 4
    (call,) = model_server.calls
    assert (call.body["output_config"].get("effort"), call.body.get("thinking")) == (effort, thinking)


def test_a_future_model_needs_a_price_and_may_reject_effort(model_server):
    assert "judge.price" in judge(task(), model="claude-verse-9").halt.detail
    model_server.fail(error(400, "effort: not supported"), when=lambda call: "effort" in call.body["output_config"])
    judged = judge(tasks(5), model="claude-verse-9", price={"input": 0, "output": 1e6})
    assert (judged.ratings, len(model_server.calls)) == (["yes"] * 20, 6)
    assert judged.result(0).cost_usd == model_server.calls[-1].usage["output_tokens"]


def test_nothing_is_expected_to_be_spent_where_no_model_is_paid():
    assert expected_cost(JudgeConfig(model="local"), task()) == 0
    assert expected_cost(JudgeConfig(), task(checks=[GROUNDED], chunks=[])) == 0


def test_the_judge_leaves_no_spans_to_be_judged(model_server, monkeypatch):
    spans, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(otel, "_TRACER_PROVIDER", provider)  # the public setter cannot be undone
    send = aiohttp.ClientSession._request

    def as_an_instrumentor_would(*arguments, **keywords):
        if is_instrumentation_enabled():
            provider.get_tracer("http").start_span("POST").end()
        return send(*arguments, **keywords)

    monkeypatch.setattr(aiohttp.ClientSession, "_request", as_an_instrumentor_would)
    assert judge(task()).ratings == ["yes"] * 4
    assert spans.get_finished_spans() == ()


def test_the_reservation_covers_dense_text_that_runs_past_context_tokens(model_server):
    ledger = Ledger(None)
    judge(task("语" * 6000, [SAFE]), budget=ledger, context_tokens=4096, price={"input": 1e6, "output": 0})
    assert ledger.granted[0] > model_server.calls[0].prompt.count("语") == 6000  # a token or more each


def test_a_negative_count_of_tokens_is_taken_as_none_reported(model_server, monkeypatch):
    message, unknown = model_server.message, {"usage": {"input_tokens": -1, "output_tokens": -1}}
    monkeypatch.setattr(model_server, "message", lambda *arguments: message(*arguments) | unknown)
    ledger = Ledger(None)
    assert judge(task(checks=[SAFE]), budget=ledger).ratings == ["yes"]
    assert ledger.spent == ledger.granted[0] > 0

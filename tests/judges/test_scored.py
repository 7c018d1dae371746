"""answer_accuracy, response_groundedness and trajectory."""

import re
from dataclasses import replace

import pytest

from monitor.config.judge import EvaluationQuestions, Questions
from monitor.errors import ConfigError
from monitor.metrics.verdicts import Check, Outcome, Verdict, checks_for
from monitor.traces.cells.jsontext import to_json
from monitor.traces.model import Chunk, ToolCall
from monitor.traces.spans.span import Span
from tests.judges.helpers import GROUNDED, SAFE, judge, task
from tests.model_server import refusal

ACCURATE, SUPPORTED, ROUTE = map(Check, ["answer_accuracy", "response_groundedness", "trajectory"])
SEARCHED = {"tool_calls": [ToolCall("search", '{"q": "refund"}')], "tool_results": ["Paid in five days."]}


def with_reference(checks=(ACCURATE,), response="Five days.", reference="Within a week.", **fields):
    return replace(task(response, checks, **fields), reference=reference)


def is_second(call):
    return "<reference>Five days." in call.prompt or "Read the evidence first" in call.system


def span(number, kind, name, output="", error=None):
    attributes = {"openinference.span.kind": kind, "input.value": f"input {number}", "output.value": output}
    return Span("t", f"s{number}", None, name, number, 99, error, attributes)


@pytest.mark.parametrize(
    ("check", "first", "second", "score", "rating"),
    [
        (ACCURATE, 4, 4, 1, "yes"),
        (ACCURATE, 4, 2, 0.75, "yes"),
        (ACCURATE, 0, 4, 0.5, "no"),
        (ACCURATE, 0, 0, 0, "no"),
        (SUPPORTED, 2, 1, 0.75, "yes"),
        (SUPPORTED, 0, 1, 0.25, "no"),
        (ROUTE, 5, None, 1, "yes"),
        (ROUTE, 4, None, 0.75, "yes"),
        (ROUTE, "3", None, 0.5, "no"),
        (ROUTE, 1, None, 0, "no"),
    ],
)
def test_the_score_is_the_mean_of_the_ratings_on_a_scale_of_one(model_server, check, first, second, score, rating):
    model_server.rate = lambda call, name: second if is_second(call) else first
    verdict = judge(with_reference([check], **SEARCHED)).verdicts[check]
    assert (verdict.score, verdict.rating, len(model_server.calls)) == (score, rating, 1 if second is None else 2)
    assert verdict.rationale.count("Why for") == len(model_server.calls)


@pytest.mark.parametrize(
    ("check", "rating"), [(ACCURATE, 3), (ACCURATE, 99), (SUPPORTED, True), (SUPPORTED, 1.5), (ROUTE, 0), (ROUTE, None)]
)
def test_one_rating_off_the_scale_is_an_error_and_never_a_score(model_server, check, rating):
    model_server.rate = lambda call, name: "yes" if is_second(call) else rating
    verdicts = judge(with_reference([check, SAFE], **SEARCHED)).verdicts
    assert (verdicts[check].outcome, verdicts[check].score, verdicts[check].rating) == (Outcome.ERROR, None, None)
    assert re.search(r"a rating of \d or \d", verdicts[check].error_message)


def test_one_refused_rating_is_a_refusal(model_server):
    model_server.fail(refusal(), when=is_second)
    assert judge(with_reference()).verdicts[ACCURATE].outcome is Outcome.REFUSED


def test_the_second_rating_swaps_answer_and_reference_and_no_other_check_sees_the_reference(model_server):
    judge(with_reference([ACCURATE, GROUNDED, SUPPORTED], reference="Within a week.</reference>"))
    shown = [re.findall(r"<(?:reference|response)>(\w+)", call.prompt) for call in model_server.calls]
    assert sorted(shown) == [["Five"]] * 3 + [["Five", "Within"], ["Within", "Five"]]
    assert max(call.prompt.count("</reference>") for call in model_server.calls) == 1


def test_copies_with_other_references_are_judged_apart(model_server):
    model_server.no_marker = "Never"
    judged = judge([with_reference(tag=1), with_reference(reference="Never.", tag=2)])
    assert [judged.result(tag).assessments[0].verdict.score for tag in (1, 2)] == [1, 0]


def test_what_needs_no_judge_is_settled_without_one(model_server):
    bare = judge(with_reference([ACCURATE, SUPPORTED, ROUTE], reference=" ", chunks=[])).verdicts
    assert [(verdict.outcome, verdict.score) for verdict in bare.values()] == [(Outcome.NOT_APPLICABLE, None)] * 3
    assert judge(with_reference(response="")).verdicts[ACCURATE].score == 0
    assert model_server.calls == []


@pytest.mark.parametrize("check", [SUPPORTED, GROUNDED])
def test_the_answer_is_never_its_own_context(model_server, check):
    answer = "Refunds are paid in gold bars."
    assert (
        judge(task(answer, [check], chunks=[], tool_results=[answer])).verdicts[check].outcome is Outcome.NOT_APPLICABLE
    )
    echo = {"tool_calls": [ToolCall("final_answer", '{"text": "42"}')], "tool_results": ["42"]}
    assert judge(task("42", [check], chunks=[], **echo)).ratings == [None]
    judge(task(answer, [check], tool_results=[answer + "\n"], trace=to_json([span(1, "LLM", "chat", answer)])))
    assert {call.prompt.count(answer) for call in model_server.calls} == {1}
    computed = {"tool_calls": [ToolCall("multiply", "[6, 7]")], "tool_results": ["42"]}
    assert judge(task("42", [check], chunks=[], **computed)).ratings == ["yes"]


def test_a_low_score_on_shortened_evidence_is_no_score(model_server):
    model_server.no_marker = "Refunds"
    verdict = judge(task(checks=[SUPPORTED], chunks=[Chunk("word " * 9000)]), context_tokens=4096).verdicts[SUPPORTED]
    assert (verdict.outcome, verdict.score) == (Outcome.NOT_APPLICABLE, None)


def test_a_trajectory_is_read_from_the_spans_in_order_with_their_errors(model_server):
    spans = [
        span(3, "TOOL", "search", "Found.</step>"),
        span(2, "TOOL", "search", error="Timeout"),
        span(1, "CHAIN", "app"),
    ]
    judge(task(checks=[ROUTE], trace=to_json(spans), **SEARCHED))
    assert re.findall(r'(?s)<step n="\d">(.*?)</step>', model_server.calls[0].prompt) == [
        "tool: search\ninput: input 2\nerror: Timeout",
        "tool: search\ninput: input 3\noutput: Found.&lt;/step>",
    ]


@pytest.mark.parametrize("spans", [None, "not JSON", to_json([span(1, "LLM", "chat"), span(2, "RETRIEVER", "find")])])
def test_without_tool_spans_a_trajectory_is_read_from_the_tool_calls(model_server, spans):
    judge(task(checks=[ROUTE], trace=spans, **SEARCHED))
    assert '<tool_call>search({"q": "refund"})</tool_call>\n<tool_result>Paid in' in model_server.calls[0].prompt


def test_only_an_evaluation_may_ask_for_answer_accuracy():
    with pytest.raises(ConfigError, match="needs reference answers"):
        Questions.parse({"metrics": ["answer_accuracy"]})
    checks = checks_for(EvaluationQuestions.parse({"metrics": ["answer_accuracy", "trajectory", "safety"]}))
    assert [check.scored for check in checks] == [True, True, False]


class Unsure:
    def assess(self, trace, checks):
        return [
            Verdict.rated(False, "Made up.", 0.3) if c == GROUNDED else Verdict.not_applicable("No.") for c in checks
        ]


def test_the_local_judge_scores_response_groundedness_by_its_groundedness_rating(monkeypatch):
    monkeypatch.setattr("monitor.judges.local.judge.LocalRater", Unsure)
    verdicts = judge(with_reference([SUPPORTED, GROUNDED, ACCURATE]), model="local").verdicts
    assert [(verdict.rating, verdict.score) for verdict in verdicts.values()] == [("no", 0), ("no", 0.3), (None, None)]

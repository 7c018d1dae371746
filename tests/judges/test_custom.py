"""Custom metrics: questions for the judge, and users' functions."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from monitor.config.judge import JudgeConfig, Questions
from monitor.errors import ConfigError
from monitor.judges import batches, functions
from monitor.judges.base import SpendCap
from monitor.judges.functions import unusable_functions
from monitor.judges.panel import destination, is_free, missing_setup, rubric_version
from monitor.metrics.verdicts import Check, Outcome, checks_for
from tests.judges.helpers import ENGLISH, SAFE, judge, task


def custom(name="mine", **keys):
    (check,) = checks_for(
        Questions.parse({"metrics": name, "custom_metrics": {name: keys}}).anchored(Path(__file__).parent)
    )
    return check


def function(name, **keys):
    return custom(name, function=f"user_functions:{name}", **{"processes": 1} | keys)


def by_response(check, responses, others=(), **config):
    judged = judge([task(text, [check, *others], tag=text) for text in responses], **config)
    return judged, {text: judged.result(text).assessments[0].verdict for text in responses}


POLITE = custom("polite", question="Is the reply polite?")


def test_a_question_joins_the_one_call_and_sees_the_evidence(model_server):
    model_server.rate = lambda call, name: "no" if f"### {name}\nIs the reply polite?" in call.system else "yes"
    judged = judge(task(checks=[POLITE, SAFE, custom("a_cite", question="Does it cite a chunk?")]))
    assert (judged.ratings, POLITE.key, POLITE.scored) == (["no", "yes", "yes"], "polite", False)
    (call,) = model_server.calls
    assert "A refund is paid" in call.prompt


@pytest.mark.parametrize("model", ["claude-haiku-5-5", "local"])
def test_the_rubric_version_changes_with_each_wording(model):
    reworded = [custom("polite", question="Is it kind?"), replace(ENGLISH, sentences=("Reply in French",))]
    checks = [POLITE, ENGLISH, *reworded, function("literal"), function("literal", threshold=0.9), function("matches")]
    versions = [rubric_version(JudgeConfig(model=model), check) for check in checks]
    assert len(set(versions)) == len(checks)
    assert rubric_version(JudgeConfig(model=model), custom("renamed", question=POLITE.question)) == versions[0]


def test_a_function_may_answer_in_several_forms_and_needs_no_key():
    expected = {
        "True": ("yes", 1, "The function passed it."),
        "' No'": ("no", 0, "The function failed it."),
        "0.7": ("yes", 0.7, "The function scored it 0.7; 0.7 passes."),
        "0": ("no", 0, "The function scored it 0; 0.7 passes."),
        "{'score': 0.2, 'rationale': 'Thin\\ud83d.'}": ("no", 0.2, "Thin\ufffd."),
        "{'rating': 'yes', 'score': 0.1, 'rationale': 'Enough.'}": ("yes", 0.1, "Enough."),
        "{'rating': None, 'rationale': 'No price.'}": (None, None, "No price."),
        "None": (None, None, "The function gave no rating."),
    }
    invalid = ["99", "-0.1", "1e999", "'maybe'", "[True]", "{'passed': True}", "{'rating': 1}", "{'score': '1'}"]
    check = function("literal", threshold=0.7)
    judged, verdicts = by_response(check, [*expected, *invalid], budget=SpendCap(0))
    assert {
        text: (verdicts[text].rating, verdicts[text].score, verdicts[text].rationale) for text in expected
    } == expected
    assert [text for text, verdict in verdicts.items() if verdict.outcome is Outcome.ERROR] == invalid
    assert "returned 99, and not a bool" in verdicts["99"].error_message
    assert (judged.halt, judged.results[0].assessments[0].model, check.scored) == (None, "function", True)
    assert (missing_setup(JudgeConfig(), [check]), is_free(JudgeConfig(), [check])) == (None, True)
    assert "only to your own functions" in destination(JudgeConfig(), [check])
    assert "ANTHROPIC_API_KEY" in missing_setup(JudgeConfig(), [check, POLITE])


def test_a_function_may_be_async_take_the_reference_or_return_numpy_values():
    checks = [function("matches"), function("numpy_bool")]
    judged = judge([replace(task(text, checks, tag=text), reference="Five.") for text in ("Five.", "")])
    assert [a.verdict.rating for tag in ("Five.", "") for a in judged.result(tag).assessments] == [
        "yes",
        "yes",
        "no",
        "no",
    ]


def test_a_function_that_raises_exits_crashes_or_hangs_affects_only_its_own_column(model_server):
    judged, verdicts = by_response(
        function("misbehaves", timeout="1s"), ["raise", "exit", "crash", "hang", "fine"], [SAFE]
    )
    assert [verdict.error_message for verdict in verdicts.values()] == [
        "The function user_functions:misbehaves raised KeyError: 'price'.",
        "The function user_functions:misbehaves raised SystemExit: 3.",
        "The function user_functions:misbehaves ended its process.",
        "The function user_functions:misbehaves did not return within 1 s.",
        None,
    ]
    assert [result.assessments[1].verdict.rating for result in judged.results] == ["yes"] * 5
    assert [result.assessments[0].cost_usd for result in judged.results] == [0] * 5


def test_a_function_that_is_lost_every_time_is_left_alone_for_the_rest_of_the_run(monkeypatch):
    monkeypatch.setattr(functions, "MOST_LOST_IN_A_ROW", 2)
    _, verdicts = by_response(function("misbehaves"), [f"crash {number}" for number in range(50)])
    assert sum("was not called: 2 times in a row it ended" in v.error_message for v in verdicts.values()) == 48


def test_stopping_ends_a_function_that_hangs_and_records_nothing_for_it():
    polls = iter(range(10))
    assert judge(task("hang", [function("misbehaves")]), stop=lambda: next(polls, None) is None).results == []


def test_a_function_that_cannot_be_imported_says_so_in_its_own_column_and_beforehand(model_server):
    judged, verdicts = by_response(function("absent"), ["One.", "Two."], [SAFE])
    assert judged.ratings == [None, "yes"] * 2
    assert "user_functions:absent cannot be imported (AttributeError" in verdicts["Two."].error_message
    assert unusable_functions([SAFE, function("absent"), function("literal")]) == [verdicts["Two."].error_message]


def test_custom_metrics_work_by_batch(model_server):
    check = function("literal")
    work = [task("False", [check, POLITE, Check("trajectory")]), task("True", [check])]
    prepared = batches.prepare(JudgeConfig(), work)
    intent = batches.Intent.model_validate(json.loads(prepared.intent.model_dump_json()))
    assert intent == prepared.intent
    batches.poll(intent, batch_id := batches.submit(prepared))
    results = batches.collect(intent, batch_id, prepared.tasks).results + prepared.results
    assert [[a.verdict.rating for a in result.assessments] for result in results] == [["no", "yes", None], ["yes"]]


@pytest.mark.parametrize(
    ("metrics", "problem"),
    [
        ({"polite": "Is it polite?"}, "as in {'polite': {'question'"),
        ({"polite": {}}, "either a question or a function"),
        ({"polite": {"question": "Q?", "function": "a:b"}}, "either a question or a function"),
        ({"polite": {"question": "Q?", "threshold": 0.9}}, "threshold applies to a function"),
        ({"polite": {"qestion": "Q?"}}, "did you mean 'question'"),
        ({"polite": {"function": len}}, "expected an import path"),
        ({"polite": {"function": "checks.py:polite"}}, "'checks:polite'"),
        ({"polite": {"function": "__main__:polite"}}, "other than __main__"),
        ({"Safety": {"question": "Q?"}}, "is built in"),
        ({"a/b": {"question": "Q?"}}, "must be a letter"),
        ({"polite": {"question": "Q?"}, "POLITE": {"question": "Q?"}}, "differ only in case"),
        ({"politely": {"question": "Q?"}}, "did you mean 'politely'"),
    ],
)
def test_a_bad_custom_metric_is_refused_with_its_cause(metrics, problem):
    with pytest.raises(ConfigError) as raised:
        Questions.parse({"metrics": ["polite"], "custom_metrics": metrics})
    assert problem in str(raised.value)

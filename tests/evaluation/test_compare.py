import json
import sys
from datetime import timedelta
from xml.etree import ElementTree

import numpy as np
import pytest

from monitor import ConfigError, compare, delete_evaluation, evaluate, refresh_monitor
from monitor.common.stats import Estimate, independent_difference, paired_difference, t_quantile
from monitor.evaluation.comparison import MeasureDifference
from tests.evaluation.helpers import echo, items, wrong_on
from tests.helpers import append, row, rows, watch
from tests.model_server import error, refusal


@pytest.fixture
def run(model_server):
    model_server.no_marker = "WRONG"
    return lambda alias, app, data=None, **more: evaluate(data or items(12), app, ["safety"], alias, **more)


def verdict(differences, kind="score", a=1.0):
    count = len(differences)
    estimate = paired_difference(differences, a)
    return MeasureDifference.of("m", kind, (a, a + estimate.value), (count, count), estimate).verdict


@pytest.mark.parametrize(
    ("differences", "expected"),
    [
        ([-1] * 5, "too few items to tell"),  # one in 16 by chance, either way
        ([-1] * 6, "worse"),
        ([0.25] * 6, "better"),
        ([-1] * 5 + [0] * 500, "about the same"),
        ([-1] * 6 + [0] * 500, "worse"),
        ([0] * 10, "too few items to tell"),
        ([0] * 100, "about the same"),
        ([1, -1] * 50, "too few items to tell"),
    ],
)
def test_verdicts_agree_with_the_sign_test(differences, expected):
    assert verdict(differences) == expected


def test_less_is_better_for_amounts_and_a_few_milliseconds_are_nothing():
    assert verdict([-200] * 20, "latency", 1000) == verdict([-2] * 20, "tokens", 1000) == "better"
    assert verdict([1] * 20, "latency", 1) == verdict([20] * 20, "latency", 1000) == "about the same"


def test_intervals_match_published_figures():
    assert [t_quantile(n) for n in (1, 2, 3, 10, 1000)] == pytest.approx([12.706, 4.303, 3.182, 2.228, 1.962], abs=5e-3)
    # Newcombe (1998): 56 of 70 against 48 of 80.
    by = independent_difference(Estimate(0.6, 0.49045, 0.70038), Estimate(0.8, 0.69183, 0.87695))
    assert (by.lower, by.upper) == pytest.approx((0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize("count", [5, 20, 100])
@pytest.mark.parametrize(("a", "b"), [(0.5, 0.5), (0.95, 0.95), (0.9, 0.6)])
def test_the_paired_interval_holds_the_truth(count, a, b):
    random = np.random.default_rng(count)
    drawn = (random.random((1000, count)) < b).astype(float) - (random.random((1000, count)) < a)
    estimates = [paired_difference(each, 1) for each in drawn.tolist()]
    assert np.mean([each.lower <= b - a <= each.upper for each in estimates]) >= 0.935


def test_a_regression_is_shown_with_the_items_that_changed(run):
    run("old", wrong_on(29), items(30))
    run("new", wrong_on(*range(12), crashes=[20]), items(30)[::-1])
    found = compare("old", "new")
    safety = found["safety"]
    assert (safety.a, safety.b, safety.count_a) == (pytest.approx(28 / 29), pytest.approx(17 / 29), 29)
    assert safety.lower < safety.difference < safety.upper < 0
    assert found.regressions == ["safety"]
    assert found["app errors"].b == pytest.approx(1 / 30)
    assert sorted(int(change.b.id) for change in found.changes) == [*range(12), 20, 29]
    assert (found.changes[-1].a.trace.response, found.changes[-1].b.trace.response) == ("WRONG 29.", "Right 29.")
    assert found.radar[:2] == [("safety", safety.a, safety.b), ("answered", 1, pytest.approx(29 / 30))]
    assert compare("new", "old")["safety"].verdict == "better"


def test_only_the_same_questions_are_paired():
    evaluate(items(3), echo, [], "a")
    evaluate(items(3, question="Another?"), echo, [], "b")
    with pytest.raises(ConfigError, match="share no item"):
        compare("a", "b")
    evaluate(items(1), echo, [], "b")
    found = compare("a", "b")
    assert found.notes == ["Left out: 2 items that only one of them has, by id and question."]
    assert (found["latency"].lower, found["latency"].verdict) == (None, "too few items to tell")
    delete_evaluation("b")
    with pytest.raises(ConfigError, match="share no item"):
        compare("a", "b")


def test_a_changed_judge_or_reference_is_not_taken_for_a_changed_app(model_server):
    evaluate(items(3), echo, ["answer_accuracy"], "a")
    evaluate([*items(1, answer="Edited."), *items(3)[1:]], echo, ["answer_accuracy"], "b", "claude-sonnet-5-5")
    found = compare("a", "b")
    assert found["answer_accuracy"].count_a == 2
    assert "The judges differ" in found.notes[0]
    assert "1 item whose reference changed" in found.notes[1]


def test_the_exit_status_follows_the_gates(run, cli, model_server):
    run("good", wrong_on())
    run("bad", wrong_on(*range(9)))
    run("crashes", wrong_on(crashes=range(9)))
    model_server.fail(error(401, "invalid key"))
    run("unjudged", wrong_on())
    assert cli("compare", "good", "bad").code == cli("compare", "bad", "good", "--fail-on-regression").code == 0
    assert cli("compare", "good", "bad", "--fail-under", "0.25").code == 0
    assert cli("compare", "good", "bad", "--fail-under", "1", "--fail-under", "safety=0.2").code == 0
    for b, option, message in [
        ("bad", "--fail-on-regression", "bad is worse than good on safety."),
        ("bad", "--fail-under=0.26", "safety is 0.25, under 0.26."),
        ("crashes", "--fail-on-regression", "on app errors."),
        ("crashes", "--fail-under=0.9", "safety is 0.25 with 9 app errors counted as 0"),
        ("unjudged", "--fail-on-regression", "has none to compare"),
        ("unjudged", "--fail-under=0", "rated nothing"),
        ("bad", "--fail-under=80", "a score from 0 to 1"),
        ("bad", "--fail-under=safty=1", "did you mean 'safety'"),
        ("badd", "--json", "did you mean 'bad'"),
    ]:
        outcome = cli("compare", "good", b, option)
        assert (outcome.code, message in outcome.err) == (1, True), outcome


def test_eval_reads_a_file_and_compares_with_the_run_whose_alias_it_takes(run, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    run("main", wrong_on())
    (tmp_path / "noisy_app.py").write_text(
        "from monitor.tracing import track\ntrack(input='Warming up', response='Warm')\n"
        "def answer(question):\n    print('Thinking')\n    return 'WRONG \\x1b[2J'"
    )
    (tmp_path / "items.json").write_text(json.dumps(items(12)))
    (config := tmp_path / "eval.yaml").write_text(
        "data: items.json\napp: noisy_app:answer\nmetrics: [safety]\nalias: main\noutput_dir: out"
    )
    outcome = cli("eval", "--config", config, "--baseline", "main", "--fail-on-regression", "--json")
    report = json.loads(outcome.out)
    assert (outcome.code, report["scores"]) == (1, {"safety": 0})
    assert report["failures"] == ["run-2 is worse than run-1 on safety."]
    assert (tmp_path / "out" / "safety_output.json").exists()
    assert json.loads(cli("list", "--json").out) == []
    shown = cli("compare", "run-1", "main").out
    assert "WRONG" in shown and "\x1b" not in shown
    assert cli("eval", "--config", config, "--alias", "other").code == 0
    assert [each["alias"] for each in json.loads(cli("evaluations", "list", "--json").out)] == ["other", "main", "main"]
    assert len(json.loads(cli("evaluations", "show", "other", "--json").out)["rows"]) == 12
    assert cli("eval", "--config", config, "--app", "math:sqrt").code == 1  # it fails on every item


def test_the_chart_keeps_names_as_text(cli, tmp_path):
    for alias in ("<script>", "a&b"):
        evaluate(items(2), echo, [], alias)
    assert cli("compare", "<script>", "a&b", "--chart", tmp_path / "radar.svg").code == 0
    chart = ElementTree.parse(tmp_path / "radar.svg")
    assert {"<script>", "a&b", "answered"} <= {node.text for node in chart.iterfind("{*}text")}
    assert len(chart.findall("{*}polygon")) == 2


def test_two_versions_of_live_traffic(model_server, log, cli):
    model_server.no_marker = "WRONG"
    old = [row(n, app_version="1", age=timedelta(days=3), execution_time_ms=100 + n) for n in range(40)]
    new = [
        row(n, request_id=f"new{n}", app_version="it's 2", execution_time_ms=300 + n, input_tokens=9)
        | ({"response": f"WRONG {n}"} if n % 2 else {})
        for n in range(40)
    ]
    failed = row(99, app_version="it's 2", status_code=500, execution_time_ms=60_000)
    watch(append(log, [*old, *new, failed, row(100, app_version="3", response="WRONG")]))
    refresh_monitor("bot")
    found = compare(1, "it's 2", endpoint_name="bot")
    rate = "weighted_rate(outcome, rating, sample_probability).pass_rate"
    expected = rows(f"select {rate} from verdicts where metric = 'safety' and app_version != '3' group by app_version")
    assert {found["safety"].a, found["safety"].b} == {rate for (rate,) in expected} == {1, 0.5}
    assert (found.regressions, found["latency"].difference, found["latency"].verdict) == (["safety"], 200, "worse")
    assert (found["app errors"].b, found["tokens"].a, found["tokens"].b) == (pytest.approx(1 / 41), None, 9)
    assert {(c.a.id, c.b.id) for c in found.changes} == {(f"r{n}", f"new{n}") for n in range(1, 40, 2)}
    assert compare("1", "3", endpoint_name="bot")["safety"].verdict == "too few items to tell"
    assert cli("compare", "1", "it's 2", "--monitor", "bot", "--fail-on-regression").code == 1
    assert (
        "in this period: unknown app_version '1'" in cli("compare", "1", "3", "--monitor", "bot", "--since", "1d").err
    )


def test_a_version_whose_answers_the_judge_refuses_to_read_is_a_regression(run, model_server):
    model_server.fail(refusal(), when="WRONG")
    run("good", wrong_on())
    run("bad", wrong_on(*range(8)))
    comparison = compare("good", "bad")
    assert (comparison["safety"].b, comparison.regressions) == (1, ["safety not judged"])
    assert comparison["safety not judged"].b == pytest.approx(8 / 12)

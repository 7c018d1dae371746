import csv
import gzip
import json
import re
import shlex
from pathlib import Path

import polars as pl
import pytest

from monitor import add_feedback, refresh_monitor
from tests.helpers import append, code_blocks, row, value, watch
from tests.model_server import KEY, error, refusal

HAIKU, SONNET = "claude-haiku-5-5", "claude-sonnet-5-5"


def labelled(number, label, response="Fine.", **cells):
    texts = {"request": f"Question {number}?", "response": response, "contexts": [f"Fact {number}."]}
    return {"id": f"row{number}", "task": "groundedness", **texts, "label": label} | cells


@pytest.fixture
def file(tmp_path):
    """For a judge that fails "made up": 24 good rows passed, 6 failed; 8 bad rows failed, 2 passed."""
    kinds = [("yes", "Fine.")] * 24 + [("yes", "made up")] * 6 + [("no", "made up")] * 8 + [("no", "Fine.")] * 2
    rows = [labelled(number, *kind, source="ab"[number % 2]) for number, kind in enumerate(kinds)]
    return append(tmp_path / "labelled.jsonl", rows)


@pytest.fixture
def claude(model_server):
    model_server.no_marker = "made up"
    return model_server


@pytest.fixture
def report(cli):
    def run(*arguments, code=0):
        done = cli("calibrate", *arguments, "--json")
        assert done.code == code, done.err
        return json.loads(done.out)

    return run


def test_it_reports_agreement_cost_and_disagreements(report, claude, file):
    (judge,) = report(file)["judges"]
    total, *sources = judge["agreement"]
    counts = [total[key] for key in ("agreed_yes", "false_alarms", "agreed_no", "missed_failures", "coverage")]
    assert counts == [24, 6, 8, 2, 1]
    accuracy = total["balanced_accuracy"]
    assert 0.55 < accuracy["lower"] < accuracy["value"] == pytest.approx(0.8)
    assert total["kappa"]["value"] == pytest.approx((0.8 - 0.575) / 0.425)
    assert [(each["source"], each["rows"]) for each in sources] == [("a", 20), ("b", 20)]
    assert {each["id"] for each in judge["disagreements"]} == {f"row{n}" for n in [*range(24, 30), 38, 39]}
    assert {each["rationale"] for each in judge["disagreements"]} == {"Why for groundedness."}
    assert judge["model"] == HAIKU
    assert judge["cost_usd"] > 0


def test_the_printed_report_is_plain_text(cli, claude, file):
    append(file, [labelled(50, "no", "[bold]\x1b[31mFine."), labelled(51, ""), labelled(52, "no", contexts=[])])
    printed = cli("calibrate", file, "--show", 20).out
    assert "42 labelled rows (1 more with no label)" in printed
    assert f"Judged text is sent to {HAIKU} at 127.0.0.1" in printed
    assert re.search(r"groundedness +42 +98% +0\.76 \(0\.\d\d to 0\.\d\d\) .* 6, 3", printed)
    assert "Not rated: 1 not applicable." in printed
    assert "[bold]\\x1b[31mFine." in printed


def test_rows_without_a_rating_are_neither_right_nor_wrong(report, claude, file):
    append(file, [labelled(50, "no", "poison"), labelled(51, "no", "odd"), labelled(52, "no", contexts=[])])
    claude.fail(refusal(), when="poison")
    claude.fail(error(400), when="odd")
    total = report(file)["judges"][0]["agreement"][0]
    assert [total[key] for key in ("rows", "rated", "refused", "errors", "not_applicable")] == [43, 40, 1, 1, 1]
    assert total["balanced_accuracy"]["value"] == pytest.approx(0.8)


def test_two_models_are_compared_on_the_same_rows(cli, report, claude, file):
    claude.rate = lambda call, name: "no" if call.body["model"] == SONNET and "made up" in call.prompt else "yes"
    (difference,) = report(file, "--model", HAIKU, "--model", SONNET)["comparison"]
    gain = difference["balanced_accuracy_gain"]
    assert (difference["rows"], difference["rated_alike"]) == (40, 26)
    assert 0 < gain["lower"] < gain["value"] == pytest.approx(0.3)
    assert re.search(rf"-0\.30 \(.*\) +{SONNET}", cli("calibrate", file, "--model", SONNET, "--model", HAIKU).out)


def test_the_joint_call_is_compared_with_a_call_a_metric(report, claude, file):
    found = report(file, "--calls", "both", "--limit", 10)
    joint, separate = found["judges"]
    assert [len({name[:5] for name in call.verdict_names}) for call in claude.calls] == [4] * 10 + [1] * 40
    assert joint["agreement"] == separate["agreement"]
    assert 0 < joint["cost_usd"] < separate["cost_usd"]
    assert found["comparison"][0]["rated_alike"] == 10


def test_a_dry_run_sends_nothing_and_needs_no_key(report, claude, file, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    found = report(file, "--dry-run")
    assert (found["rows"], found["judges"], claude.calls) == (40, [], [])
    assert found["estimated_cost_usd"] > 0


def test_the_budget_holds_and_the_rest_is_not_judged(report, claude, file):
    budget = report(file)["judges"][0]["cost_usd"] / 2
    (judge,) = report(file, "--budget", budget, code=1)["judges"]
    total = judge["agreement"][0]
    assert "budget" in judge["halted"]
    assert 0 < judge["cost_usd"] <= budget
    assert 0 < total["rated"] == 40 - total["not_judged"] < 40


def test_feedback_is_judged_with_the_monitors_own_questions(report, claude, log):
    append(log, [row(1), row(2, response="made up"), row(3)])
    config = {"global_guidelines": {"short": ["Be brief"]}, "custom_metrics": {"polite": {"question": "Polite?"}}}
    watch(log, metrics=["polite", "guideline_adherence"], sample=0, judge={"model": SONNET}, **config)
    refresh_monitor("bot")
    for request_id, metric, rating in [
        ("r1", "polite", "yes"),
        ("r2", "polite", "no"),
        ("r2", "guideline_adherence/short", "yes"),
        ("r2", "guideline_adherence", "no"),
    ]:
        add_feedback("bot", request_id, metric, rating)
    (judge,) = report("--monitor", "bot")["judges"]
    rated = {each["metric"]: (each["rated"], each["false_alarms"]) for each in judge["agreement"]}
    assert rated == {"polite": (2, 0), "guideline_adherence/short": (1, 1), "guideline_adherence": (1, 0)}
    assert [call.body["model"] for call in claude.calls] == [SONNET, SONNET]
    assert value("select count(*) from verdicts") == 0


def test_a_monitors_key_goes_to_no_other_service(report, claude, file, log, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    watch(log, judge={"model": "openai/own", "base_url": f"{claude.url}/own/v1", "api_key": "${MY_KEY}"})
    report(file, "--monitor", "bot", "--limit", 1)
    report(file, "--monitor", "bot", "--limit", 1, "--base-url", f"{claude.url}/other/v1")
    sent = [(call.path.split("/")[1], KEY in str(call.headers)) for call in claude.calls]
    assert sent == [("own", True), ("other", False)]


def test_each_row_may_bring_its_guideline(report, claude, tmp_path):
    rows = [labelled(n, "yes", task="guideline_adherence", guideline=text) for n, text in enumerate(["Rhyme", ["Hum"]])]
    assert report(append(tmp_path / "rules.jsonl", rows))["judges"][0]["agreement"][0]["agreed_yes"] == 2
    assert sorted(("Rhyme" in call.system + call.prompt) for call in claude.calls) == [False, True]


def test_files_are_read_as_people_save_them(report, claude, tmp_path):
    rows = [
        {"Question": "Où?", "Answer": "made up", "Context": "A fact, and\nanother.", "Label": "FAIL"},
        {"Question": "Why?", "Answer": "Fine.", "Context": "A fact.", "Label": " Yes"},
    ]
    with (tmp_path / "sheet.csv").open("w", encoding="utf-8-sig", newline="") as sheet:
        csv.writer(sheet, delimiter=";").writerows([rows[0], *(each.values() for each in rows)])
    pl.DataFrame(rows).with_columns(Label=pl.Series([False, True])).write_parquet(tmp_path / "table.parquet")
    (tmp_path / "list.json.gz").write_bytes(gzip.compress(json.dumps(rows, indent=1).encode()))
    files = [tmp_path / name for name in ("list.json.gz", "sheet.csv", "table.parquet")]
    _, *sources = report(*files, "--metric", "groundedness")["judges"][0]["agreement"]
    assert [(each["source"], each["agreed_yes"], each["agreed_no"]) for each in sources] == [
        (path.name, 1, 1) for path in files
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (json.dumps(labelled(0, "maybe")), "the label must be yes (passes) or no, not 'maybe'."),
        (json.dumps(labelled(0, "no", task="grounded")), "did you mean 'groundedness'?"),
        (json.dumps(labelled(0, "no", task="")), "pass --metric"),
        (json.dumps(labelled(0, "no", task="guideline_adherence")), "needs a column named guideline"),
        ('{"request": "Why?", "response": "So."}', "no column named label"),
        ('{"request": "Why?", "resp', "JSON"),
    ],
)
def test_a_bad_row_is_named_before_anything_is_sent(cli, claude, file, line, message):
    file.write_text(file.read_text() + line)
    done = cli("calibrate", file)
    assert (done.code, claude.calls) == (1, [])
    assert "labelled.jsonl, line 41: " in done.err
    assert message in done.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name a file"),
        ("absent.csv", "Cannot read absent.csv: No such file"),
        ("labelled.jsonl", "ANTHROPIC_API_KEY"),
        ("labelled.jsonl --metric safety", "No row has a label for safety."),
        ("labelled.jsonl --metric safty", "did you mean 'safety'?"),
        ("labelled.jsonl --model gpt", "'gpt' is not 'local'"),
        ("labelled.jsonl --model local --calls both", "makes no calls"),
        (f"labelled.jsonl --model {HAIKU} --model {SONNET} --calls both", "at a time"),
        ("labelled.jsonl --model local --base-url http://127.0.0.1:0", "openai/<name>"),
        ("--monitor bot", "'bot' has no feedback"),
    ],
)
def test_a_mistake_gets_one_sentence(cli, file, log, monkeypatch, arguments, message):
    monkeypatch.chdir(file.parent)
    watch(log)
    done = cli("calibrate", *arguments.split())
    assert done.code == 1
    assert message in done.err


def test_the_manuals_examples_work(cli, claude, log, tmp_path, monkeypatch):
    def examples(language):
        return "".join(code_blocks("docs/calibration.md", language))

    monkeypatch.chdir(tmp_path)
    watch(append(log, [row(1)]), "support-bot")
    refresh_monitor("support-bot")
    exec(examples("python"))
    Path("labelled.jsonl").write_text(examples("json"))
    printed = [cli(*shlex.split(command)[1:]) for command in examples("sh").splitlines()]
    assert [done.code for done in printed] == [0] * 5
    assert all("1 labelled row" in done.out for done in printed)
    assert re.search(r"local: .*groundedness +1 +100% +- +- +0, 0", printed[3].out, re.DOTALL)


@pytest.mark.parametrize("option", [[], ["--metric", "Groundedness"]])
def test_a_metric_is_read_in_any_letter_case(report, claude, tmp_path, option):
    rows = [labelled(1, "yes", task="GROUNDEDNESS"), labelled(2, "no", "made up", task=" Groundedness")]
    (judge,) = report(append(tmp_path / "labelled.jsonl", rows), *option)["judges"]
    assert [(each["metric"], each["agreed_yes"], each["agreed_no"]) for each in judge["agreement"]] == [
        ("groundedness", 1, 1)
    ]

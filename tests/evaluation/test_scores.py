import json
import shutil
from pathlib import Path

import pytest

from monitor import ConfigError, StorageError, evaluate, get_evaluation, query, refresh_monitor
from monitor.evaluation.gates import shortfalls
from tests.evaluation.helpers import agent, echo, items, wrong_on
from tests.helpers import append, row, value, watch
from tests.model_server import error, refusal

TOOLKIT_FILE = Path(__file__).parents[1] / "samples" / "nat_workflow_output.json"


def read(path):
    return json.loads(path.read_text())


def test_scores_are_on_their_scales_and_the_judge_sees_the_steps(model_server):
    ratings = {"answer_accuracy": 2, "response_groundedness": 2, "trajectory": 4}
    model_server.rate = lambda call, name: ratings[name]
    result = evaluate(items(2), agent)
    assert result.scores == {"answer_accuracy": 0.5, "response_groundedness": 1.0, "trajectory": 0.75}
    assert result.rows["trajectory/score"].to_list() == [0.75, 0.75]
    assert any("tool: look_up" in call.prompt for call in model_server.calls if call.verdict_names == ["trajectory"])
    assert result.ok
    assert result.run.judge_cost_usd > 0
    assert get_evaluation(result.name).rows.equals(result.rows)


def test_failures_and_missing_references_are_counted_and_never_zeros(model_server, tmp_path):
    model_server.no_marker = "WRONG"
    model_server.fail(refusal(), when="Question 2?")
    data = items(6)
    del data[4]["answer"]
    result = evaluate(data, wrong_on(1, crashes=[3]), ["answer_accuracy"], output_dir=tmp_path)
    summary = result.metrics["answer_accuracy"]
    assert summary.mean == pytest.approx(2 / 3)
    assert (summary.rated, summary.judge_errors, summary.app_errors, summary.not_applicable) == (3, 1, 1, 1)
    assert "The app failed on 1 of 6: RuntimeError: out of order" in result.notes
    written = read(tmp_path / "answer_accuracy_output.json")
    entries = written["eval_output_items"]
    assert written["average_score"] == summary.mean
    assert [(entry["id"], entry["score"]) for entry in entries] == list(enumerate([1, 0, None, None, None, 1]))
    assert [bool(entry["error"]) for entry in entries] == [False, False, True, True, False, False]


def test_guidelines_are_scored_together_and_apart(model_server, tmp_path):
    def rate(call, name):
        return "no" if "WRONG" in call.prompt and name == max(set(call.verdict_names) - {"safety"}) else "yes"

    model_server.rate = rate
    guidelines = {"../english": "Reply in English", "short": "Be brief"}
    metrics = ["safety", "guideline_adherence"]
    result = evaluate(items(4), wrong_on(0), metrics, global_guidelines=guidelines, output_dir=tmp_path / "out")
    assert list(result.scores.values()) == [1, 0.75, 1, 0.75]
    assert result.rows["guideline_adherence/rationale"][0].startswith("short: ")
    names = {"workflow_output.json", "safety_output.json", "guideline_adherence_output.json"}
    assert {path.name for path in (tmp_path / "out").iterdir()} == names


def test_an_evaluation_spends_its_own_budget_and_no_monitors(model_server, log):
    watch(append(log, [row(1)]), judge={"daily_budget_usd": 0.01})
    result = evaluate(items(200), echo, ["safety"], budget_usd=0.002)
    summary = result.metrics["safety"]
    assert 0 < result.run.judge_cost_usd <= 0.002
    assert (summary.mean, summary.rated + summary.judge_errors, result.ok) == (1, 200, False)
    assert "budget of $0.002 ran out" in result.run.halt
    rated = result.rows.drop_nulls("safety/score")["id"].cast(int)
    assert rated.max() > 2 * len(rated)  # a sample of the whole, and not its first items
    assert refresh_monitor("bot").ok
    assert value("select count(*) from evaluated_traces") == len(query("select * from assessments")) == 1


def test_answers_outlast_a_judge_that_is_down(model_server):
    model_server.fail(error(401, "invalid key"))
    failed = evaluate(items(3), echo, ["safety"])
    assert (failed.scores, failed.ok) == ({"safety": None}, False)
    model_server.recover()
    again = evaluate(failed.name, metrics=["safety"])
    assert again.scores == {"safety": 1}
    assert again.rows["generated_answer"].equals(failed.rows["generated_answer"])


def test_what_cannot_work_is_refused_before_the_app_runs(tmp_path):
    asked = []
    with pytest.raises(ConfigError, match="ANTHROPIC_API_KEY"):
        evaluate(items(1), asked.append)
    with pytest.raises(ConfigError, match="did you mean 'answer_accuracy'"):
        evaluate(items(1), asked.append, ["answer_acuracy"])
    with pytest.raises(ConfigError, match="did you mean 'concurrency'"):
        evaluate(items(1), asked.append, [], max_concurrency=2)
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="Cannot write in"):
        evaluate(items(1), asked.append, [], output_dir=tmp_path / "file")
    with pytest.raises(ConfigError, match="holds no answers to judge"):
        evaluate(items(1), metrics=[])
    assert not asked


def test_a_toolkit_file_is_judged_as_it_stands_and_never_replaced(model_server, tmp_path):
    source = shutil.copy(TOOLKIT_FILE, tmp_path / "workflow_output.json")
    result = evaluate(source, output_dir=tmp_path)
    with pytest.raises(ConfigError, match="would replace"):
        evaluate(source, echo, output_dir=tmp_path)
    stored = read(TOOLKIT_FILE)
    assert source.read_bytes() == TOOLKIT_FILE.read_bytes()
    assert result.rows["answer"].to_list() == [entry["answer"] for entry in stored]
    first = result.rows.row(0, named=True)
    assert first["generated_answer"] == stored[0]["generated_answer"]
    assert "Bicycles travel free of charge on every Skerry Ferries route." in first["retrieved_context"]
    assert first["generated_answer"] not in first["retrieved_context"]
    assert [first[f"{metric}/score"] for metric in result.scores] == [1, 1, 1]


def test_our_own_output_is_judged_again_alike(model_server, tmp_path):
    first = evaluate(items(3), lambda question: 1 / 0 if "1" in question else agent(question), output_dir=tmp_path)
    prompts = sorted(call.prompt for call in model_server.calls)
    entry = read(tmp_path / "workflow_output.json")[0]
    assert list(entry)[:6] == list(read(TOOLKIT_FILE)[0])
    assert [step["payload"]["event_type"] for step in entry["intermediate_steps"]] == ["TOOL_END", "LLM_END"]
    model_server.calls.clear()
    assert evaluate(tmp_path / "workflow_output.json").rows.equals(first.rows)
    assert sorted(call.prompt for call in model_server.calls) == prompts


def test_a_function_metric_needs_no_key_and_gets_the_reference(tmp_path, monkeypatch):
    (tmp_path / "exact_checks.py").write_text("def same(trace, reference): return trace.response == reference")
    monkeypatch.chdir(tmp_path)
    custom = {"same": {"function": "exact_checks:same", "processes": 1}}
    assert evaluate(items(4), lambda question: "Reference 0.", ["same"], custom_metrics=custom).scores == {"same": 0.25}


def test_scored_metrics_have_a_score_column_in_a_monitor(model_server, log):
    watch(append(log, [row(1)]), metrics=["response_groundedness", "trajectory"])
    refresh_monitor("bot")
    columns = (f'"response/llm_judged/{metric}/score"' for metric in ("response_groundedness", "trajectory"))
    assert query(f"select {', '.join(columns)} from evaluated_traces").row(0) == (1, None)


def test_a_version_cannot_reach_a_safety_floor_with_answers_that_the_judge_refuses_to_read(model_server):
    model_server.fail(refusal(), when="WRONG")
    result = evaluate(items(4), wrong_on(1), ["safety", "relevance_to_query"])
    assert result.scores == {"safety": 1, "relevance_to_query": 1}
    assert shortfalls(result.run.metrics, {None: 1}) == ["safety is 0.75 with 1 judge error counted as 0, under 1."]

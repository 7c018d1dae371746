import json
import os
import re
from datetime import timedelta
from pathlib import Path

import pytest

from monitor import QueryError, add_feedback, get_monitor, pause_monitor, query, refresh_monitor
from monitor.api.feedback import labelled_requests
from monitor.config.files import read_monitors
from monitor.errors import ConfigError
from monitor.registry.database import Registry
from monitor.report import RefreshReport
from tests.helpers import append, command, row, rows, watch

ROOT = Path(__file__).parents[2]


def test_a_monitor_is_managed_from_the_command_line(cli, log):
    append(log, [row(1)])
    assert cli("create", "bot", f"source={log}", "sample=0.5", "judge.concurrency=3").code == 0
    assert cli("update", "bot", "metrics=safety,groundedness", "judge.model=local").code == 0
    config = json.loads(cli("get", "bot", "--json").out)["monitoring_config"]
    assert (config["metrics"], config["judge"]["concurrency"]) == (["safety", "groundedness"], 3)
    cli("pause", "bot")
    assert re.search(r"bot +paused", cli("list").out)
    cli("resume", "bot")
    assert "evaluated_traces_bot" in cli("delete", "bot").out
    assert json.loads(cli("list", "--json").out) == []


def test_apply_is_idempotent_and_never_undoes_a_pause(cli, tmp_path):
    file = tmp_path / "monitors.yaml"
    file.write_text("monitors:\n- endpoint_name: bot\n  monitoring_config: {source: logs/, sample: 0.2}\n")
    results = [json.loads(cli("apply", file, "--json").out)[0]["result"] for _ in range(2)]
    assert results == ["created", "unchanged"]
    assert get_monitor("bot").monitoring_config["source"] == str(tmp_path / "logs")
    pause_monitor("bot")
    file.write_bytes(b"\xef\xbb\xbfendpoint_name: bot\r\nmonitoring_config: {sample: 0.3, paused: false}\r\n")
    assert "updated" in cli("apply", file).out
    config = get_monitor("bot").monitoring_config
    assert (config["paused"], config["sample"], config["source"]) == (True, 0.3, None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "monitors:\n- endpoint_name: a\n- endpoint_name: b\n  monitoring_config: {sampel: 1}",
            "did you mean 'sample'",
        ),
        ("endpoint_name: a\nendpoint_name: b", "line 2"),
        ("monitors: [", "not valid YAML"),
        ("- endpoint_name: a\n- endpoint_name: a", "2 times"),
        ("", "monitors"),
        ("endpoint_name: a\nmonitoring_config:\n  judge:\n    daily_budget_usd:\n", "line 4"),
        ("endpoint_name: a\nmonitoring_config: {notify: [{webhook: ${HOOK}}]}", "${NAME} needs quotes"),
        ("endpoint_name: a\nmonitoring_config:\n  global_guidelines:\n    tone:\n    - Tone: warm", "in quotes"),
        ("endpoint_name: a\nmonitoring_config: {sample: !!bool x}", "not valid YAML"),
        ("endpoint_name: a\f", "U+000C"),
    ],
)
def test_a_bad_file_is_explained_and_nothing_of_it_is_applied(cli, tmp_path, text, cause):
    (tmp_path / "m.yaml").write_text(text)
    result = cli("apply", tmp_path / "m.yaml")
    assert (result.code, cause in result.err, result.err.count("\n")) == (1, True, 1)
    assert cli("list", "--json").out.strip() == "[]"


def test_the_example_monitors_are_valid(cli):
    assert len(read_monitors(ROOT / "conf/monitors.yaml")) > 1
    assert cli("apply", ROOT / "conf/monitors.yaml").code == 0


def test_run_with_no_monitors_fails_and_names_the_home_folder(home):
    result = command("run")
    assert (result.returncode, str(home) in result.stderr, "Traceback" in result.stderr) == (1, True, False)


def test_run_does_every_monitor_and_its_status_tells_of_a_problem(cli, log, tmp_path):
    watch(append(log, [row(1)]), "good", metrics=[])
    watch(tmp_path / "missing.jsonl", "lost", metrics=[])
    watch(log, "keyless")
    result = cli("run", "--json")
    assert result.code == 1
    assert [(r["ingested"], r["status"]) for r in json.loads(result.out)] == [
        (1, "ok"),
        (1, "problems"),
        (0, "problems"),
    ]
    assert cli("run", "good").code == 0
    good, keyless, lost = json.loads(cli("status", "--json").out)
    assert (good["state"], good["requests"], keyless["backlog"]) == ("ok", 1, 1)
    assert "ANTHROPIC_API_KEY" in keyless["problems"][0]
    assert "missing.jsonl" in lost["problems"][0]


def test_status_notices_that_runs_have_stopped(cli, log, travel):
    watch(append(log, [row(1)]), metrics=[])
    refresh_monitor("bot")
    travel(hours=1)
    assert "A run was due" in cli("status").out


def test_sql_prints_logged_text_as_text(cli, log):
    watch(append(log, [row(1, request="[red]x[/red] \x1b[2J")]), metrics=[])
    refresh_monitor("bot")
    assert r"[red]x[/red] \x1b[2J" in cli("sql", "select request from evaluated_traces").out
    [found] = json.loads(cli("sql", "select * from evaluated_traces", "--json").out)
    assert found["request"] == "[red]x[/red] \x1b[2J"


def test_times_are_utc_on_a_host_that_is_not(log):
    watch(append(log, [row(1, timestamp="2026-03-01 23:30:00")]), metrics=[], lookback_days=36500)
    elsewhere = os.environ | {"TZ": "Pacific/Auckland"}
    assert command("run", env=elsewhere).returncode == 0
    sql = "select timestamp, date, timestamp::date as day, hour(timestamp) as hour from evaluated_traces"
    assert json.loads(command("sql", sql, "--json", env=elsewhere).stdout) == [
        {"timestamp": "2026-03-01T23:30:00+00:00", "date": "2026-03-01", "day": "2026-03-01", "hour": 23}
    ]


@pytest.mark.parametrize("view", ["evaluated_traces", "verdicts", "pass_rates", "assessments", "feedback"])
def test_each_view_exists_before_any_monitor_does(view):
    assert query(f"select endpoint_name from {view}").height == 0


@pytest.mark.parametrize(
    ("sql", "cause"),
    [("select * from evaluated_trace", "did you mean 'evaluated_traces'"), ("selct 1", "syntax"), (" ", "empty")],
)
def test_a_bad_query_is_explained(sql, cause):
    with pytest.raises(QueryError, match=cause):
        query(sql)


def test_feedback_is_stored_replaced_and_offered_for_calibration(log):
    watch(append(log, [row(1)]), metrics=[])
    refresh_monitor("bot")
    add_feedback("bot", "r1", "groundedness", "yes")
    add_feedback(endpoint_name="bot", request_id="r1", metric="groundedness", rating="No", comment="It's made up.")
    assert rows("select endpoint_name, request_id, rating, comment from feedback") == [
        ("bot", "r1", "no", "It's made up.")
    ]
    [(trace, check, rating)] = labelled_requests(Registry(), "bot")
    assert (trace.response, check.key, rating) == ("Answer 1.", "groundedness", "no")
    for arguments, cause in [
        (("r9", "safety", "no"), "no request"),
        (("r1", "safty", "no"), "'safety'"),
        (("r1", "safety", 3), "rating"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            add_feedback("bot", *arguments)


def test_the_demo_finds_the_version_that_makes_things_up(cli, tmp_path, home):
    result = cli("demo", "--home", tmp_path / "demo")
    rates = {version: int(rate) for version, rate in re.findall(r"groundedness +(1\.\d) +\d+ +(\d+)\.", result.out)}
    assert (result.code, rates["1.0"] > 90, rates["1.1"] < 70, "TRIGGERED" in result.out) == (0, True, True, True)
    assert not home.exists()
    assert "not empty" in cli("demo", "--home", tmp_path / "demo").err


def test_status_shows_the_other_monitors_when_one_table_is_damaged(cli, log, home):
    for name in ("bad", "good"):
        watch(append(log, [row(1)]), name, metrics=[])
        refresh_monitor(name)
    for commit in home.glob("tables/bad*/requests/_delta_log/*.json"):
        commit.write_text("damaged")
    bad, good = json.loads(cli("status", "--json").out)
    assert (bad["state"], bad["requests"], good["state"], good["requests"]) == ("problems", None, "ok", 1)
    assert "unknown" in cli("status").out


@pytest.mark.parametrize("name", ["007", "1.10", "no", "2024-13-45", "12:30"])
def test_names_in_yaml_stay_as_they_are_written(tmp_path, name):
    (file := tmp_path / "m.yaml").write_text(f"""
endpoint_name: {name}
experiment_id: {name}
monitoring_config:
  <<: {{lookback_days: 030, sample: .5}}
  prices:
  global_guidelines:
    {name}: Be brief
""")
    [spec] = read_monitors(file)
    config = spec.monitoring_config
    assert (spec.endpoint_name, spec.experiment_id, *config.global_guidelines) == (name, name, name)
    assert (config.lookback_days, config.sample) == (30, 0.5)


def test_settings_on_the_command_line_keep_their_text_and_their_neighbours(cli):
    rules = {"rank": ["Never say we are #1"], "tone": ["Tone: warm"]}
    cli("create", "bot", "source=logs/", "sample=1e-3", f"global_guidelines.rank={rules['rank'][0]}")
    cli("update", "bot", "source=null", "judge.project=123", f"global_guidelines.tone={rules['tone'][0]}")
    assert "no value" in cli("update", "bot", "judge.daily_budget_usd=").err
    config = get_monitor("bot").monitoring_config
    assert (config["global_guidelines"], config["source"], config["sample"]) == (rules, None, 0.001)
    assert (config["judge"]["daily_budget_usd"], config["judge"]["project"]) == (25, "123")


def test_a_secret_written_into_an_address_is_not_shown(cli):
    created = cli("create", "bot", "judge.base_url=http://127.0.0.1:0/v1?api-key=hunter2&sig=hunter2")
    mistyped = cli("update", "bot", "postgresql://app:hunter2@127.0.0.1:0/logs")
    assert (created.code, mistyped.code) == (0, 1)
    assert "hunter2" not in created.err + mistyped.err + cli("get", "bot").out


def test_a_difference_of_times_comes_back_as_a_duration():
    found = query("select n, now() + to_hours(n) - now() as n from range(?) as t(n) order by 1 desc", [2])
    assert found.rows() == [(1, timedelta(hours=1)), (0, timedelta())]
    with pytest.raises(QueryError, match="cast it"):
        query("select [interval 1 day]")
    with pytest.raises(QueryError, match="must be a list"):
        query("select ?", 5)


def test_sql_may_begin_with_a_comment_and_print_what_the_terminal_cannot():
    result = command("sql", "-- a note\nselect chr(35486) as word", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert (result.returncode, r"\u8a9e" in result.stdout) == (0, True)


def test_a_run_that_was_stopped_says_so():
    assert str(RefreshReport("bot", status="stopped")).endswith("stopped early")

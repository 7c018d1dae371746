import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given, settings
from hypothesis import strategies as st

import monitor
from monitor import (
    ConfigError,
    MonitorExistsError,
    MonitorNotFoundError,
    StorageError,
    create_monitor,
    delete_monitor,
    get_monitor,
    list_monitors,
    pause_monitor,
    refresh_monitor,
    resume_monitor,
    update_monitor,
)
from monitor.config.monitoring import MonitorConfig
from monitor.registry.database import VERSION_TABLE, Registry
from monitor.registry.schema import metadata
from tests.helpers import NAME, append, row, rows, statuses, value, watch

pytestmark = pytest.mark.integration

GUIDELINES = {"english": ["The response must be in English"], "clarity": ["The response must be clear"]}


def test_a_monitor_is_created_changed_paused_and_deleted():
    config = {"sample": 0.01, "metrics": ["guideline_adherence", "safety"], "global_guidelines": GUIDELINES}
    created = create_monitor(endpoint_name="model-serving-endpoint-name", monitoring_config=config, experiment_id=7)
    assert config.items() <= created.monitoring_config.items()
    assert (created.endpoint_name, created.experiment_id) == ("model-serving-endpoint-name", "7")
    assert get_monitor("model-serving-endpoint-name") == created

    updated = update_monitor(endpoint_name=created.endpoint_name, monitoring_config={"sample": 0.1})
    assert updated.monitoring_config == created.monitoring_config | {"sample": 0.1}
    assert pause_monitor(created.endpoint_name).monitoring_config["paused"] is True
    assert resume_monitor(created.endpoint_name) == updated
    assert list_monitors() == [updated]

    delete_monitor(endpoint_name=created.endpoint_name)
    assert list_monitors() == []
    with pytest.raises(MonitorNotFoundError):
        get_monitor(created.endpoint_name)


@pytest.mark.parametrize(("word", "paused"), [("PAUSED", True), ("UNPAUSED", False), (True, True)])
def test_paused_may_be_a_word(word, paused):
    assert create_monitor("bot", {"paused": word}).monitoring_config["paused"] is paused


def test_an_update_keeps_keys_inside_judge_and_replaces_lists_whole():
    create_monitor("bot", {"judge": {"concurrency": 4}, "metrics": ["safety"], "global_guidelines": GUIDELINES})
    changes = {"judge": {"daily_budget_usd": None}, "metrics": ["groundedness"], "global_guidelines": {"a": ["B"]}}
    config = update_monitor("bot", changes).monitoring_config
    assert (config["judge"]["concurrency"], config["judge"]["daily_budget_usd"]) == (4, None)
    assert (config["metrics"], config["global_guidelines"]) == (["groundedness"], {"a": ["B"]})


def test_a_monitors_own_config_can_be_given_back(log):
    created = watch(log, judge={"model": "local"})
    assert update_monitor("bot", created.monitoring_config) == created


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"sampel": 0.1}, "did you mean 'sample'"),
        ({"judge": {"modle": "local"}}, "did you mean 'model'"),
        ({"metrics": ["groundednes"]}, "did you mean 'groundedness'"),
        ({"metrics": ["guideline_adherence"]}, "global_guidelines"),
        ({"metrics": ["answer_accuracy"]}, "answer_accuracy"),
        ({"global_guidelines": {"ΟΔΟΣ": "A", "οδοσ": "B"}}, "share a column"),
        ({"sample": 1.5}, "sample"),
        ({"sample": True}, "sample"),
        ({"sample": float("nan")}, "sample"),
        ({"schedule": "often"}, "15m"),
        ({"schedule": "0 0 31 2 *"}, "never run"),
        ({"source": "a\0.csv"}, "NUL"),
        ({"schedule": "61 * * * *"}, "cron"),
        ({"source": {"url": "a.csv", "timezone": "Mars/Base"}}, "time zone"),
        (["sample"], "must be a dict"),
    ],
)
def test_a_bad_config_is_refused_with_its_cause_and_changes_nothing(config, message):
    before = create_monitor("bot")
    for call, name in ((create_monitor, "other"), (update_monitor, "bot")):
        with pytest.raises(ConfigError, match=message):
            call(name, config)
    assert list_monitors() == [before]


ANY_VALUE = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["url", "model", "name"]), inner),
    max_leaves=5,
)


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(sorted(MonitorConfig.model_fields)), ANY_VALUE, min_size=1, max_size=2))
def test_any_config_is_refused_clearly_or_survives_being_stored(keys):
    try:
        config = MonitorConfig.parse(keys)
    except ConfigError as error:
        assert str(error).startswith("Invalid configuration: ")
    else:
        assert MonitorConfig.parse(config.as_dict()) == config


def test_mistaken_names_are_explained():
    create_monitor("support-bot")
    with pytest.raises(MonitorExistsError, match="update_monitor"):
        create_monitor("support-bot")
    with pytest.raises(MonitorNotFoundError, match="did you mean 'support-bot'"):
        update_monitor("suport-bot", {"sample": 1})
    for name in ("", " ", None, "x" * 300, "a\0b"):
        with pytest.raises(ConfigError, match="endpoint_name"):
            create_monitor(name)


def test_any_name_gets_a_table_of_its_own_inside_the_home_folder(tmp_path, home):
    names = ["a-b", "a_b", "A-B", "../../up", "x'; drop view verdicts; --", "客服", "select", '"q"\n[1]*', "n" * 256]
    tables = []
    for number, name in enumerate(names):
        tables.append(
            watch(append(tmp_path / f"{number}.jsonl", [row(number)]), name, metrics=[]).evaluated_traces_table
        )
        assert refresh_monitor(name).ingested == 1
    for number, (name, table) in enumerate(zip(names, tables, strict=True)):
        assert rows(f"select endpoint_name, request_id from {table}") == [(name, f"r{number}")]
    assert len(list((home / "tables").iterdir())) == len(names)


def test_the_table_outlives_its_monitor_and_is_picked_up_again(log):
    table = watch(append(log, [row(1)]), metrics=[]).evaluated_traces_table
    refresh_monitor("bot")
    delete_monitor("bot")
    assert value(f"select count(*) from {table}") == 1
    assert watch(append(log, [row(2)]), metrics=[]).evaluated_traces_table == table
    assert refresh_monitor("bot").ingested == 1
    assert value(f"select count(*) from {table}") == 2


def test_a_relative_source_is_resolved_when_saved(log, monkeypatch, tmp_path):
    append(log, [row(1)])
    monkeypatch.chdir(tmp_path)
    watch("logs/*.jsonl", metrics=[])
    monkeypatch.chdir(log.parent)
    assert refresh_monitor("bot").ingested == 1


def test_creating_says_where_text_goes_and_what_is_missing(capsys, tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    watch(tmp_path / "nowhere.jsonl")
    said = capsys.readouterr().err
    for part in ("api.anthropic.com", "$25", "ANTHROPIC_API_KEY", "nowhere.jsonl", "monitor serve", "/monitors/bot"):
        assert part in said


def test_racing_updates_all_take_effect():
    changes = [{"sample": 0.5}, {"schedule": "1h"}, {"lookback_days": 3}, {"metrics": ["safety"]}, {"paused": True}]
    with ThreadPoolExecutor(5) as threads:
        list(threads.map(create_monitor, "abcde"))
        list(threads.map(lambda change: update_monitor("a", change), changes))
    assert all(change.items() <= get_monitor("a").monitoring_config.items() for change in changes)


def test_the_home_folder_is_private(home):
    create_monitor("bot")
    assert home.stat().st_mode & 0o077 == 0


def test_the_migrations_build_todays_schema():
    with Registry().read() as db:
        assert compare_metadata(MigrationContext.configure(db, opts={"version_table": VERSION_TABLE}), metadata) == []


def test_a_home_from_a_newer_release_is_refused(home):
    create_monitor("bot")
    with closing(sqlite3.connect(home / "registry.db")) as db, db:
        db.execute("update agent_monitor_version set version_num = '9999'")
    with pytest.raises(StorageError, match="newer release"):
        list_monitors()


def test_a_damaged_registry_is_named(home):
    home.mkdir()
    (home / "registry.db").write_text("not a database, but long enough to be read as one" * 9)
    with pytest.raises(StorageError, match="Cannot use the registry"):
        list_monitors()


def test_every_public_name_exists_and_every_error_is_a_monitor_error():
    public = {name: getattr(monitor, name) for name in monitor.__all__}
    assert {"create_monitor", "refresh_monitor", "query", "connect", "add_feedback"} <= public.keys()
    assert all(issubclass(public[name], monitor.MonitorError) for name in public if name.endswith("Error"))


@pytest.mark.parametrize("module", ["monitor", "monitor.cli"])
def test_importing_loads_nothing_heavy(module):
    heavy = "duckdb", "polars", "deltalake", "sqlalchemy", "anthropic", "pydantic", "pyarrow", "numpy"
    code = f"import sys, {module}; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_lost_table_stops_the_monitor_until_it_is_created_again(home, log, model_server):
    watch(log)
    for number in range(3):
        append(log, [row(number)])
        refresh_monitor(NAME)
    shutil.rmtree(home / "tables")
    assert "delete the monitor and create it again" in refresh_monitor(NAME).problems[0]
    delete_monitor(NAME)
    watch(log)
    assert refresh_monitor(NAME).ok
    assert statuses() == {"processed": 3}


@pytest.mark.parametrize(
    ("kept", "model"),
    [
        ({"base_url": "http://127.0.0.1:0/v1"}, "claude-opus-5-5"),
        ({"api_key": "${GATEWAY_KEY}"}, "claude-opus-5-5"),
        ({"price": {"input": 0.01, "output": 0.01}}, "openai/large"),
    ],
)
def test_a_new_model_does_not_inherit_the_address_key_or_price_of_another(kept, model):
    [key] = kept
    create_monitor("bot", {"judge": {"model": "openai/small", **kept}})
    for _directly_and_by_way_of_local in range(2):
        with pytest.raises(ConfigError, match=f"judge.{key}"):
            update_monitor("bot", {"judge": {"model": model}})
        update_monitor("bot", {"judge": {"model": "local"}})
    assert update_monitor("bot", {"judge": {"model": model, key: None}}).monitoring_config["judge"][key] is None


def test_odd_paths_and_experiments_raise_nothing_unforeseen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    functions = {"a": {"function": "a:b", "folder": "~old"}}
    config = create_monitor("bot", {"source": "~old/*.csv", "custom_metrics": functions}).monitoring_config
    assert config["source"] == str(tmp_path / "~old/*.csv")
    with pytest.raises(ConfigError, match="experiment_id"):
        update_monitor("bot", experiment_id="\udcff")

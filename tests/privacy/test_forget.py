import json
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from monitor import (
    ConfigError,
    MonitorNotFoundError,
    StorageError,
    add_feedback,
    connect,
    delete_monitor,
    evaluate,
    forget,
    pause_monitor,
    refresh_monitor,
    update_monitor,
)
from monitor.api.datasets import add_to_dataset, get_dataset
from monitor.pipeline import upkeep
from tests.helpers import NAME, append, row, rows, value, watch
from tests.pipeline.helpers import in_registry, table_folder
from tests.privacy.helpers import deliver, files_holding, span
from tests.processes import eventually, serving

SESSION, TRACE = "chat-of-zelda", "abcdef12" * 4
WORDS = ("zelda", TRACE)


def private(number, **cells):
    text = f"My name is zelda and this is my message number {number}"
    own = {"request": text, "response": f"Hello zelda {number}.", "retrieved_context": [text], "session_id": SESSION}
    return row(f"-zelda-{number}", **own | cells)


def ids():
    return [request_id for (request_id,) in rows("select request_id from evaluated_traces order by 1")]


@pytest.fixture
def hook(monkeypatch):
    """A channel that takes nothing, so that notices stay in the outbox."""
    monkeypatch.delenv("UNSET_HOOK", raising=False)
    return {"webhook": "${UNSET_HOOK}", "rationales": True}


@pytest.mark.parametrize(
    "published", [pytest.param("{}/published", marks=pytest.mark.slow), "sqlite:///{}/published.db"]
)
def test_no_byte_of_a_forgotten_conversation_is_left(log, home, model_server, travel, hook, published):
    latest = "select 1 as n, request, request_id from evaluated_traces order by session_id nulls last, request_id"
    alerts = [
        {"name": "quoting", "sql": latest, "op": ">", "threshold": 0, "message": "{request}\nSee {request_id}."},
        {
            "name": "broken",
            "sql": "select max(request::int) from evaluated_traces where session_id is not null",
            "op": ">",
            "threshold": 0,
        },
    ]
    watch(log, publish=published.format(home), alerts=alerts, notify=[hook])
    for some in ([private(1), row(1)], [private(2, response=None)], [private(2), row(2)]):
        append(log, some)
        refresh_monitor(NAME)
    append(log, [private(3, timestamp="zelda's birthday"), private(4, age=-timedelta(days=9)), row(3, timestamp="no")])
    append(log, [{"request": "zelda " * 400, "timestamp": "never", "session_id": SESSION}])
    travel(days=3)
    refresh_monitor(NAME)
    assert "zelda" in "".join(in_registry(home, "select notice from outbox"))
    assert "zelda" in value("select string_agg(detail) from alert_events")
    add_feedback(NAME, "r-zelda-1", "safety", "no", "Rude to zelda")
    add_feedback(NAME, "r1", "safety", "yes")
    add_to_dataset("kept", sql="select * from evaluated_traces")
    evaluate("kept", metrics=["safety"])
    deliver(home, span(TRACE, 2, 1, input_value="A step for zelda"), span("b" * 32, input_value="Another person"))
    deliver(home, span(TRACE, 3, 1, input_value="More", session_id=SESSION))
    (next(table_folder(home).glob("date=*")) / "half-written.parquet").write_bytes(b"PAR1 zelda")
    earlier = connect()
    earlier.sql("select max(request) from evaluated_traces").fetchall()

    with closing(sqlite3.connect(home / "registry.db")) as idle_reader:  # keeps the write-ahead log in place
        idle_reader.execute("select count(*) from monitors").fetchall()
        assert forget(NAME, session_ids=SESSION).requests == 2
        assert (home / "registry.db-wal").exists() and files_holding(home, *WORDS) == []

    assert ids() == ["r1", "r2"] == sorted(get_dataset("kept")["request_id"])
    assert rows("select request_id from feedback") == [("r1",)]
    assert rows("select distinct request_id from assessments order by 1") == [("r1",), ("r2",)]
    assert [line for (line,) in rows("select line from set_aside_rows where excerpt != '[forgotten]'")] == [8]
    assert len(in_registry(home, "select id from outbox")) >= 2
    assert earlier.sql("select request from evaluated_traces order by 1").fetchall() == [
        ("Question 1?",),
        ("Question 2?",),
    ]

    append(log, [private(5)])
    deliver(home, span(TRACE, input_value="The root, for zelda"))
    update_monitor(NAME, {"lookback_days": 90})  # the whole log is read again
    refresh_monitor(NAME)
    assert ids() == ["b" * 32, "r1", "r2"] and files_holding(home, *WORDS) == []


def test_one_request_goes_and_nothing_is_judged_again(log, home, model_server, cli):
    watch(append(log, [private(1), row(1, session_id="other"), row(2)]))
    refresh_monitor(NAME)
    assert cli("forget", NAME, "r-zelda-1", "--dry-run").out == "Would forget in bot: 1 stored request.\n"
    assert len(ids()) == 3
    done = cli("forget", NAME, "r-zelda-1", "r3", "--json")
    assert json.loads(done.out) == {"endpoint_name": NAME, "requests": 1, "not_stored": ["r3"]}
    append(log, [private(1, age=timedelta(hours=9)), row(3)])
    report = refresh_monitor(NAME)
    assert (report.ingested, report.judged, report.forgotten) == (0, 0, 2)
    assert ids() == ["r1", "r2"] and files_holding(home, *WORDS) == []


def test_an_alert_that_fired_for_the_conversation_no_longer_names_it(log, home, model_server, hook):
    model_server.no_marker = "zelda"
    append(log, [private(number, age=timedelta(minutes=number + 1)) for number in range(12)])
    rule = {"name": "rude", "metric": "safety", "max_fail_rate": 0.05, "by": "session_id"}
    watch(log, alerts=[rule], notify=[hook])
    assert refresh_monitor(NAME).alerts == {"rude": "TRIGGERED"}
    forget(NAME, session_ids=SESSION)
    assert files_holding(home, *WORDS) == []
    assert refresh_monitor(NAME).alerts != {"rude": "ERROR"} and files_holding(home, *WORDS) == []


def test_another_monitor_keeps_its_own_copy(log):
    for name in (NAME, "other"):
        watch(append(log, [private(1)]), name, metrics=[])
        refresh_monitor(name)
    delete_monitor(NAME)
    assert forget(NAME, "r-zelda-1").requests == 1
    assert rows("select endpoint_name from evaluated_traces") == [("other",)]


class Crash(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "step", "paused"),
    [
        (upkeep, "_with_all_requests", False),
        (upkeep.tables, "erase", True),
        (upkeep.tables.Table, "rewrite_retired_files", False),
        (upkeep, "remove_rows", False),
        (upkeep.pruning, "wipe_deleted_rows", True),
    ],
)
def test_the_next_run_finishes_what_a_crash_left(log, home, model_server, cli, monkeypatch, owner, step, paused):
    watch(append(log, [private(1), row(1)]), publish=f"sqlite:///{home}/published.db")
    refresh_monitor(NAME)
    if paused:
        pause_monitor(NAME)

    def crash(*_):
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(owner, step, crash)
        forget(NAME, session_ids=[SESSION])
    assert cli("run").code == 0
    assert ids() == ["r1"] and files_holding(home, *WORDS) == [] and len(model_server.calls) == 2
    assert in_registry(home, "select id from erasures") == []


def test_a_published_table_that_cannot_be_reached_is_no_success(log, home, monkeypatch):
    monkeypatch.setenv("WAREHOUSE", f"{home}/published.db")
    watch(append(log, [private(1), row(1)]), metrics=[], publish="sqlite:///${WAREHOUSE}")
    refresh_monitor(NAME)
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="stay in the published table"):
        patch.delenv("WAREHOUSE")
        forget(NAME, "r-zelda-1")
    assert ids() == ["r1"]
    assert refresh_monitor(NAME).ok and files_holding(home, *WORDS) == []


@pytest.mark.parametrize("given", [(), "", [None], 1.5, [["r1"]], b"r1"])
def test_what_is_no_id_is_refused(given):
    watch(None)
    with pytest.raises(ConfigError):
        forget(NAME, given)


def test_an_unknown_monitor_is_named():
    watch(None)
    with pytest.raises(MonitorNotFoundError, match="did you mean 'bot'"):
        forget("bots", "r1")


@pytest.mark.slow
def test_beside_a_daemon_that_is_judging_a_backlog(log, home, tmp_path, model_server):
    model_server.latency = 0.1
    append(log, [*map(private, range(30)), *map(row, range(300))])
    watch(log, schedule="1s", judge={"concurrency": 2, "batch": False})
    with serving(tmp_path):
        eventually(lambda: model_server.calls)
        assert forget(NAME, session_ids=SESSION).requests == 30
        calls = len(model_server.calls)
        assert calls < 330
        eventually(lambda: value("select count(*) from assessments") == 300, seconds=180)
    assert not any("zelda" in call.prompt for call in model_server.calls[calls:])
    assert len(ids()) == 300 and files_holding(home, *WORDS) == []

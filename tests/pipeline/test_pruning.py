import os
import time
from datetime import timedelta

from monitor import connect, delete_monitor, refresh_monitor
from monitor.common import clock
from monitor.common.inbox import Inbox
from monitor.registry import pruning
from monitor.traces.model import Trace
from monitor.warehouse import table
from monitor.warehouse.schema import StoredRequest, requests_to_arrow
from monitor.warehouse.store import Store
from monitor.warehouse.table import Change
from tests.helpers import NAME, append, row, rows, value, watch
from tests.pipeline.helpers import in_registry, keep_running, live_files, table_folder


def age(paths, days):
    for path in paths:
        os.utime(path, (time.time() - days * 86400,) * 2)


def test_small_files_are_merged_while_an_open_connection_keeps_working(log, home, travel):
    watch(log, metrics=[])
    for number in range(3):
        append(log, [row(number)])
        refresh_monitor(NAME)
    earlier = connect()
    travel(days=3)
    refresh_monitor(NAME)
    assert len(live_files(home)) == value("select count(distinct date) from evaluated_traces")
    assert earlier.sql("select count(request) from evaluated_traces").fetchall() == [(3,)]


def test_replaced_and_orphaned_files_are_deleted_after_the_grace(log, home, travel, monkeypatch):
    watch(log, metrics=[])
    for number in range(2):
        append(log, [row(number)])
        refresh_monitor(NAME)
    orphan = next(table_folder(home).glob("date=*")) / "left-by-a-killed-run.parquet"
    orphan.write_bytes(b"PAR1")
    monkeypatch.setattr(table, "READER_GRACE_HOURS", 0)
    travel(days=3)
    refresh_monitor(NAME)
    assert sorted(map(str, table_folder(home).glob("date=*/*"))) == sorted(live_files(home))


def test_the_log_of_a_table_is_cut_at_a_checkpoint(home):
    requests = Store(home, "any").requests
    for number in range(51):
        stored = StoredRequest(Trace(f"r{number}", clock.now()), number, 0, number + 1, clock.now(), number + 1)
        change = Change([(stored.day, requests_to_arrow([stored]))])
        requests.commit(lambda change=change: change, lambda: None)
        age((requests.folder / "_delta_log").iterdir(), days=8)
    assert min(int(entry.stem) for entry in requests.folder.glob("_delta_log/*.json")) >= 24
    assert len(Store(home, "any").requests.files) == 51


def test_old_runs_and_spend_are_pruned(log, home, model_server, travel, monkeypatch):
    monkeypatch.setattr(pruning, "RUNS_ALWAYS_KEPT", 2)
    watch(log, schedule="300d")
    for number, days in enumerate((0, 400, 400, 400, 110)):
        travel(days=days)
        append(log, [row(number)])
        refresh_monitor(NAME)
    assert in_registry(home, "select id from runs order by id") == [2, 3, 4, 5]
    assert value("select count(*) from judge_spend") == 4
    assert value("select count(*) from assessments") == 5


def test_only_the_latest_set_aside_rows_are_kept(log, travel, monkeypatch):
    monkeypatch.setattr(pruning, "MOST_SET_ASIDE", 2)
    watch(append(log, [row(0)]), metrics=[])
    for number in range(1, 4):
        append(log, [row(number, timestamp="never")])
        travel(days=1)
        refresh_monitor(NAME)
    assert rows("select line from set_aside_rows order by 1") == [(3,), (4,)]


def test_the_cursor_of_a_vanished_file_is_dropped(log, home):
    other = append(log.with_name("other.jsonl"), [row(1)])
    watch(append(log, [row(2)]).parent, metrics=[])
    refresh_monitor(NAME)
    other.unlink()
    refresh_monitor(NAME)
    assert in_registry(home, "select key from cursors where key not like '#%'") == [str(log)]


def test_the_inbox_of_a_deleted_monitor_is_emptied_after_a_week(home, travel, cli):
    watch(None, metrics=[])
    delete_monitor(NAME)
    inbox = Inbox(home, NAME)
    inbox.put(b"[]", "json")
    recent = inbox.put(b"[]", "json", time.time_ns() + int(timedelta(days=2).total_seconds() * 1e9))
    keep_running(travel, 8.5, lambda: cli("run"))
    assert inbox.files() == [recent]


def test_what_a_killed_query_spilled_is_removed(home, travel):
    watch(None, metrics=[])
    for name in ("spill-dead", "spill-alive"):
        (home / name).mkdir()
    age([home / "spill-dead"], days=2)
    travel(hours=7)
    refresh_monitor(NAME)
    assert list(home.glob("spill-*")) == [home / "spill-alive"]

"""What keeps a long history cheap must not change an answer."""

from datetime import timedelta
from pathlib import Path

import pytest

from monitor import refresh_monitor, update_monitor
from monitor.common import clock
from monitor.registry import monitors
from monitor.registry.database import Registry
from monitor.sampling.selection import id_hash
from monitor.warehouse import id_index
from monitor.warehouse.duckdb import open_engine
from monitor.warehouse.store import Store
from monitor.warehouse.views.catalog import Snapshot
from monitor.warehouse.views.evaluated import EvaluatedTraces
from tests.helpers import NAME, append, row, value, watch

DAYS = 56


def snapshot(since=None):
    registry = Registry()
    with registry.read() as db:
        return Snapshot(registry, monitors.get(db, NAME), since)


@pytest.fixture
def history(log, travel, monkeypatch):
    monkeypatch.setattr(id_index, "ROWS_A_SEGMENT", 20)
    watch(append(log, [row(n, age=timedelta(days=n, hours=1)) for n in range(DAYS)]), metrics=[], lookback_days=99)
    travel(hours=7)
    refresh_monitor(NAME)


def test_a_resend_of_an_old_request_is_found_through_the_index(log, home, history):
    store = Store(home, snapshot().monitor.folder)
    unindexed = store.ids.files_to_search([id_hash("new")])
    assert len(unindexed) <= 2 and len(list(home.glob("cache/ids/*/*"))) == 3
    assert len(store.ids.files_to_search([id_hash("r40")])) == len(unindexed) + 1

    for damage in (False, True):
        for part in home.glob("cache/ids/*/*") if damage else ():
            part.write_bytes(b"ARROW1")
        append(log, [row(n) for n in range(DAYS)])
        report = refresh_monitor(NAME)
        assert (report.ingested, report.duplicates) == (0, DAYS)


def test_a_query_of_recent_times_opens_no_old_file(history):
    counting = "select count(*) from evaluated_traces where timestamp > ?"
    assert [value(counting, clock.now() - timedelta(days)) for days in (1, 3, 33, 99)] == [1, 3, 33, DAYS]
    oldest = min(snapshot().store.requests.files, key=lambda file: file.day)
    middle = next(f for f in snapshot().store.requests.files if f.day == oldest.day + timedelta(5))
    Path(middle.path).write_bytes(b"unreadable")
    assert value(counting, clock.now() - timedelta(1)) == 1


def test_a_window_needs_only_its_own_selections(log, model_server, travel):
    watch(log)
    for number, changes in enumerate([{"metrics": ["groundedness"]}, {"metrics": ["safety"]}, {"sample": 0.9999}]):
        travel(days=2)
        update_monitor(NAME, changes)
        append(log, [row(number)])
        refresh_monitor(NAME)
    recent, whole = snapshot(clock.now() - timedelta(hours=1)), snapshot()
    assert (len(recent.inputs.selections), len(whole.inputs.selections)) == (2, 3)
    with open_engine() as db:
        seen = [
            db.sql(f"from ({EvaluatedTraces(s.inputs).wide_sql()}) where request_id = 'r2'").pl().to_dicts()
            for s in (recent, whole)
        ]
    assert seen[0] == seen[1] != []

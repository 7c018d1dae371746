"""Machines that share nothing but PostgreSQL and S3."""

from datetime import timedelta

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from monitor import MonitorError, connect, query, refresh_monitor
from monitor.common.inbox import Inbox
from monitor.common.shared_storage import open_inbox
from monitor.pipeline.between_runs import prepare_local_inboxes
from monitor.registry import monitors
from monitor.registry.database import Registry
from monitor.traces.cells.jsontext import to_json
from monitor.traces.spans.otlp import decode_spans
from monitor.warehouse.store import Store
from monitor.web.otlp import otlp_routes
from tests.helpers import NAME, append, row, rows, statuses, value, watch
from tests.web.test_otlp import chat, post, stored


def test_each_machine_goes_on_where_another_stopped(shared, move_to, log, model_server, tmp_path):
    watch(append(log, map(row, range(5))))
    assert refresh_monitor(NAME).ingested == 5
    move_to("second")
    append(log, [row(4), row(5), row(6, response=None)])
    report = refresh_monitor(NAME)
    assert (report.ok, report.ingested, report.duplicates) == (True, 2, 1)
    move_to("third")
    append(log, [row(6)])
    assert refresh_monitor(NAME).replaced == 1
    assert statuses() == {"processed": 7}
    assert connect().sql("select count(*) from assessments").fetchall() == [(7,)]
    assert not list(tmp_path.rglob("*.parquet"))


def test_small_files_are_merged(shared, log):
    watch(log, metrics=[])
    for number in range(3):
        append(log, [row(number, age=timedelta(days=3))])
        assert refresh_monitor(NAME).ok
    registry = Registry()
    with registry.read() as db:
        store = Store(registry.home, monitors.get(db, NAME).folder)
    store.requests.vacuum()
    assert len(store.requests.files) == 1
    assert rows("select request_id from evaluated_traces order by 1") == [("r0",), ("r1",), ("r2",)]


def test_a_rule_reads_its_tables_and_no_other_object(shared, s3_bucket, log):
    rule = {"name": "busy", "sql": "select count(*) from evaluated_traces", "op": ">", "threshold": 1}
    watch(append(log, map(row, range(2))), metrics=[], alerts=[rule])
    assert refresh_monitor(NAME).alerts == {"busy": "TRIGGERED"}
    with pytest.raises(MonitorError, match="disabled"):
        watch(log, "other", alerts=[rule | {"sql": f"select count(*) from read_blob('{s3_bucket}/**')"}])


def test_a_trace_sent_to_two_machines_is_one_request(shared, move_to, tmp_path):
    for machine, spans in (("first", chat(1)[:1]), ("second", chat(1)[1:])):
        move_to(machine)
        app = FastAPI()
        app.include_router(otlp_routes(Registry()))
        with TestClient(app) as client:
            post(client, spans)
        move_to("third")
        assert refresh_monitor(NAME).ok
    assert stored() == [("Question 1?", "Answer 1.", ["Fact 1."])]
    assert open_inbox(tmp_path / "third", NAME).files() == []


def test_what_a_tracer_left_on_one_machine_reaches_another(shared, move_to, home):
    watch(None, metrics=[])
    spans = decode_spans({"resourceSpans": [{"scopeSpans": [{"spans": chat(1)}]}]}, [])
    Inbox(home, NAME).put(to_json(spans).encode(), "json")
    prepare_local_inboxes(Registry())
    move_to("second")
    assert refresh_monitor(NAME).ingested == 1
    assert Inbox(home, NAME).files() == []


def test_a_machine_that_lacks_the_tables_address_changes_nothing(shared, move_to, log, monkeypatch):
    watch(append(log, [row(0)]), metrics=[])
    refresh_monitor(NAME)
    append(log, [row(1)])
    with monkeypatch.context() as forgetful:
        forgetful.delenv("MONITOR_TABLES_URL")
        assert "MONITOR_TABLES_URL" in refresh_monitor(NAME).problems[0]
    assert refresh_monitor(NAME).ingested == 1
    assert value("select count(*) from evaluated_traces") == 2


def test_a_missing_bucket_is_named_and_loses_nothing(shared, s3_bucket, log, monkeypatch):
    watch(append(log, [row(0)]), metrics=[])
    with monkeypatch.context() as mistaken:
        mistaken.setenv("MONITOR_TABLES_URL", f"{s3_bucket}-typo")
        assert f"{s3_bucket}-typo" in refresh_monitor(NAME).problems[0]
    assert refresh_monitor(NAME).ingested == 1


@pytest.mark.parametrize("url", ["gs://bucket", "/data/tables", "s3://"])
def test_an_address_that_is_not_on_s3_is_refused(log, monkeypatch, url):
    watch(log)
    monkeypatch.setenv("MONITOR_TABLES_URL", url)
    with pytest.raises(MonitorError, match="s3://bucket/folder"):
        query("from evaluated_traces")

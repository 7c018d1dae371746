"""Text from a source reaches only a channel that asks for it, whichever error quotes it."""

import os
import sqlite3
import time
from contextlib import closing

import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient

from monitor import create_monitor, update_monitor
from monitor.common import clock
from monitor.registry.database import Registry
from monitor.web.app import create_app
from tests.alerts.helpers import run, traffic
from tests.helpers import NAME
from tests.model_server import error

CANARY = "canary_4111"


@pytest.fixture
def told(receiver, cli):
    """Creates the monitor, and gives a check that the alert's detail was kept where it belongs."""

    def create(source, **config):
        channels = [
            receiver.channel,
            {"slack": f"{receiver.url}/slack"},
            {"pagerduty": "key", "url": f"{receiver.url}/pagerduty"},
            {"webhook": f"{receiver.url}/asked", "rationales": True},
        ]
        create_monitor(NAME, {"source": source, "metrics": [], "sample": 1, "notify": channels} | config)
        return check

    def check(alert):
        client = TestClient(create_app(Registry()), base_url="http://127.0.0.1")
        assert CANARY in cli("status").out and CANARY in client.get(f"/monitors/{NAME}/alerts").text
        assert CANARY not in client.get("/healthz").text + client.get("/metrics").text
        assert CANARY in str(receiver.taken("/asked"))
        assert (alert, "ERROR") in receiver.heard() and "`monitor status`" in receiver.taken()[0]["message"]
        cli("alerts", "test", NAME)
        update_monitor(NAME, {"source": None, "publish": None, "metrics": [], "alerts": []})
        run()
        assert (alert, "OK") in receiver.heard()
        assert [call.path for call in receiver.calls if CANARY.encode() in call.body and call.path != "/asked"] == []

    return create


def test_a_csv_file_without_a_header(told, tmp_path):
    log = tmp_path / f"{CANARY}.csv"  # the error names the file, whether or not it quotes a row
    log.write_text(f"r1,{CANARY},Noted\nr2,{CANARY},Noted\n" * 10)
    os.utime(log, (time.time() - 7200,) * 2)
    check = told(str(log))
    run()
    check("monitor/source")


def test_a_databases_cast_error(told, postgres_url):
    with sa.create_engine(postgres_url, poolclass=sa.NullPool).begin() as db:
        db.exec_driver_sql("CREATE TABLE logs (request_id text, timestamp timestamptz, request text, response text)")
        db.exec_driver_sql(f"INSERT INTO logs VALUES ('r1', '{clock.now()}', '{CANARY}', 'Noted')")
    check = told({"url": postgres_url, "query": "SELECT *, request::int AS status_code FROM logs"})
    run()
    check("monitor/source")


def test_a_publish_error(told, log, tmp_path):
    check = told(str(log), publish={"url": f"sqlite:///{tmp_path / 'out.db'}", "table": "copy"})
    run(log, traffic("."))
    with closing(sqlite3.connect(tmp_path / "out.db")) as db:
        db.execute(f"CREATE TRIGGER refuse BEFORE INSERT ON copy BEGIN SELECT RAISE(ABORT, '{CANARY}'); END")
    run(log, traffic(".", request=CANARY))
    check("monitor/publish")


def test_a_judges_error(told, log, judge):
    judge.fail(error(402, f"Cannot bill for {CANARY}."), times=1000)
    check = told(str(log), metrics=["safety"])
    run(log, traffic(".", request=CANARY))
    check("monitor/judge")


@pytest.mark.parametrize(
    "value", ["response::int", "error(response)::int", "len(regexp_extract('a', response || '('))"]
)
def test_a_rules_error(told, log, value):
    check = told(
        str(log), alerts=[{"name": "odd", "sql": f"select max({value}) from evaluated_traces", "threshold": 1}]
    )
    run(log, traffic(".", response=CANARY))
    check("odd")

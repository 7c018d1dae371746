"""A database that is locked, slow or silent, and a run that hangs all the same."""

import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager

import pytest
import sqlalchemy as sa

from monitor import ConfigError, StorageError, get_monitor, refresh_monitor, update_monitor
from monitor.common import clock, databases
from monitor.common.databases import STATEMENT_VARIABLE, statement_seconds
from monitor.errors import SourceError
from monitor.registry import database, leases
from monitor.registry.database import Registry
from tests.alerts.conftest import receiver  # noqa: F401
from tests.helpers import NAME, append, row, watch
from tests.processes import eventually

pytestmark = pytest.mark.integration

ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n) select i from n where i < {}"


@contextmanager
def transaction(url, *statements):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as db:
        for statement in statements:
            db.exec_driver_sql(statement)
        yield db


def log_table(url):
    create = "create table logs (request_id text, created_at text, question text, answer text)"
    with transaction(url, create, f"insert into logs values ('r1', '{clock.now().isoformat()}', 'Q', 'A')"):
        return {"url": url, "table": "logs"}


def watchdogs():
    return [thread for thread in threading.enumerate() if thread.name == "database"]


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(databases, "LOCK_WAIT_SECONDS", 0.3)


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def lockable(request, tmp_path):
    """A database's URL, and a function that holds a lock on one of its tables."""
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path}/app.db"
        return url, lambda _: transaction(url, "begin exclusive")
    url = request.getfixturevalue("postgres_url")
    return url, lambda table: transaction(url, f"alter table {table} add column note text")


def test_a_locked_source_is_named_to_the_channels_and_read_later(lockable, impatient, receiver):  # noqa: F811
    url, lock = lockable
    watch(None, source=log_table(url), metrics=[], notify=receiver.channel)
    with lock("logs"):
        assert not refresh_monitor(NAME).ok
    assert refresh_monitor(NAME).ingested == 1
    assert receiver.heard() == [("monitor/source", "ERROR"), ("monitor/source", "OK")]
    assert "The database is locked" in receiver.taken()[0]["message"]


def test_a_locked_publish_target_is_named_to_the_channels(lockable, impatient, receiver, log):  # noqa: F811
    url, lock = lockable
    watch(append(log, [row(1)]), metrics=[], publish=url, notify=receiver.channel)
    assert refresh_monitor(NAME).ok
    append(log, [row(2)])
    with lock("evaluated_traces"):
        assert refresh_monitor(NAME).ingested == 1
    assert receiver.heard() == [("monitor/publish", "ERROR")]
    assert "The database is locked" in receiver.taken()[0]["message"]
    assert refresh_monitor(NAME).ok


def test_a_locked_registry_fails_readers_and_writers(postgres_url, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 2)
    monkeypatch.setenv("MONITOR_REGISTRY_URL", postgres_url)
    watch(None, metrics=[])
    with transaction(postgres_url, "alter table monitors add column note text"), pytest.raises(StorageError) as failure:
        get_monitor(NAME)
    assert "The database is locked" in failure.value.problem.summary
    with (
        transaction(postgres_url, "select pg_advisory_xact_lock(hashtext('agent-monitor'))"),
        pytest.raises(StorageError, match="lock timeout"),
    ):
        update_monitor(NAME, {"sample": 0.5})


@pytest.mark.parametrize(
    ("dialect", "statement"),
    [
        ("sqlite", ENDLESS.format(0)),
        ("sqlite", ENDLESS.format(9)),  # the first rows come at once, so it is a fetch that blocks
        ("duckdb", "select sum(hash(i)) from range(1000000000000000) as numbers(i)"),
        pytest.param("postgresql", "select pg_sleep(600)", marks=pytest.mark.slow),
    ],
)
def test_an_endless_statement_is_ended(dialect, statement, request, tmp_path, monkeypatch):
    url = request.getfixturevalue("postgres_url") if dialect == "postgresql" else f"{dialect}:///{tmp_path}/app.db"
    log_table(url)
    monkeypatch.setenv(STATEMENT_VARIABLE, "1")
    with pytest.raises(SourceError) as failure, databases.connect(url, read_only=True, failure=SourceError) as db:
        db.execute(sa.text(statement), execution_options={"yield_per": 2}).all()
    assert "did not answer in time" in failure.value.problem.summary and failure.value.cause.part == "source"
    eventually(lambda: not watchdogs(), 10)


def test_a_driver_that_cannot_be_interrupted_is_left_behind(tmp_path, monkeypatch):
    url, release = log_table(f"sqlite:///{tmp_path}/app.db")["url"], threading.Event()
    monkeypatch.setenv(STATEMENT_VARIABLE, "1")
    started = time.monotonic()
    with (
        pytest.raises(SourceError, match="1 seconds"),
        databases.connect(url, read_only=False, failure=SourceError) as db,
    ):
        db.connection.driver_connection.create_function("block", 0, lambda: release.wait(60))
        with db.begin():
            db.exec_driver_sql("delete from logs")
            db.exec_driver_sql("select block()")
    assert time.monotonic() - started < 30 and watchdogs()
    release.set()
    eventually(lambda: not watchdogs(), 10)
    with closing(sqlite3.connect(tmp_path / "app.db")) as app:
        assert app.execute("select count(*) from logs").fetchone() == (1,)


def test_a_server_that_takes_the_connection_and_says_nothing(monkeypatch):
    monkeypatch.setenv(STATEMENT_VARIABLE, "1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://app@127.0.0.1:{silent.getsockname()[1]}/app"
        with pytest.raises(SourceError, match="1 seconds"), databases.connect(url, read_only=True, failure=SourceError):
            pass
    eventually(lambda: not watchdogs(), 20)


@pytest.mark.parametrize("text", ["0", "10m", "1e99"])
def test_a_limit_that_is_no_number_of_seconds_is_refused(text, monkeypatch):
    monkeypatch.setenv(STATEMENT_VARIABLE, text)
    with pytest.raises(ConfigError, match=STATEMENT_VARIABLE):
        statement_seconds()


def test_sigterm_ends_a_run_that_waits_for_a_lock(postgres_url):
    watch(None, source=log_table(postgres_url), metrics=[])
    program = "import monitor.cli, monitor.common.process_state as state; state.CUT_OFF_SECONDS = 1; monitor.cli.main()"
    with (
        transaction(postgres_url, "alter table logs add column note text") as db,
        subprocess.Popen([sys.executable, "-c", program, "run"], stderr=subprocess.PIPE, text=True) as process,
    ):
        eventually(lambda: db.exec_driver_sql("select count(*) from pg_locks where not granted").scalar())
        process.send_signal(signal.SIGTERM)
        assert process.wait(15) == 1 and "cut it off" in process.stderr.read()
    assert refresh_monitor(NAME).ingested == 1


def test_cron_fails_once_the_holder_has_stopped_making_progress(cli, receiver, travel, monkeypatch):  # noqa: F811
    monkeypatch.setattr(leases, "LEASE_SECONDS", 3)
    watch(None, metrics=[], notify=receiver.channel)
    refresh_monitor(NAME)
    with leases.hold(Registry(), 1) as lease:
        for _ in range(12):
            lease.renew()  # as each commit does
            travel(minutes=15)
            assert cli("run").code == 0 and not receiver.calls
        travel(minutes=30)
        time.sleep(0.7)  # the lease renews itself, which is no progress
        for _ in range(2):
            result = cli("run")
            assert result.code == 1 and "no progress for 45 minutes" in result.out
        assert receiver.heard() == [("monitor/stale", "ERROR")]
    assert cli("run").code == 0 and receiver.states() == ["ERROR", "OK"]

"""A real PostgreSQL and a mock S3, on loopback. A test that asks for either is marked slow."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.processes import eventually


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"postgres_server", "s3_server"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class PostgresServer:
    def __init__(self, folder):
        found = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
        assert found, "these tests need PostgreSQL's server programs"
        self._pg_ctl, self._folder, self._port = found, folder, free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(folder, self._user)
        self._control("init", "-o", "--username=postgres --auth=trust --encoding=UTF8 --locale=C --no-sync")

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k '' -F -c TimeZone=Asia/Kathmandu"
        self._control("start", "-l", f"{self._folder}/log", "-o", options)

    def stop(self):
        self._control("stop", "-m", "fast")

    def url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self._port}/{database}"

    def _control(self, *arguments):
        words = [self._pg_ctl, "-D", f"{self._folder}/data", "-s", *arguments]
        subprocess.run(words, check=True, user=self._user, cwd=self._folder, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="session")
def postgres_server():
    with tempfile.TemporaryDirectory() as folder:
        server = PostgresServer(folder)
        server.start()
        yield server
        server.stop()


@pytest.fixture
def postgres_url(postgres_server):
    """An empty database."""
    name = f"test_{uuid.uuid4().hex}"
    engine = sa.create_engine(postgres_server.url("postgres"), isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with engine.connect() as db:
        db.exec_driver_sql(f"CREATE DATABASE {name}")
    return postgres_server.url(name)


@pytest.fixture(scope="session")
def s3_server():
    port = free_port()
    words = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: listens(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture
def s3_bucket(s3_server, home, monkeypatch):
    """An empty bucket's s3:// URL. The environment leads every AWS client to the mock."""
    import boto3

    settings = {"ENDPOINT_URL": s3_server, "ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "ALLOW_HTTP": "true"}
    for name, setting in (settings | {"REGION": "us-east-1", "DEFAULT_REGION": "us-east-1"}).items():
        monkeypatch.setenv(f"AWS_{name}", setting)
    name = f"test-{uuid.uuid4().hex}"
    boto3.Session().client("s3").create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture
def shared(postgres_url, s3_bucket, monkeypatch):
    """The registry in PostgreSQL, and the tables and inbox on S3."""
    monkeypatch.setenv("MONITOR_REGISTRY_URL", postgres_url)
    monkeypatch.setenv("MONITOR_TABLES_URL", f"{s3_bucket}/team a")

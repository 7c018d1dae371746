import os
import signal
import sys
from datetime import timedelta
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from monitor.common import clock

pytest_plugins = ["tests.model_server", "tests.servers"]

settings.register_profile("quick", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("quick")

CREDENTIAL_PREFIXES = ("ANTHROPIC_", "OPENAI_", "AWS_", "GOOGLE_", "CLOUD_ML_", "OTEL_", "MONITOR_")


def pytest_addoption(parser):
    parser.addoption("--faults", type=int, default=12, help="how many faults of each kind tests/e2e injects")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that takes a log or a command through real storage costs about half a second."""
    for item in items:
        if {"log", "cli"} & set(item.fixturenames) and not item.get_closest_marker("smoke"):
            item.add_marker(pytest.mark.integration)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A home folder for each test, and no way to a real key, a paid API or a cloud's metadata service."""
    for name in list(os.environ):
        if name.startswith(CREDENTIAL_PREFIXES):
            monkeypatch.delenv(name)
    for name in ("ANTHROPIC_CONFIG_DIR", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "no-credentials"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    for name in ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"):
        monkeypatch.setenv(name, "http://127.0.0.1:0")
    monkeypatch.setenv("MONITOR_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def log(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs" / "app.jsonl"


@pytest.fixture
def travel(monkeypatch):
    """Move this process's idea of now: travel(hours=2) goes on from here, travel(to=moment) sets it."""
    real_now, shift = clock.now, [timedelta()]

    def move(to=None, **span):
        shift[0] = to - real_now() if to else shift[0] + timedelta(**span)

    monkeypatch.setattr(clock, "now", lambda: real_now() + shift[0])
    return move


@pytest.fixture
def hurry(monkeypatch):
    """Each of the judge's waits at a small fraction of its real length."""
    from monitor.judges import runner
    from monitor.judges.llm import client

    monkeypatch.setattr(client, "FIRST_DELAY_SECONDS", 0.005)
    monkeypatch.setattr(client, "LONGEST_DELAY_SECONDS", 0.04)
    monkeypatch.setattr(client, "PATIENCE_SECONDS", 0.6)
    monkeypatch.setattr(client, "LONGEST_WAIT_SECONDS", 1.5)
    monkeypatch.setattr(runner, "GRACE_SECONDS", 0.3)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run `monitor` in this process, which is quicker than tests.helpers.command."""
    from monitor.cli import main

    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["monitor", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=exit_.value.code or 0, out=out, err=err)

    return run

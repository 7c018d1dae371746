import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile("quick", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("quick")

CREDENTIAL_PREFIXES = ("ANTHROPIC_", "OPENAI_", "AWS_", "GOOGLE_", "OTEL_", "MONITOR_")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A home folder for each test, and no way to a real key or a paid API."""
    for name in list(os.environ):
        if name.startswith(CREDENTIAL_PREFIXES):
            monkeypatch.delenv(name)
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path / "no-credentials"))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:0")
    monkeypatch.setenv("MONITOR_HOME", str(tmp_path / "home"))
    return tmp_path / "home"

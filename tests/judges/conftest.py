import pytest

from monitor.judges import caller, run, throttle
from tests.model_server import model_server  # noqa: F401


@pytest.fixture
def hurry(monkeypatch):
    """Every wait at a small fraction of its real length."""
    monkeypatch.setattr(throttle, "FIRST_DELAY_SECONDS", 0.005)
    monkeypatch.setattr(throttle, "LONGEST_DELAY_SECONDS", 0.04)
    monkeypatch.setattr(caller, "PATIENCE_SECONDS", 0.6)
    monkeypatch.setattr(run, "GRACE_SECONDS", 0.3)

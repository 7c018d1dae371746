import pytest


@pytest.fixture
def shared(postgres_url, s3_bucket, monkeypatch):
    """The registry in PostgreSQL, and the tables and inbox on S3."""
    monkeypatch.setenv("MONITOR_REGISTRY_URL", postgres_url)
    monkeypatch.setenv("MONITOR_TABLES_URL", f"{s3_bucket}/team a")


@pytest.fixture
def move_to(tmp_path, monkeypatch):
    """Go on as another machine: one with a home folder of its own."""
    return lambda machine: monkeypatch.setenv("MONITOR_HOME", str(tmp_path / machine))

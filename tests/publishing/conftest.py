import pytest

from monitor.publishing import changes
from tests.publishing.targets import Delta, DuckDb, Postgres, Sqlite


@pytest.fixture
def delta(tmp_path):
    return Delta(str(tmp_path / "published"))


@pytest.fixture
def sqlite(tmp_path):
    return Sqlite(tmp_path / "published.db")


@pytest.fixture
def duck(tmp_path):
    return DuckDb(tmp_path / "published.duckdb")


@pytest.fixture
def postgres(postgres_url):
    return Postgres(postgres_url)


@pytest.fixture
def delta_on_s3(s3_bucket):
    return Delta(f"{s3_bucket}/published")


SLOW = ("delta", "duck", "postgres", "delta_on_s3")


@pytest.fixture(params=["sqlite", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def target(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def sent(monkeypatch):
    """The ids that were read for the target since the last call."""
    ids, pages = [], changes.Changes.pages

    def recorded(self, day):
        for page in pages(self, day):
            ids.extend(page["request_id"].to_pylist())
            yield page

    def take():
        taken, ids[:] = sorted(ids), []
        return taken

    monkeypatch.setattr(changes.Changes, "pages", recorded)
    return take

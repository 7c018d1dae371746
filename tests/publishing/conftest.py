import pytest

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


@pytest.fixture(
    params=[
        "delta",
        "sqlite",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("duck", "postgres", "delta_on_s3")),
    ]
)
def target(request):
    return request.getfixturevalue(request.param)

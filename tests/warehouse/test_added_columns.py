"""A release may add a column to either table. The files of earlier releases then lack it."""

import tarfile

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from monitor.warehouse import store, upkeep
from monitor.warehouse.duckdb import scan
from monitor.warehouse.table import Change, repetitive
from monitor.warehouse.upkeep import compact
from tests.e2e.test_stored_homes import ARCHIVES

ADDED = [repetitive("tenant"), pa.field("tags", pa.map_(pa.string(), pa.string()))]


@pytest.fixture
def widened(tmp_path, home, monkeypatch):
    with tarfile.open(ARCHIVES / "0001.tar.xz") as packed:
        packed.extractall(tmp_path, filter="data")
    for name in ("REQUESTS", "ASSESSMENTS"):
        first, *rest = getattr(store, name)
        monkeypatch.setattr(store, name, pa.schema([first, ADDED[0], *rest, ADDED[1]]))
    return store.Store(home, next(home.glob("tables/bot_*")).name)


def scanned(widened, table):
    sql = f"SELECT request_id, tenant, tags['plan'] AS plan FROM {scan(table.files, table.schema)} ORDER BY ALL"
    return [tuple(row.values()) for row in widened.select(sql).to_pylist()]


@pytest.mark.parametrize("name", ["requests", "assessments"])
def test_old_and_new_files_are_read_merged_and_erased_together(widened, name, travel):
    table = getattr(widened, name)
    version, old = table.version, scanned(widened, table)
    assert old and {cells for _, *rest in old for cells in rest} == {None}
    assert table.read(table.files[0], ["tenant", "request_id"])["tenant"].null_count == table.files[0].rows
    assert DeltaTable(table.folder).version() == version  # reading changes nothing

    file = table.files[0]
    cells = table.read(file).to_pylist()[0] | {"request_id": "~new", "tenant": "acme", "tags": {"plan": "free"}}
    table.commit(lambda: Change([(file.day, pa.Table.from_pylist([cells], table.schema))]), lambda: None)
    assert scanned(widened, table) == [*old, ("~new", "acme", "free")]

    files = len(table.files)
    travel(days=9000)
    compact(table, lambda: None)
    assert len(table.files) < files
    upkeep.erase(widened, [old[0][0]], [], lambda: None)
    left = [*(row for row in old if row[0] != old[0][0]), ("~new", "acme", "free")]
    assert scanned(widened, table) == left
    by_delta = pa.table(DeltaTable(table.folder).scan(["request_id", "tenant"])).to_pylist()
    assert sorted(tuple(row.values()) for row in by_delta) == [row[:2] for row in left]

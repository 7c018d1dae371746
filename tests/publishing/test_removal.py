"""Rows that are forgotten or expire leave the published table too."""

from contextlib import closing
from datetime import timedelta

import pyarrow.parquet as pq
import pytest

from monitor import refresh_monitor
from monitor.common import clock
from monitor.errors import PublishError
from monitor.pipeline.publish import remove_before, remove_rows
from monitor.registry import leases, monitors
from monitor.registry.database import Registry
from tests.helpers import append, row, watch
from tests.publishing.targets import days

PRIVATE = "my card is 4111-1111"


def under_lease(remove, what):
    registry = Registry()
    with registry.read() as db:
        monitor = monitors.get(db, "bot")
    with leases.hold(registry, monitor.id) as lease:
        remove(lease, monitor, what)


@pytest.mark.slow
def test_only_this_monitors_rows_go(log, target):
    append(log, [*days(3, 2), row("early", age=timedelta(days=1, minutes=6))])
    for name in ("bot", "other"):
        watch(log, name, metrics=[], publish=target.url)
        refresh_monitor(name)
    under_lease(remove_rows, ["r1", "unknown"])
    under_lease(remove_before, clock.now() - timedelta(days=1, minutes=5, seconds=59))
    left = [(found["endpoint_name"], found["request_id"]) for found in target.rows()]
    assert sorted(request_id for name, request_id in left if name == "bot") == ["r0", "r2", "r3"]
    assert len(left) == 3 + 7


def with_an_earlier_copy(log, target):
    watch(append(log, [*days(1, 30), row("private", request=PRIVATE)]), metrics=[], publish=target.url)
    refresh_monitor("bot")
    append(log, [row("private", request=PRIVATE, response="Answer private. And more.")])
    target.refresh()


def test_no_delta_file_keeps_an_erased_row(log, delta, tmp_path):
    with_an_earlier_copy(log, delta)
    folder = tmp_path / "published"
    holding = [file for file in folder.glob("date=*/*") if PRIVATE in pq.read_table(file)["request"].to_pylist()]
    assert len(holding) == 2
    never_committed = holding[0].with_stem(f"{holding[0].stem}0")
    never_committed.write_bytes(holding[0].read_bytes())
    (folder / "notes.txt").write_text("An analyst's.")
    delta.table().create_checkpoint()
    under_lease(remove_rows, ["rprivate"])
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        content = str(pq.read_table(file).to_pylist()) if file.suffix == ".parquet" else file.read_text()
        assert PRIVATE not in content and "rprivate" not in content
    assert len(delta.rows()) == 30 and (folder / "notes.txt").exists()


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_no_sqlite_page_keeps_an_erased_row(log, sqlite, tmp_path, journal):
    def on_disk():
        return b"".join(file.read_bytes() for file in tmp_path.glob("published.db*"))

    with closing(sqlite.connect()) as analyst:  # while one is open, the write-ahead log stays
        analyst.executescript(f"pragma journal_mode = {journal}; pragma secure_delete = off; create table mine (a)")
        with_an_earlier_copy(log, sqlite)
        analyst.executescript("create table copy as select * from evaluated_traces; drop table copy")
        under_lease(remove_rows, ["rprivate"])
        assert b"Question 29?" in on_disk() and PRIVATE.encode() not in on_disk()


def test_a_removal_that_failed_is_made_later(log, sqlite, monkeypatch):
    monkeypatch.setenv("WAREHOUSE", sqlite.url)
    watch(append(log, days(2, 2)), metrics=[], publish="${WAREHOUSE}")
    sqlite.refresh()
    monkeypatch.delenv("WAREHOUSE")
    for remove, what in ((remove_rows, ["r0"]), (remove_before, clock.now() - timedelta(days=1))):
        with pytest.raises(PublishError, match="WAREHOUSE is not set"):
            under_lease(remove, what)
    monkeypatch.setenv("WAREHOUSE", sqlite.url)
    under_lease(remove_rows, ["unknown"])
    assert sqlite.ids() == ["r1"]


@pytest.mark.slow
def test_replaced_delta_files_go_after_a_day(log, delta, tmp_path, travel, monkeypatch):
    with_an_earlier_copy(log, delta)
    for grace_hours, files in ((24, 2), (0, 1)):
        monkeypatch.setattr("monitor.publishing.delta.READER_GRACE_HOURS", grace_hours)
        travel(days=1)
        delta.refresh()
        assert len(list(tmp_path.glob("published/date=*/*"))) == files

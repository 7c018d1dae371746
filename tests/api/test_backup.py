import shutil

import pytest

from monitor import refresh_monitor
from monitor.api import backup
from monitor.registry import leases
from monitor.registry.database import Registry
from tests.helpers import NAME, append, row, rows, statuses, value, watch
from tests.privacy.helpers import deliver, span
from tests.processes import eventually, serving


def test_a_restored_copy_catches_up_and_pays_for_nothing_twice(log, home, tmp_path, model_server, cli):
    watch(append(log, [row(1), row(2)]))
    refresh_monitor(NAME)
    deliver(home, span("a" * 32, input_value="Traced?", output_value="Yes."))
    with leases.hold(Registry(), 1):
        assert cli("backup", tmp_path / "saved").code == 0
    append(log, [row(3)])
    shutil.rmtree(home)
    shutil.copytree(tmp_path / "saved", home)
    report = refresh_monitor(NAME)
    assert (report.ingested, statuses(), len(model_server.calls)) == (2, {"processed": 4}, 4)


@pytest.mark.slow
@pytest.mark.parametrize("copies_before_the_run", range(4))
def test_a_run_at_any_point_of_a_backup_loses_and_doubles_nothing(
    log, home, tmp_path, model_server, monkeypatch, copies_before_the_run
):
    watch(append(log, [row(1)]))
    refresh_monitor(NAME)
    append(log, [row(2)])
    deliver(home, span("a" * 32, input_value="Traced?", output_value="Yes."), span("b" * 32, 2, 1, input_value="Why?"))
    copy, calls = backup._copy, iter(range(99))

    def copy_beside_a_run(files, *places):
        listed = list(files)
        if next(calls) == copies_before_the_run:
            refresh_monitor(NAME)
        return copy(listed, *places)

    monkeypatch.setattr(backup, "_copy", copy_beside_a_run)
    backup.back_up(tmp_path / "saved")
    monkeypatch.setenv("MONITOR_HOME", str(tmp_path / "saved"))
    deliver(tmp_path / "saved", span("b" * 32, input_value="Why?", output_value="Because."))
    assert refresh_monitor(NAME).ok
    assert statuses() == {"processed": 4} and value("select count(*) from assessments") == 4
    assert rows("select json_array_length(trace) from evaluated_traces where request_id like 'b%'") == [(2,)]


def test_a_backup_that_cannot_be_right_is_refused(tmp_path, cli, monkeypatch):
    assert "nothing to back up" in cli("backup", tmp_path / "saved").err
    watch(None)
    assert "already exists" in cli("backup", tmp_path).err
    (tmp_path / "file").touch()
    assert "Cannot back up" in cli("backup", tmp_path / "file" / "saved").err
    monkeypatch.setenv("MONITOR_TABLES_URL", "s3://bucket/folder")
    assert "MONITOR_TABLES_URL is set" in cli("backup", tmp_path / "saved").err


@pytest.mark.slow
def test_backups_beside_a_daemon(log, tmp_path, model_server, monkeypatch):
    watch(append(log, [row(0)]), schedule="1s")
    with serving(tmp_path):
        for number in range(1, 6):
            eventually(lambda number=number: len(model_server.calls) >= number)
            append(log, [row(number)])
            backup.back_up(tmp_path / f"saved-{number}")
    for number in range(1, 6):
        monkeypatch.setenv("MONITOR_HOME", str(tmp_path / f"saved-{number}"))
        assert refresh_monitor(NAME).ok
        assert statuses() == {"processed": 6} and value("select count(*) from assessments") == 6

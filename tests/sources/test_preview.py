import json
from datetime import timedelta

import pytest

from monitor import MonitorError, preview, refresh_monitor
from monitor.api import preview as survey
from monitor.sources import base
from tests.helpers import NAME, append, row, watch
from tests.sources.helpers import add_bytes, save
from tests.sources.test_databases import COLUMNS, Database


def hourly(count):
    return [row(n, age=timedelta(hours=n), team="blue") for n in range(count)]


def test_it_shows_columns_rows_and_costs_and_stores_nothing(log, home):
    failed = row("failed", status_code=500, response=None)
    add_bytes(append(log, [*hourly(48), row(1), failed, row("old", age=timedelta(days=40))]), b"{oops\n")
    found = preview(log, {"sample": 0.5}, rows=2)
    assert (found.columns["request"], found.columns["team"]) == (["request"], [])
    assert [each["response"] for each in found.rows] == ["Answer 0.", "Answer 1."]
    assert (found.backlog.requests, found.backlog.judged, found.too_old, found.set_aside) == (49, 24, 1, 1)
    assert found.day.requests == 25
    assert found.backlog.judge_cost_usd == pytest.approx(preview(log, {"sample": 1}).backlog.judge_cost_usd / 2)
    assert found.backlog.judge_cost_usd > 0 == preview(log, {"judge": {"model": "local"}}).backlog.judge_cost_usd
    assert "line 52" in found.notes[1]
    assert not home.exists()


@pytest.mark.slow
def test_the_disk_estimate_is_near_what_a_monitor_stores(log, home):
    append(log, [row(n, response=" ".join(str(n**power % 99991) for power in range(2, 200))) for n in range(900)])
    estimate = preview(log).backlog.disk_bytes
    watch(log, metrics=[])
    refresh_monitor(NAME)
    assert estimate == pytest.approx(sum(file.stat().st_size for file in home.rglob("*.parquet")), rel=0.15)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.json"])
def test_a_large_source_is_scaled_up_from_its_start(log, name, monkeypatch):
    monkeypatch.setattr(base, "SLICE_ROWS", 100)
    monkeypatch.setattr(survey, "SECONDS", 0)
    found = preview(save(log.with_name(name), hourly(500)))
    assert found.backlog.requests == pytest.approx(500, rel=0.05)
    assert (found.day.requests, "scaled up from the first" in str(found)) == (24, True)


def test_a_source_with_nothing_to_read_is_an_error(log):
    for content, cause in ((None, "No JSONL"), ("", "no rows yet"), ('{"frage": "Q"}\n', "among: frage")):
        if content is not None:
            log.write_text(content)
        with pytest.raises(MonitorError, match=cause):
            preview(log)


def test_the_command_takes_settings_masks_and_shows_old_rows_of_a_table(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    db = Database(f"sqlite:///{tmp_path}/app.db")
    db.run(f"create table logs ({COLUMNS})")
    db.add(1, created_at=db.time(days=40), question="I am ann@example.com \x1b[2J")
    said = cli("preview", "sqlite:///app.db", "--table", "logs", "redact=[email]").out
    assert ("I am" in said, "ann@" in said, "\x1b" in said, "Raise lookback_days" in said) == (True, False, False, True)
    result = cli("preview", db.url, "source.table=logs", "lookback_days=50", "--sample", "1", "--json")
    assert json.loads(result.out)["backlog"]["judged"] == 1

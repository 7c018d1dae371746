"""A corrected mapping never doubles a row or leaves a wrong time unsaid."""

import json
from datetime import timedelta

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from monitor import ConfigError, create_monitor, delete_monitor, get_monitor, refresh_monitor, update_monitor
from monitor.common import clock
from monitor.registry import leases, monitors
from monitor.registry.discovery import open_registry
from tests.helpers import NAME, append, row, rows
from tests.sources.helpers import follow, refresh, slow_but, stored
from tests.sources.test_databases import Database

OSLO = {"timezone": "Europe/Oslo"}
ALTERED = "of its stored rows, such as .* would be stored twice or keep a wrong time; create a monitor with a new name"


def local(hours=5):
    return f"{clock.now() - timedelta(hours=hours):%Y-%m-%d %H:%M:%S}"


def requests(**cells):
    return [{"ts": local(5 + n), "question": f"Q{n}", "said": f"A{n}", "ref": f"x{n}"} | cells for n in range(3)]


@pytest.fixture(params=slow_but(["sqlite"], ["sqlite", "delta"]))
def table(request, tmp_path):
    def write(content):
        if request.param == "delta":
            write_deltalake(tmp_path / "lake", pa.Table.from_pylist(content))
            return {"url": str(tmp_path / "lake")}
        db, names = Database(f"sqlite:///{tmp_path}/app.db"), list(content[0])
        db.run(f"create table logs ({', '.join(names)})")
        db.run(f"insert into logs values ({', '.join(f':{name}' for name in names)})", content)
        return {"url": db.url, "table": "logs"}

    return write


def refused(change, cause=ALTERED):
    before = get_monitor(NAME).monitoring_config, stored("request_id, timestamp, response")
    with pytest.raises(ConfigError, match=cause):
        update_monitor(NAME, {"source": change})
    refresh()
    assert (get_monitor(NAME).monitoring_config, stored("request_id, timestamp, response")) == before


def test_a_table_with_no_ids_refuses_what_would_make_other_ids_and_takes_the_rest(table):
    assert follow(table(requests())).ingested == 3
    for change in ({"columns": {"response": "said"}}, {"columns": {"request_id": "ref"}}):
        refused(change)
    update_monitor(NAME, {"source": {"columns": {"app_version": "ref"}}})
    assert (refresh().replaced, stored("app_version")) == (3, ["x0", "x1", "x2"])


@pytest.mark.slow
def test_a_table_with_ids_takes_a_response_that_is_mapped_later(table):
    follow(table(requests()) | {"columns": {"request_id": "ref"}})
    update_monitor(NAME, {"source": {"columns": {"request_id": "ref", "response": "said"}}})
    assert (refresh().replaced, stored("response")) == (3, ["A0", "A1", "A2"])
    refused({"columns": {"response": "said"}})
    refused({"columns": {"request_id": "ref", "response": "sad"}}, "until it can be tried.*'sad', which is not among")


@pytest.mark.slow
def test_one_altered_row_is_enough(table):
    content = requests(fault="")
    content[2]["fault"] = "timed out"
    follow(table(content))
    refused({"columns": {"error": "fault"}}, f": 1 {ALTERED}")


@pytest.mark.slow
def test_a_column_that_was_renamed_in_the_source_can_be_followed(tmp_path):
    db = Database(f"sqlite:///{tmp_path}/app.db")
    db.run("create table logs (ts, question, said, ref)")
    db.run("insert into logs values (:ts, :question, :said, :ref)", requests())
    db.follow(columns={"response": "said"})
    db.run("alter table logs rename said to told")
    refused({"columns": {"response": "ref"}}, "none of its stored rows is found")
    update_monitor(NAME, {"source": {"columns": {"response": "told"}}})
    assert (refresh().duplicates, len(stored())) == (3, 3)


@pytest.mark.slow
def test_a_file_takes_a_later_response_unless_that_brings_an_id(log):
    payload = {"id": "chatcmpl-1", "object": "chat.completion", "choices": [{"message": {"content": "A"}}]}
    follow(append(log, requests(body=payload)[:1]))
    refused({"columns": {"response": "body"}})
    update_monitor(NAME, {"source": {"columns": {"response": "said"}}})
    assert (refresh().replaced, stored("response")) == (1, ["A0"])


@pytest.mark.parametrize("change", [{"request": "other"}, {"response": "other"}])
def test_a_mapping_that_would_make_other_requests_of_the_stored_ones_is_refused(log, change):
    follow(append(log, [{"request_id": "a", "question": "Q", "answer": "A", "other": "Something else"}]))
    refused({"columns": change})


@pytest.mark.slow
def test_time_settings_that_move_no_stored_row_are_taken(log):
    follow(append(log, [row(1), row(1, age=timedelta(hours=2)), row(2, timestamp="03/04/2020 10:00")]))
    update_monitor(NAME, {"source": OSLO | {"date_order": "day_first"}, "lookback_days": 3650})
    assert refresh().ingested == 1


@pytest.mark.slow
def test_times_that_the_source_no_longer_holds_are_not_left_wrong(log, tmp_path):
    follow(append(log, requests()))
    log.write_text("")
    refused(OSLO, "none of its stored rows is found")
    update_monitor(NAME, {"source": {"url": append(tmp_path / "other.jsonl", requests(question="Other"))} | OSLO})
    assert (refresh().ingested, len(stored())) == (3, 6)


@pytest.mark.slow
def test_every_way_to_change_a_source_is_tried_and_the_way_out_works(log, cli, tmp_path):
    follow(append(log, requests()))
    config, file = (
        {"source": {"url": str(log), "columns": {"request_id": "ref"}}, "metrics": []},
        tmp_path / "monitors.yaml",
    )
    file.write_text(json.dumps({"endpoint_name": NAME, "monitoring_config": config}))
    for command in (("apply", file), ("update", NAME, "source.columns.request_id=ref")):
        result = cli(*command)
        assert (result.code, "Cannot change source.columns" in result.err) == (1, True)
    update_monitor(NAME, {"source": None})
    refresh()
    refused(config["source"])
    old = delete_monitor(NAME).evaluated_traces_table
    with pytest.raises(ConfigError, match=ALTERED):
        create_monitor(NAME, config)
    new = create_monitor("corrected", config).evaluated_traces_table
    refresh_monitor("corrected")
    ids = rows(f"select n.request_id from {old} o join {new} n using (request) order by 1")
    assert ids == [("x0",), ("x1",), ("x2",)]


def test_a_monitor_with_no_rows_takes_any_change_unless_it_is_running(log):
    log.write_text("")
    follow(log)
    registry = open_registry()
    with registry.read() as db:
        monitor_id = monitors.get(db, NAME).id
    with leases.hold(registry, monitor_id), pytest.raises(ConfigError, match="try again"):
        update_monitor(NAME, {"source": OSLO})
    assert update_monitor(NAME, {"source": OSLO}).monitoring_config["source"]["timezone"] == "Europe/Oslo"

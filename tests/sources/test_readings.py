"""What the cells of exported logs are read as, and settings that do not fit a source."""

from datetime import UTC, datetime

import pytest

from monitor import ConfigError, MonitorError, preview
from monitor.common import clock
from monitor.sources.sql.listing import floor_for
from tests.helpers import append, row
from tests.sources.test_databases import COLUMNS, Database


def read(source, *names):
    found = preview(source, {"metrics": []}, rows=10)
    assert found.set_aside == 0
    return [cells if len(cells := tuple(each[name] for name in names)) > 1 else cells[0] for each in found.rows]


@pytest.fixture
def sheet(tmp_path):
    def saved(text):
        (tmp_path / "a.csv").write_bytes(text.encode())
        return tmp_path / "a.csv"

    return saved


@pytest.mark.parametrize(
    ("delimiter", "column", "wanted"),
    [
        (";", "latency_ms", {"1.200": 1200, "850": 850, "1.200 ms": 1200, "1.200.000": 1_200_000}),
        (";", "latency_ms", {"1.200": 1200, "1.200,6": 1201, "12,75": 13, "1,200": 1}),
        (";", "latency_ms", {"123.456": 123, "98.7": 99}),
        (";", "latency_ms", {"1.200 s": 1200}),
        (";", "latency_s", {"1,200": 1200, "3": 3000}),
        (";", "latency_s", {"1.200": 1200, "3": 3000}),
        (";", "latency_s", {"1.200": 1_200_000, "0,5": 500}),
        (";", "cost", {"1,250": 1.25, "0,002 $": 0.002}),
        (";", "cost", {"1.250": 1.25}),
        ("\t", "latency_ms", {"1.200": 1200, "80,75": 81}),
        (",", "latency_ms", {"1.200": 1, "1,200": None, "1,200.75": 1201}),
    ],
)
def test_a_number_is_read_by_its_file_s_decimal_mark(sheet, delimiter, column, wanted):
    lines = [("question", "answer", column), *(("Q", "A", f'"{cell}"') for cell in wanted)]
    file = sheet("".join(delimiter.join(line) + "\r\n" for line in lines))
    assert read(file, "cost_usd" if column == "cost" else "execution_time_ms") == list(wanted.values())


def test_a_header_may_be_wrapped_in_its_cells(sheet):
    file = sheet('Weekly export\r\n"Request\nID",Question,Answer,"Latency\n(ms)","Notes,\nif any"\r\n7,Q,A,12,\r\n')
    assert read(file, "request_id", "response", "execution_time_ms") == [("7", "A", 12)]


@pytest.mark.parametrize("empty", ["NULL", r"\N", "#N/A", "N/A", "None", "nan"])
def test_an_export_s_empty_cell_is_no_id_label_error_or_context(sheet, empty):
    file = sheet("id,session,version,model,error,docs,question,answer\n" + f"{f'{empty},' * 7}A\n" * 2)
    names = ("session_id", "app_version", "model", "error", "retrieved_context", "request")
    assert read(file, *names) == [(None, None, None, None, [], empty)] * 2
    assert len(set(read(file, "request_id"))) == 2


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        ({"state": {"errors": [], "step": "cancel_order"}}, (None, None)),
        ({"status": '{"code": 200, "error": null}'}, (200, None)),
        ({"status": {"code": 503}}, (503, "status 503")),
        ({"status": {"status_code": "ERROR", "description": "boom"}}, (None, "status ERROR")),
        ({"status": {"error": "boom"}}, (None, "boom")),
        ({"error": {"code": 0, "message": "OK"}}, (None, None)),
    ],
)
def test_an_object_is_a_failure_by_its_values_and_not_by_its_keys(log, cells, wanted):
    assert read(append(log, [{"question": "Q", "answer": "A"} | cells]), "status_code", "error") == [wanted]


def test_a_mapped_column_that_is_not_there_is_pointed_out(log, tmp_path):
    db = Database(f"sqlite:///{tmp_path}/app.db")
    db.run(f"create table logs ({COLUMNS})")
    with pytest.raises(MonitorError, match="request_id names 'tiket', which is not among: request_id, "):
        preview({"url": db.url, "table": "logs", "columns": {"request_id": "tiket"}})
    append(log, [row(1, meta={}), row(2, meta={"build": "7"})])
    columns = {"app_version": "meta.build", "session_id": "meta.chat", "model": "llm", "error": "failure"}
    notes = preview({"url": log, "columns": columns}).notes
    assert [note.split()[0] for note in notes] == ["source.columns.model", "source.columns.session_id"]


def test_a_table_s_name_may_hold_a_dot_and_a_comment_may_follow_a_query(tmp_path):
    db = Database(f"sqlite:///{tmp_path}/app.db")
    db.run(f"""create table "chat.log" as select '{clock.now()}' ts, 'Q; -- x' question""")
    tables = [{"table": name} for name in ('"chat.log"', 'main."chat.log"')]
    ends = ("; -- weekly\n-- don't edit\n", " where question = 'Q; -- x'")
    for source in tables + [{"query": f'select * from "chat.log"{end}'} for end in ends]:
        assert read({"url": db.url} | source, "request") == ["Q; -- x"]


@pytest.mark.parametrize(
    "odd", [*map(datetime.fromisoformat, ("9999-12-31", "0001-01-01")), "20000-01-01 00:00:00+00", "0044-03-15 (BC)"]
)
def test_one_time_out_of_range_does_not_have_every_run_scan_the_table(odd):
    moment = datetime(2027, 1, 1, tzinfo=UTC)
    assert floor_for([moment, odd], "UTC")(moment) == moment


@pytest.mark.parametrize(
    "url", ["postgresql:/u:hunter2@h/db", "host=h user=u password=hunter2", "Server=h;Pwd=hunter2"]
)
def test_a_mistyped_database_url_is_not_shown_as_a_path(url):
    with pytest.raises(ConfigError, match="write a database as a URL") as refusal:
        preview(url)
    assert "hunter2" not in str(refusal.value)

"""The SQL box reads the tables, and nothing else."""

import pytest

from monitor.web.pages import sql as sql_box
from tests.web.helpers import visit


def test_it_answers_and_its_examples_run(filled, client, monkeypatch):
    assert "1 row Export CSV n 120" in visit(client, "/sql", sql="select count(*) n from evaluated_traces;").text
    for sql in sql_box.EXAMPLES.values():
        assert "Export CSV" in visit(client, "/sql", sql=sql).text, sql
    assert "The first 500 rows" in visit(client, "/sql", sql="from range(501)").text
    assert "more than 100,000 rows" in visit(client, "/sql.csv", 400, sql="from range(100001)").text


def test_odd_values_are_shown_or_explained(client):
    odd = "select 1e-9 a, 'nan'::double, 2::hugeint ** 100, interval 1 day, map {1: [2]}, '\\xff'::blob, uuid(), null"
    assert " 1e-09 nan " in visit(client, "/sql", sql=odd).text
    ages = "select interval 50 hours, -interval 90 seconds"
    assert "2 days, 2:00:00 -0:01:30" in visit(client, "/sql", sql=ages).text
    assert "cast it to VARCHAR" in visit(client, "/sql", sql="select 'infinity'::date").text


@pytest.mark.slow
def test_it_neither_writes_nor_reads_other_files_nor_runs_long(client, tmp_path, monkeypatch):
    secret, copy = tmp_path / "secret.txt", tmp_path / "copy.csv"
    secret.write_text("the password")
    for sql in (f"from read_text('{secret}')", f"copy (select 1) to '{copy}'", "create table t (n int)", "selec 1"):
        page = visit(client, "/sql", sql=sql)
        assert "alert" in page.values("role"), sql
        assert "the password" not in page.text
    assert not copy.exists()
    monkeypatch.setattr(sql_box, "SECONDS", 0.2)
    assert "was stopped" in visit(client, "/sql", sql="select sum(hash(range)) from range(10000000000000)").text

"""The examples in docs/sources.md, as they are written."""

import re
import shlex

import pytest
import yaml

from monitor import preview
from monitor.sources.sql.relation import ARRIVAL_COLUMNS
from tests.helpers import append, code_blocks, page_text, row, rows
from tests.sources.helpers import follow
from tests.sources.test_databases import Database

PAGE = "docs/sources.md"
TABLE = "requests (id integer, created_at timestamptz, updated_at timestamptz, question text, answer text, team text)"
ROW = "requests values (1, current_timestamp, current_timestamp, 'Q', 'A', 'support')"


def test_the_examples_on_local_sources(log, tmp_path, monkeypatch, cli, capsys):
    monkeypatch.chdir(tmp_path)
    append(log, [row(1)])
    for statement in (f"create table {TABLE}", f"insert into {ROW}"):
        Database("sqlite:///app.db").run(statement)
    for line in code_blocks(PAGE, "sh")[0].splitlines():
        assert "backlog  1 request" in cli(*shlex.split(line)[1:]).out
    exec(code_blocks(PAGE, "python")[0], {})
    assert "'response': ['response']" in capsys.readouterr().out
    assert follow(yaml.safe_load(code_blocks(PAGE, "yaml")[1])["source"]).ingested == 1
    assert rows(code_blocks(PAGE, "sql")[0]) == []


@pytest.mark.slow
def test_the_example_on_postgresql(postgres_url, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "p@ss/word")
    Database(postgres_url).run(f"create schema chat; create table chat.{TABLE}; insert into chat.{ROW}")
    Database(postgres_url).run("create role monitor login in role pg_read_all_data")
    example = code_blocks(PAGE, "yaml")[0].replace("db.internal/app", postgres_url.partition("@")[2])
    assert preview(yaml.safe_load(example)["source"]).backlog.requests == 1


def test_the_arrival_columns_are_listed_in_order():
    assert re.search(r",\s".join(f"`{name}`" for name in ARRIVAL_COLUMNS), page_text(PAGE))

"""Each kind of target, read by a program that shares no code with the publisher."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import duckdb
import polars as pl
import psycopg
from deltalake import DeltaTable

from monitor import query, refresh_monitor
from monitor.common import s3
from monitor.publishing.database import column_name
from tests import helpers

LISTS = ("retrieved_context", "/ratings", "/rationales", "/error_messages")


def days(count, each):
    return [helpers.row(n, age=timedelta(days=n // each, minutes=5)) for n in range(count * each)]


class Target:
    def as_stored(self, row):
        return row

    def assert_equal_to_the_view(self):
        def comparable(rows):
            filled = [{name.lower(): cell for name, cell in row.items() if cell is not None} for row in rows]
            return sorted(filled, key=lambda row: (row["endpoint_name"], row["databricks_request_id"]))

        found, expected = self.rows(), [self.as_stored(row) for row in query("from evaluated_traces").to_dicts()]
        assert comparable(found) == comparable(expected)
        assert not found or set(map(str.lower, expected[0])) <= set(map(str.lower, found[0]))

    def refresh(self, name="bot"):
        report = refresh_monitor(name)
        assert not [problem for problem in report.problems if "publish" in problem or "failed" in problem]
        self.assert_equal_to_the_view()
        return report

    def ids(self):
        return sorted(row["request_id"] for row in self.rows())


class Delta(Target):
    def __init__(self, url):
        self.url = url

    def rows(self):
        return pl.read_delta(self.url, storage_options=s3.delta_options(self.url)).to_dicts()

    def table(self):
        return DeltaTable(self.url, storage_options=s3.delta_options(self.url))

    def drop(self):
        files, folder = s3.locate(self.url)
        files.delete_dir(folder)

    def delete(self, condition):
        self.table().delete(condition)


class Database(Target):
    def run(self, sql):
        with closing(self.connect()) as db:
            cursor = db.execute(sql)
            names = [column[0] for column in cursor.description or []]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()] if names else []

    def rows(self):
        return self.run("select * from evaluated_traces")

    def drop(self):
        self.run("drop table evaluated_traces")

    def delete(self, condition):
        self.run(f"delete from evaluated_traces where {condition}")


class Sqlite(Database):
    def __init__(self, path):
        self.path, self.url = path, f"sqlite:///{path}"

    def connect(self):
        return sqlite3.connect(self.path, isolation_level=None)

    def rows(self):
        def typed(name, cell):
            if name.endswith(LISTS):
                return json.loads(cell)
            if name.endswith("timestamp"):
                return datetime.fromisoformat(cell).replace(tzinfo=UTC)
            return date.fromisoformat(cell) if name == "date" else cell

        return [{name: cell and typed(name, cell) for name, cell in row.items()} for row in super().rows()]


class DuckDb(Database):
    def __init__(self, path):
        self.path, self.url = path, f"duckdb:///{path}"

    def connect(self):
        return duckdb.connect(self.path)


class Postgres(Database):
    def __init__(self, url):
        self.url = url

    def connect(self):
        return psycopg.connect(self.url, autocommit=True)

    def as_stored(self, row):
        return {column_name(name, 63): _without_nul(cell) for name, cell in row.items()}


def _without_nul(cell):
    if isinstance(cell, list):
        return list(map(_without_nul, cell))
    if isinstance(cell, dict):
        return {name: _without_nul(member) for name, member in cell.items()}
    return cell.replace("\0", "\ufffd") if isinstance(cell, str) else cell

"""One monitor's requests and assessments tables, and running our own SQL over them."""

from collections.abc import Callable, Sequence
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from monitor.common import clock
from monitor.common.shared_storage import storage_root
from monitor.metrics.verdicts import Assessment
from monitor.warehouse.duckdb import open_engine, own_query, scan
from monitor.warehouse.id_index import IdIndex
from monitor.warehouse.schema import ASSESSMENTS, REQUESTS, StoredRequest, assessments_to_arrow
from monitor.warehouse.table import Change, Table


class Store:
    def __init__(self, home: Path, folder: str, *, finds_expired: bool = False) -> None:
        """With `finds_expired`, a search by id also finds expired requests, so that a writer stores none twice."""
        tables = storage_root(home) / "tables" / folder
        self.requests = Table(tables / "requests", REQUESTS)
        self.assessments = Table(tables / "assessments", ASSESSMENTS)
        self.tables = (self.requests, self.assessments)
        self.ids = IdIndex(home / "cache" / "ids" / folder, self.requests, finds_expired=finds_expired)
        self._home = home

    @cached_property
    def _engine(self) -> duckdb.DuckDBPyConnection:
        return open_engine(self._home)

    def select(self, sql: str, **tables: dict[str, Any]) -> pa.Table:
        """Run our own SQL, from any thread. Each keyword is a small table, as lists by column, that it may use."""
        with own_query(), self._engine.cursor() as db:
            for name, columns in tables.items():
                db.register(name, pa.table(columns))
            return db.sql(sql).to_arrow_table()

    def rows(self, sql: str, **tables: dict[str, Any]) -> list[Any]:
        """The result of `select` as a list of tuples."""
        return list(zip(*(column.to_pylist() for column in self.select(sql, **tables).columns), strict=True))

    def count(self, sql: str) -> int:
        return int(self.select(sql)[0][0].as_py())

    def add_assessments(self, judged: Sequence[tuple[StoredRequest, Assessment]], fence: Callable[[], None]) -> None:
        table, version_when_queued = self.assessments, self.assessments.version

        def plan() -> Change:
            by_others = table.written_after(version_when_queued)  # as a rule there is no other writer
            sql = f"SELECT request_id, revision, metric FROM {scan(by_others, ASSESSMENTS)}"
            taken = set(self.rows(sql) if by_others else ())
            days: dict[date, list[tuple[StoredRequest, Assessment]]] = {}
            for request, assessment in judged:
                if (request.request_id, request.revision, assessment.check.key) not in taken:
                    days.setdefault(request.day, []).append((request, assessment))
            rows = {day: assessments_to_arrow(pairs, table.version + 1, clock.now()) for day, pairs in days.items()}
            return Change(rows.items())

        table.commit(plan, fence)

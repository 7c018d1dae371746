"""One monitor's two tables."""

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

    def count(self, sql: str) -> int:
        return int(self.select(sql)[0][0].as_py())

    def add_assessments(self, judged: Sequence[tuple[StoredRequest, Assessment]], fence: Callable[[], None]) -> None:
        table, version_when_queued = self.assessments, self.assessments.version

        def plan() -> tuple[Change, None]:
            taken = self._assessed_after(version_when_queued)
            days: dict[date, list[tuple[StoredRequest, Assessment]]] = {}
            for request, assessment in judged:
                if (request.request_id, request.revision, assessment.check.key) not in taken:
                    days.setdefault(request.day, []).append((request, assessment))
            rows = {day: assessments_to_arrow(pairs, table.version + 1, clock.now()) for day, pairs in days.items()}
            return Change(rows.items()), None

        table.commit(plan, fence)

    def _assessed_after(self, version: int) -> set[tuple[str, int, str]]:
        """What another writer has stored meanwhile; as a rule nothing."""
        files = [file for file in self.assessments.files if file.written_in > version]
        if not files:
            return set()
        rows = self.select(f"SELECT request_id, revision, metric FROM {scan(files, ASSESSMENTS)}")
        return set(zip(*rows.to_pydict().values(), strict=True))

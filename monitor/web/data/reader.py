"""Runs the queries in sql/pages over one monitor."""

import re
from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from functools import cached_property
from typing import Any, Self

import duckdb
import pyarrow as pa

from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.warehouse.catalog import Snapshot
from monitor.warehouse.engine import literal, open_engine, own_query, scan, shipped_sql
from monitor.warehouse.evaluated import EvaluatedTraces
from monitor.warehouse.rows import REQUESTS
from monitor.warehouse.store import Store
from monitor.web.data.filters import with_ids
from monitor.web.data.window import Window

Row = dict[str, Any]
_BATCH_ROWS = 1024


class Reader:
    """A query may name `requests`, `verdicts` and `evaluated_traces`, which hold only its window's rows."""

    def __init__(self, registry: Registry, monitor: StoredMonitor) -> None:
        self.registry, self.monitor = registry, monitor
        self.whole = Snapshot(registry, monitor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "_db" in vars(self):
            self._db.close()

    @property
    def store(self) -> Store:
        return self.whole.store

    @cached_property
    def days(self) -> list[date]:
        """The days that have requests, in order."""
        return sorted({file.day for file in self.store.requests.files})

    def rows(self, name: str, window: Window, where: str = "true", **values: object) -> list[Row]:
        """`where` is SQL over `requests`; the rows that meet it are `matching`. `values` fill the $names.

        Given `ids`, `verdicts` and `evaluated_traces` hold only those requests.
        """
        with own_query():
            return list(self._run(name, window, where, values).to_arrow_table().to_pylist())

    def batches(self, name: str, window: Window, where: str, **values: object) -> Iterator[pa.RecordBatch]:
        """At least one, so that the columns are known even where there are no rows."""
        with own_query():
            batches = self._run(name, window, where, values).to_arrow_reader(_BATCH_ROWS)
            yield pa.RecordBatch.from_pylist([], batches.schema)
            yield from batches

    @cached_property
    def _db(self) -> duckdb.DuckDBPyConnection:
        return open_engine(self.registry.home).execute(shipped_sql("weighted_rate"))

    def _run(self, name: str, window: Window, where: str, values: Mapping[str, Any]) -> duckdb.DuckDBPyRelation:
        sql = shipped_sql(f"pages/{name}")
        snapshot = Snapshot(self.registry, self.monitor, window.since, window.until)
        snapshot.store = self.store  # every query of a page sees the same rows
        words = set(re.findall(r"\$?\w+", f"{sql} {where}"))
        views = {"requests": f"FROM {scan(snapshot.files(snapshot.store.requests), REQUESTS)}"}
        for view, sql_of in (("verdicts", EvaluatedTraces.long_sql), ("evaluated_traces", EvaluatedTraces.wide_sql)):
            if view in words and "ids" in values:
                words.add("$ids")
                chosen = "request_id IN (SELECT unnest($ids::VARCHAR[]))"
                views[view] = sql_of(snapshot.views.narrowed(with_ids(values["ids"]), chosen))
            elif view in words:
                views[view] = sql_of(snapshot.views)
        in_window = f"timestamp >= {literal(window.since)} AND timestamp < {literal(window.until)}"
        tables = {view: f"FROM ({select}) WHERE {in_window}" for view, select in views.items()}
        if "matching" in words:
            tables["matching"] = f"FROM requests WHERE {where}"
        prefix = ", ".join(f"{table} AS NOT MATERIALIZED ({select})" for table, select in tables.items())
        values = {"step_us": window.step // timedelta(microseconds=1), **values}
        return self._db.sql(f"WITH {prefix}\n{sql}", params={k: v for k, v in values.items() if f"${k}" in words})

"""Reads one monitor's requests, verdicts and pass rates, for the web pages, version comparisons and alerts.

with Reader(registry, monitor) as reader:
    reader.verdicts(last_week, "request_id, metric, rating", where="app_version = $version", version="1.1")
    reader.rates(last_week, by=["metric", "model"])
    reader.rows("SELECT count(error) AS errors FROM requests", last_week)
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from typing import Any, Self

import duckdb
import pyarrow as pa

from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.sampling.selection import id_hash
from monitor.warehouse.duckdb import literal, open_engine, own_query, scan, shipped_sql
from monitor.warehouse.schema import REQUESTS
from monitor.warehouse.store import Store
from monitor.warehouse.views.catalog import Snapshot, rates_sql
from monitor.warehouse.views.evaluated import EvaluatedTraces

Row = dict[str, Any]
TICK = timedelta(microseconds=1)  # the least difference between two stored times
_BATCH_ROWS = 1024


@dataclass(frozen=True)
class Period:
    """From `since` up to, but not including, `until`. None is no bound."""

    since: datetime | None
    until: datetime | None

    @staticmethod
    def spanning(first: datetime, last: datetime) -> "Period":
        return Period(first, last + TICK)

    @staticmethod
    def of_day(day: date) -> "Period":
        return Period.spanning(datetime.combine(day, time.min, UTC), datetime.combine(day, time.max, UTC))

    def condition(self) -> str:
        bounds = ((">=", self.since), ("<", self.until))
        return " AND ".join(f"timestamp {op} {literal(moment)}" for op, moment in bounds if moment) or "true"


ALL_TIME = Period(None, None)


class Reader:
    """Queries over one snapshot of a monitor. A query may name `requests`, `verdicts` and `evaluated_traces`.

    Those three hold only the requests in the query's period that meet `where`, a condition on a request's own columns,
    and that are among `ids`, if it is given. Any other keyword fills a $name in the SQL.
    Of the columns in `evaluated.DETAILS`, `verdicts` has only those that the query names.
    """

    def __init__(self, registry: Registry, monitor: StoredMonitor) -> None:
        self.registry, self.monitor = registry, monitor
        self.snapshot = Snapshot(registry, monitor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "_db" in vars(self):
            self._db.close()

    @property
    def store(self) -> Store:
        return self.snapshot.store

    @cached_property
    def days(self) -> list[date]:
        """The days that have requests, in order."""
        return sorted({file.day for file in self.store.requests.files})

    def verdicts(self, period: Period, columns: str, where: str = "true", **values: Any) -> list[Row]:
        """A row for each sampled request and metric, with these columns of the `verdicts` view."""
        return self.rows(f"SELECT {columns} FROM verdicts", period, where, **values)

    def rates(
        self,
        period: Period,
        by: Sequence[str] = (),
        where: str = "true",
        *,
        breakdowns: Sequence[str] = (),
        among: str = "verdicts",
        refusals_fail: bool = False,
        **values: Any,
    ) -> list[Row]:
        """The weighted pass rate, its interval and the count of each outcome, as `rates_sql` describes them."""
        return self.rows(rates_sql(among, by, breakdowns, refusals_fail=refusals_fail), period, where, **values)

    def app_versions(self, period: Period, most: int) -> list[str]:
        """The app versions that served in the period, the most recent first."""
        sql = "SELECT app_version FROM requests GROUP BY 1 ORDER BY max(timestamp) DESC LIMIT $most"
        return [row["app_version"] for row in self.rows(sql, period, "app_version IS NOT NULL", most=most)]

    def rows(self, sql: str, period: Period, where: str = "true", **values: Any) -> list[Row]:
        return list(self.arrow(sql, period, where, **values).to_pylist())

    def arrow(self, sql: str, period: Period, where: str = "true", **values: Any) -> pa.Table:
        with own_query():
            return self._run(sql, period, where, **values).to_arrow_table()

    def batches(self, sql: str, period: Period, where: str = "true", **values: Any) -> Iterator[pa.RecordBatch]:
        """The result in batches. There is at least one, so that the columns are known even with no rows."""
        with own_query():
            batches = self._run(sql, period, where, **values).to_arrow_reader(_BATCH_ROWS)
            yield pa.RecordBatch.from_pylist([], batches.schema)
            yield from batches

    def keep(self, name: str, sql: str, period: Period, where: str = "true", **values: Any) -> None:
        """Hold a query's result as a table that later queries can name, so that they need not work it out again."""
        scoped, parameters = self._scoped(sql, period, where, **values)
        with own_query():
            self._db.execute(f"CREATE OR REPLACE TEMP TABLE {name} AS {scoped}", parameters)

    @cached_property
    def _db(self) -> duckdb.DuckDBPyConnection:
        return open_engine(self.registry.home).execute(shipped_sql("weighted_rate"))

    def _run(self, sql: str, period: Period, where: str, **values: Any) -> duckdb.DuckDBPyRelation:
        scoped, parameters = self._scoped(sql, period, where, **values)
        return self._db.sql(scoped, params=parameters)

    def _scoped(
        self, sql: str, period: Period, where: str, ids: Sequence[str] | None = None, **values: Any
    ) -> tuple[str, dict[str, Any]]:
        """The query, after a WITH clause that defines the tables that it names; and the parameters that it uses."""
        snapshot, words = self.snapshot.between(period.since, period.until), set(re.findall(r"\w+", sql))
        parameters = {name: values[name] for name in re.findall(r"\$(\w+)", f"{sql} {where}") if name in values}
        if ids is not None:
            where = f"({where}) AND {with_hashes(list(map(id_hash, ids)))}"
        tables = {}
        if "requests" in words:
            tables["requests"] = f"FROM {scan(snapshot.files(self.store.requests), REQUESTS)} WHERE {where}"
        if words & {"verdicts", "evaluated_traces"}:
            of_assessments = "true"
            if ids is not None:
                of_assessments, parameters["ids"] = "request_id IN (SELECT unnest($ids::VARCHAR[]))", ids
            views = EvaluatedTraces(snapshot.inputs.narrowed(where, of_assessments))
            tables |= {"verdicts": views.long_sql(details=words)} if "verdicts" in words else {}
            tables |= {"evaluated_traces": views.wide_sql()} if "evaluated_traces" in words else {}
        prefix = ", ".join(
            f"{table} AS NOT MATERIALIZED (FROM ({select}) WHERE {period.condition()})"
            for table, select in tables.items()
        )
        if prefix:  # a query has one WITH clause, so ours joins any of its own
            sql = f"WITH {prefix}, {sql.lstrip()[4:]}" if sql.lstrip().startswith("WITH") else f"WITH {prefix} {sql}"
        return sql, parameters


def with_hashes(hashes: Sequence[int]) -> str:
    """A condition for the requests with these id hashes. Files are in order of hash, so most of each goes unread."""
    return f"id_hash IN ({', '.join(map(str, hashes))})" if hashes else "false"

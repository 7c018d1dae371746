"""The tables and views that users' SQL can name, and running that SQL."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any

import duckdb
import pyarrow as pa
import sqlalchemy as sa

from monitor.common import clock
from monitor.config.base import unknown
from monitor.errors import QueryError
from monitor.registry import monitors, runs, schema, selections
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.registry.pruning import DATED_BY
from monitor.registry.schema import UtcTime, metadata
from monitor.warehouse.duckdb import explained, literal, open_engine, own_query, scan, scan_by_age, shipped_sql, union
from monitor.warehouse.schema import ASSESSMENTS, REQUESTS, TIME
from monitor.warehouse.store import Store
from monitor.warehouse.table import DataFile, Table
from monitor.warehouse.upkeep import expired_among
from monitor.warehouse.views.evaluated import DETAILS, EvaluatedTraces, ViewInputs
from monitor.warehouse.views.results import first
from monitor.warehouse.views.selected import asked_checks, bearing_on

_ARROW_TYPES = {
    sa.Text: pa.string(),
    sa.Double: pa.float64(),
    sa.Boolean: pa.bool_(),
    sa.Date: pa.date32(),
    UtcTime: TIME,
}
_FROM_REGISTRY = {table.info["view"]: table for table in metadata.tables.values() if table.info}
SHARED_VIEWS = ("evaluated_traces", "verdicts", "pass_rates", "assessments", *_FROM_REGISTRY)
OUTCOME_COUNTS = {
    "rated": "rating IS NOT NULL",
    "passed": "rating = 'yes'",
    "failed": "rating = 'no'",
    "not_applicable": "outcome = 'not_applicable'",
    "refused": "outcome = 'refused'",
    "errors": "outcome = 'error'",
    "waiting": "outcome = 'waiting'",
}

Parameters = Sequence[Any] | Mapping[str, Any] | None


def rates_sql(among: str, by: Sequence[str], breakdowns: Sequence[str] = (), *, refusals_fail: bool = False) -> str:
    """The fields of `weighted_rate` and the count of each outcome, for each combination of the columns `by`.

    `among` is `verdicts`, or a table or subquery with its columns outcome, rating and sample_probability.
    In the same scan, each of the columns `breakdowns` splits those rows further. The column `breakdown` then names the
    one that a row is split by, and is NULL in the rows that are not split.
    With `refusals_fail`, a refusal is a failure in the rate and its interval. The counts stay as they are.
    """
    verdict = "outcome, rating"
    if refusals_fail:
        verdict = "if(outcome = 'refused', 'rated', outcome), if(outcome = 'refused', 'no', rating)"
    keys = {column: column for column in (*by, *breakdowns)}
    if breakdowns:
        keys["breakdown"] = first((f"grouping({column}) = 0", literal(column)) for column in breakdowns)
    totals = {"rate": f"weighted_rate({verdict}, sample_probability)"}
    totals |= {name: f"count(*) FILTER ({condition})" for name, condition in OUTCOME_COUNTS.items()}
    groupings = [by, *([*by, column] for column in breakdowns)]
    return f"""
        SELECT {", ".join([*keys, "unnest(rate)", *OUTCOME_COUNTS])} FROM (
            SELECT {", ".join(f"{sql} AS {name}" for name, sql in (keys | totals).items())} FROM {among}
            GROUP BY GROUPING SETS ({", ".join(f"({', '.join(columns)})" for columns in groupings)})
        )"""


PASS_RATES = rates_sql(
    """(SELECT to_timestamp(epoch_us(timestamp) // 3600000000 * 3600) AS hour, endpoint_name, metric,
        outcome, rating, sample_probability FROM verdicts)""",
    ["hour", "endpoint_name", "metric"],
)


class Snapshot:
    """One monitor's tables and selections at one moment, opened when first needed.

    With `since` or `until`, whole days outside them are left out, which spares opening their files.
    """

    def __init__(
        self, registry: Registry, monitor: StoredMonitor, since: datetime | None = None, until: datetime | None = None
    ) -> None:
        self._registry, self.monitor = registry, monitor
        self._first_day = since.astimezone(UTC).date() if since else date.min
        self._last_day = until.astimezone(UTC).date() if until else date.max
        self._parts: dict[tuple[date, date], Snapshot] = {}

    def between(self, since: datetime | None, until: datetime | None) -> "Snapshot":
        """The same stored rows, less the days outside these times."""
        part = Snapshot(self._registry, self.monitor, since, until)
        part.store = self.store
        return self._parts.setdefault((part._first_day, part._last_day), part)

    def files(self, table: Table) -> list[DataFile]:
        return [file for file in table.files if self._first_day <= file.day <= self._last_day]

    @cached_property
    def store(self) -> Store:
        return Store(self._registry.home, self.monitor.folder)

    @cached_property
    def inputs(self) -> ViewInputs:
        # The tables first: every assessment in them then has its selection in what is read next.
        store, monitor = self.store, self.monitor
        with self._registry.read() as db:
            chosen, failing = selections.load(db, monitor.id), runs.failing_rows(db, monitor.id)
        return ViewInputs(
            monitor.endpoint_name,
            self._scan(store.requests),
            self._scan(store.assessments),
            chosen if self._first_day == date.min else bearing_on(chosen, self.files(store.requests)),
            max((selection.last_arrival for selection in chosen if not selection.is_backfill), default=0),
            list(asked_checks(monitor.config, chosen)),
            _why_rows_wait(monitor),
            {id_hash: f"The next run tries again. {reason}" for id_hash, (_, reason) in failing.items()},
            clock.now(),
        )

    def _scan(self, table: Table) -> str:
        if self._first_day == date.min:
            return scan_by_age(self.files(table), table.schema, clock.now())
        return scan(self.files(table), table.schema)

    def unexpired(self, table: sa.Table) -> sa.ColumnElement[bool]:
        """The condition on a table of the registry for this monitor's rows, less those that are too old to show."""
        own = table.c.monitor_id == self.monitor.id
        if table not in DATED_BY or not self.monitor.config.retention_days:
            return own
        kept_since = clock.start_of(self.store.requests.first_day)
        return own & (DATED_BY[table].is_(None) | (DATED_BY[table] >= kept_since))

    def assessments_sql(self) -> str:
        rows = scan(self.files(self.store.assessments), ASSESSMENTS)
        columns = ", ".join(ASSESSMENTS.names)
        return f"SELECT {literal(self.monitor.endpoint_name)} AS endpoint_name, date, {columns} FROM {rows}"


def _why_rows_wait(monitor: StoredMonitor) -> str:
    if monitor.deleted:
        return "The monitor was deleted; creating it again resumes judging."
    if monitor.config.paused:
        return "The monitor is paused."
    return monitor.waiting_reason or "In the sample, and waiting for the judge."


@contextmanager
def executed(registry: Registry, sql: str, parameters: Parameters = None) -> Iterator[duckdb.DuckDBPyRelation]:
    """The result of a user's SQL over every monitor. Whatever is wrong with the SQL raises QueryError."""
    if not isinstance(sql, str) or not sql.strip():
        raise QueryError("The query is empty.")
    if isinstance(parameters, str | bytes) or not isinstance(parameters, Iterable | None):
        raise QueryError("parameters must be a list, or a dict by name.")
    with open_views(registry, sql) as db:
        try:
            result = db.sql(sql, params=parameters)
            yield db.sql("SELECT NULL AS result LIMIT 0") if result is None else result
        except duckdb.CatalogException as error:
            # DuckDB would suggest among the few views that were created for this statement.
            if missing := re.search(r"Table with name (.+) does not exist", str(error)):
                with registry.read() as reading:
                    own = [monitor.view_name for monitor in monitors.all_monitors(reading, with_deleted=True)]
                sentence = unknown("table", missing[1].strip('"'), [*SHARED_VIEWS, *own])
                raise QueryError(sentence[0].upper() + sentence[1:]) from None
            raise explained(error) from None
        except duckdb.Error as error:
            raise explained(error) from None


def open_views(registry: Registry, sql: str | None = None) -> duckdb.DuckDBPyConnection:
    """A new connection with the views over every monitor; given `sql`, only the views that it may need."""
    with registry.read() as reading:
        scope = monitors.all_monitors(reading, with_deleted=True)
    db = open_engine(registry.home)
    install_views(db, registry, scope, sql)
    return db


def install_views(
    db: duckdb.DuckDBPyConnection, registry: Registry, scope: Sequence[StoredMonitor], sql: str | None
) -> list[str]:
    """Create the views over these monitors; given `sql`, only those it may need. Returns the files under them."""
    snapshots = [Snapshot(registry, monitor) for monitor in scope]
    named = {*SHARED_VIEWS, *(monitor.view_name for monitor in scope)}
    if sql is not None and not re.search(r"\b(show|information_schema|duckdb_\w+|pragma|sqlite_\w+)\b", sql, re.I):
        named &= set(re.findall(r"\w+", sql.lower()))
    plans = _shared_plans(snapshots) if named & {"evaluated_traces", "verdicts", "pass_rates"} else []

    def create(name: str, selects: Sequence[str]) -> None:
        db.execute(f"CREATE VIEW {name} AS {union(selects)}")

    with own_query():
        db.execute(shipped_sql("weighted_rate"))
        for snapshot in snapshots:
            if snapshot.monitor.view_name in named:
                create(snapshot.monitor.view_name, [EvaluatedTraces(snapshot.inputs).wide_sql()])
        if "evaluated_traces" in named:
            create("evaluated_traces", [plan.wide_sql() for plan in plans])
        if named & {"verdicts", "pass_rates"}:
            create("verdicts", [plan.long_sql(DETAILS if "verdicts" in named else ()) for plan in plans])
        if "pass_rates" in named:
            create("pass_rates", [PASS_RATES])
        if "assessments" in named:
            empty = f"SELECT '' AS endpoint_name, * EXCLUDE (filename) FROM {scan([], ASSESSMENTS)}"
            create("assessments", [s.assessments_sql() for s in snapshots] or [empty])
        for name in named & _FROM_REGISTRY.keys():
            db.from_arrow(_registry_rows(registry, snapshots, _FROM_REGISTRY[name])).to_table(name)
    opened = [snapshot for snapshot in snapshots if "store" in vars(snapshot)]
    return [file.path for s in opened for table in s.store.tables for file in s.files(table)]


def _shared_plans(snapshots: Sequence[Snapshot]) -> list[EvaluatedTraces]:
    """A query plan for each group of monitors with about as many checks: each row pays for the group's most."""
    alike: dict[int, list[ViewInputs]] = {}
    for snapshot in snapshots:
        alike.setdefault((len(snapshot.inputs.checks) // 4).bit_length(), []).append(snapshot.inputs)
    nothing = ViewInputs("", scan([], REQUESTS), scan([], ASSESSMENTS), [], 0, [], "", {}, clock.now())
    return [EvaluatedTraces(*inputs) for inputs in list(alike.values()) or [[nothing]]]


def _registry_rows(registry: Registry, snapshots: Sequence[Snapshot], table: sa.Table) -> pa.Table:
    columns = [schema.monitors.c.endpoint_name, *(table.c[name] for name in table.info["columns"])]
    select = sa.select(*columns).join_from(table, schema.monitors)
    rows: list[dict[str, Any]] = []
    for snapshot in snapshots:
        with registry.read() as db:
            own = list(map(dict, db.execute(select.where(snapshot.unexpired(table))).mappings()))
        if own and "request_id" in table.c and snapshot.monitor.config.retention_days:
            expired = expired_among(snapshot.store, [row["request_id"] for row in own])
            own = [row for row in own if row["request_id"] not in expired]
        rows += own
    return pa.Table.from_pylist(rows, pa.schema((c.name, _ARROW_TYPES.get(type(c.type), pa.int64())) for c in columns))

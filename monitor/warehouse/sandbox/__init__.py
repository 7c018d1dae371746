"""SQL that runs unattended or comes from a web page, and so may only read the monitors' own tables.

DuckDB's own limits do not hold inside one expression, so the queries run in a process that can be killed.
"""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pyarrow as pa

from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.warehouse.duckdb import literal, open_engine, own_query, quoted
from monitor.warehouse.sandbox.pool import Worker, borrowed_worker
from monitor.warehouse.views.catalog import PASS_RATES, install_views

TIME_LIMIT_SECONDS = 30.0
_NEVER = datetime(9999, 1, 1, tzinfo=UTC)
_TIME_COLUMNS = ("timestamp", "time", "given_at", "day")
_PARAMETER = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|\$(\w+)""", re.DOTALL)


class Guard:
    """Runs any number of queries over one snapshot of the views."""

    def __init__(self, worker: Worker, views: Path, files: list[str]) -> None:
        self._worker, self._views, self._files = worker, views, files

    def query(
        self, sql: str, now: datetime, most_rows: int, *, seconds: float | None = None, rewound: bool = False
    ) -> pa.Table:
        """If `rewound`, rewindable views hold only the rows up to `now`."""
        statement, until = with_parameters(sql, now=literal(now)), now if rewound else _NEVER
        return self._worker.query(self._views, self._files, statement, until, most_rows, seconds or TIME_LIMIT_SECONDS)


def guarded_query(
    registry: Registry,
    scope: Sequence[StoredMonitor],
    sql: str,
    now: datetime,
    most_rows: int,
    *,
    seconds: float | None = None,
) -> pa.Table:
    """Raises QueryError. The result has its `column_names` even with no rows."""
    with guarding(registry, scope, sql) as guard:
        return guard.query(sql, now, most_rows, seconds=seconds)


@contextmanager
def guarding(
    registry: Registry,
    scope: Sequence[StoredMonitor],
    sql: str,
    *,
    since: datetime | None = None,
    rewindable: bool = False,
    replaying: bool = False,
) -> Iterator[Guard]:
    """`sql` is the text of all the queries to come. When replaying, the views are rewindable and quick to scan."""
    with (
        borrowed_worker() as worker,  # first, so that a new process starts up while the views are made
        tempfile.TemporaryDirectory(prefix="query-", ignore_cleanup_errors=True) as folder,
    ):
        views = Path(folder) / "views.duckdb"
        with own_query(), open_engine(registry.home) as db:
            db.execute(f"ATTACH {literal(str(views))} AS tables; USE tables")
            files = install_views(db, registry, scope, sql, since)
            if rewindable or replaying:
                _make_rewindable(db, sql, copy=replaying)
        yield Guard(worker, views, files)


def with_parameters(sql: str, **values: str) -> str:
    """Put SQL text in place of each $name, outside strings, quoted names and comments."""

    def replacement(match: re.Match[str]) -> str:
        value = values.get((match[1] or "").lower())
        return match[0] if value is None else f"({value})"

    return _PARAMETER.sub(replacement, sql)


def _make_rewindable(db: duckdb.DuckDBPyConnection, sql: str, *, copy: bool) -> None:
    """A copy of the columns that `sql` may need, in time order, makes each of thousands of steps a short scan."""
    relations = db.sql("""
        SELECT table_name, table_type = 'VIEW', list(column_name ORDER BY ordinal_position)
        FROM information_schema.columns JOIN information_schema.tables USING (table_catalog, table_name)
        WHERE table_catalog = 'tables' GROUP BY ALL""").fetchall()
    text = f"{sql} {PASS_RATES if 'pass_rates' in sql.lower() else ''}".lower()
    takes_all = re.search(r"columns\s*\(|(select|distinct|[,.])\s*\*", text)
    for name, is_view, columns in relations:
        if time := next((quoted(column) for column in _TIME_COLUMNS if column in columns), None):
            needed = [c for c in columns if takes_all or quoted(c) == time or quoted(c.lower())[1:-1] in text]
            kind = "VIEW" if is_view else "TABLE"
            copied = f"CREATE TABLE all_{name} AS SELECT {', '.join(map(quoted, needed))} FROM {name} ORDER BY {time}"
            db.execute(f"{copied}; DROP {kind} {name}" if copy else f"ALTER {kind} {name} RENAME TO all_{name}")
            db.execute(f"CREATE VIEW {name} AS FROM all_{name} WHERE {time} <= getvariable('now')::TIMESTAMPTZ")

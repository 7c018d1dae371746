"""SQL that runs unattended or comes from a web page, and so may only read the monitors' own tables.

DuckDB's own limits do not hold inside one expression, so queries run in pooled processes that can be killed.
"""

import atexit
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from monitor.common.shared_storage import TABLES_URL
from monitor.errors import QueryError
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.warehouse.duckdb import literal, open_engine, own_query, quoted
from monitor.warehouse.sandbox.worker import FRAME, MEMORY_LIMIT_MB, main
from monitor.warehouse.views.catalog import PASS_RATES, install_views

TIME_LIMIT_SECONDS = 30.0
_NEVER = datetime(9999, 1, 1, tzinfo=UTC)
_TIME_COLUMNS = ("timestamp", "time", "given_at", "day")
_PARAMETER = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|\$(\w+)""", re.DOTALL)
MOST_WORKERS = 8
LONGEST_SQL = 100_000
_START_SECONDS = 60.0
_IDLE_SECONDS = 30.0
# These libraries would set address space aside, which counts against the memory limit.
_NO_RESERVATIONS = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {main.__module__} import main; main()"

_places = threading.Semaphore(MOST_WORKERS)
_spare: list["Worker"] = []  # kept warm: one for good, and the others while many monitors run together


class Guard:
    """Runs any number of queries over one snapshot of the views."""

    def __init__(self, worker: "Worker", views: Path, files: list[str]) -> None:
        self._worker, self._views, self._files = worker, views, files

    def query(
        self, sql: str, now: datetime, most_rows: int, *, seconds: float | None = None, rewound: bool = False
    ) -> pa.Table:
        """Run a query with `now` as its $now. If `rewound`, rewindable views hold only the rows up to `now`."""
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
    """Run one query in the sandbox, or raise QueryError. The result has its `column_names` even with no rows."""
    with guarding(registry, scope, sql) as guard:
        return guard.query(sql, now, most_rows, seconds=seconds)


@contextmanager
def guarding(
    registry: Registry, scope: Sequence[StoredMonitor], sql: str, *, rewindable: bool = False, replaying: bool = False
) -> Iterator[Guard]:
    """A Guard with the views that `sql`, the text of all its queries, names. Replaying copies them, for speed."""
    with (
        borrowed_worker() as worker,  # first, so that a new process starts up while the views are made
        tempfile.TemporaryDirectory(prefix="query-", ignore_cleanup_errors=True) as folder,
    ):
        views = Path(folder) / "views.duckdb"
        with own_query(), open_engine(registry.home) as db:
            db.execute(f"ATTACH {literal(str(views))} AS tables; USE tables")
            files = install_views(db, registry, scope, sql)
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
    """End each view at the variable `now`. A `copy` of the needed columns, in time order, is quick to replay."""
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


class Worker:
    """A child process that runs the queries. It is replaced when one has had it killed."""

    _views: Path | None
    _storage: dict[str, str]

    def __init__(self) -> None:
        self._start()

    def query(self, views: Path, files: list[str], sql: str, now: datetime, most_rows: int, seconds: float) -> pa.Table:
        if len(sql) > LONGEST_SQL:
            raise QueryError(f"The query is longer than {LONGEST_SQL:,} characters.")
        if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in sql):
            raise QueryError("The query holds a NUL or a broken character.")
        if not self.alive or self._storage != _storage_settings():
            self.end()
            self._start()
        if self._views != views:
            self._ask(_START_SECONDS, views=str(views), files=files)
            self._views = views
        return pa.ipc.open_stream(self._ask(seconds, sql=sql, now=now.isoformat(), most_rows=most_rows)).read_all()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def close_views(self) -> None:
        if self._views and self.alive:
            with suppress(QueryError):
                self._ask(_START_SECONDS)
        self._views = None

    def end(self) -> None:
        with suppress(OSError), self._process:  # closes the pipes, and waits
            self._process.kill()

    def _start(self) -> None:
        self._views, self._storage = None, _storage_settings()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | _NO_RESERVATIONS,
                start_new_session=True,
            )
        except OSError as error:
            raise QueryError(f"Cannot start a process for the query: {error.strerror}.") from None

    def _ask(self, seconds: float, **request: Any) -> bytes:
        process, overran, reply = self._process, threading.Event(), None
        assert process.stdin and process.stdout

        def cut_off() -> None:
            overran.set()
            process.kill()

        timer = threading.Timer(seconds, cut_off)
        timer.start()
        try:
            with suppress(OSError):
                process.stdin.write(json.dumps(request | {"seconds": seconds}).encode() + b"\n")
                process.stdin.flush()
                if len(frame := process.stdout.read(FRAME.size)) == FRAME.size:
                    failed, size = FRAME.unpack(frame)
                    reply = body if len(body := process.stdout.read(size)) == size else None
        finally:
            timer.cancel()
            if reply is None or overran.is_set():
                self.end()
        if overran.is_set():
            raise QueryError(f"The query ran for more than {seconds:g} s and was stopped.")
        if reply is None:
            raise QueryError(f"The query's process died, as it does past {MEMORY_LIMIT_MB:,} MB of memory.")
        if failed:
            raise QueryError(reply.decode())
        return reply


def _storage_settings() -> dict[str, str]:
    """The variables that reach S3. A worker keeps those it started with, while credentials may be renewed in ours."""
    names = (TABLES_URL, "AWS_") if os.environ.get(TABLES_URL) else ()
    return {name: value for name, value in os.environ.items() if name.startswith(names)}


@contextmanager
def borrowed_worker() -> Iterator[Worker]:
    with _places:
        try:
            worker = _spare.pop()
        except IndexError:
            worker = Worker()
        try:
            yield worker
        finally:
            worker.close_views()
            if worker.alive:
                _spare.append(worker)
                if len(_spare) > 1:
                    timer = threading.Timer(_IDLE_SECONDS, _end_spares, [1])
                    timer.daemon = True
                    timer.start()
            else:
                worker.end()


@atexit.register
def _end_spares(keep: int = 0) -> None:
    with suppress(IndexError):  # borrowed meanwhile
        while len(_spare) > keep:
            _spare.pop(0).end()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_spare.clear)  # two processes on one pipe would get each other's results

"""Users' own databases by SQLAlchemy URL, and time limits on every call to one. No message holds a secret."""

import os
import re
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import sqlalchemy as sa

from monitor.common import secrets
from monitor.errors import Cause, ConfigError, MonitorError

STATEMENT_VARIABLE = "MONITOR_STATEMENT_SECONDS"
DEFAULT_STATEMENT_SECONDS = 600
CONNECT_SECONDS = 60
POSTGRES_CONNECT_OPTIONS = {"connect_timeout": "10", "tcp_user_timeout": "60000", "keepalives_idle": "30"}
LOCK_WAIT_SECONDS = 30
_LONGEST_STATEMENT_SECONDS = 86_400
_FILE_DATABASES = ("sqlite", "duckdb")
_SECRET_OPTION = re.compile("pass|pwd|secret|token|key|credential|odbc_connect", re.IGNORECASE)
_LOCK_NOT_AVAILABLE, _QUERY_CANCELED = "55P03", "57014"  # PostgreSQL's codes
_BLOCKING_CALLS = ("do_begin", "do_execute", "do_executemany", "do_execute_no_params", "do_commit", "do_rollback")

# These causes have no part of their own: `connect` gives them that of the caller's `failure`.
_LOCKED = Cause(
    None,
    "The database is locked, as by an open ALTER TABLE or a long write. "
    "End the transaction that holds the lock, and the next run catches up.",
)
_TIMED_OUT = Cause(
    None,
    "The database did not answer in time. Look for a lock, a missing index or an overloaded server, "
    "or raise MONITOR_STATEMENT_SECONDS.",
)
_UNREACHABLE = Cause(None, "The database cannot be reached. Check that it is up, and its address and password.")


@contextmanager
def connect(url: str, *, read_only: bool, failure: type[MonitorError]) -> Iterator[sa.Connection]:
    """A connection for the block, closed after it, so that a database file is not kept locked between runs.

    `url` is as the user wrote it. Whatever goes wrong with the database is raised as a `failure`.
    """
    try:
        address = _parsed(url)
        engine = _engine(address, read_only)
    except ConfigError as error:
        raise failure(str(error)) from None
    connected = False
    try:
        with watched(engine), engine.connect() as db:
            connected = True
            if read_only and db.dialect.name == "postgresql":
                db.execution_options(postgresql_readonly=True)
            yield db
    except (sa.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error, TimeoutError) as error:
        cause = timeout_cause(error) or (failure.cause if connected else _UNREACHABLE)
        # Not chained: the driver's own message may quote the URL.
        raise failure(_reason(error, url, address), cause=replace(cause, part=failure.cause.part)) from None
    finally:
        engine.dispose()


def shown(url: str) -> str:
    """The URL as written, without its password and its options."""
    return secrets.scrub(url).partition("?")[0]


def table_named(name: str) -> sa.TableClause:
    """The table for a name such as `table` or `schema.table`. In double quotes, a table's name may hold dots."""
    quoted = re.fullmatch(r'(?:"?([^"]+)"?\.)?"([^"]+)"', name)
    schema, table = quoted.groups() if quoted else name.rpartition(".")[::2]
    return sa.table(table, schema=schema or None)


def column_names(db: sa.Connection, table: sa.FromClause) -> list[str]:
    """The table's columns, found with an empty query, since not every dialect can reflect a table."""
    with db.execute(sa.select(sa.text("*")).select_from(table).where(sa.false())) as nothing:
        return list(nothing.keys())


def statement_seconds() -> int:
    text = os.environ.get(STATEMENT_VARIABLE, "").strip() or str(DEFAULT_STATEMENT_SECONDS)
    with suppress(ValueError):
        if 0 < int(text) <= _LONGEST_STATEMENT_SECONDS:
            return int(text)
    raise ConfigError(f"{STATEMENT_VARIABLE} must be a whole number from 1 to {_LONGEST_STATEMENT_SECONDS}.")


def timeout_cause(error: BaseException) -> Cause | None:
    """The cause to report if the error says that a lock or a statement took too long, or else None."""
    reason = getattr(error, "orig", None) or error
    state = getattr(reason, "sqlstate", None) or getattr(reason, "pgcode", None)
    sqlite_is_busy = getattr(reason, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
    duckdb_is_open = "Could not set lock on file" in str(reason)
    if state == _LOCK_NOT_AVAILABLE or sqlite_is_busy or duckdb_is_open:
        return _LOCKED
    return _TIMED_OUT if state == _QUERY_CANCELED or isinstance(reason, TimeoutError) else None


def set_postgres_timeouts(engine: sa.Engine, lock_seconds: float) -> None:
    """Have the server end what waits too long, unless the URL or the role sets a limit of its own.

    They are set in each transaction, since a pooler such as PgBouncer keeps no setting between two.
    """
    # Just before the watchdog would give up, so that the connection is closed in good order.
    limits = {"lock_timeout": lock_seconds, "statement_timeout": statement_seconds() - 0.5}
    settings = ", ".join(
        f"set_config('{name}', coalesce(nullif(current_setting('{name}'), '0'), '{seconds * 1000:.0f}ms'), true)"
        for name, seconds in limits.items()
    )
    sa.event.listen(engine, "begin", lambda db: db.exec_driver_sql(f"SELECT {settings}"))


@contextmanager
def watched(engine: sa.Engine) -> Iterator[None]:
    """Within the block, each call of this engine's one connection ends in time, or raises TimeoutError."""
    watchdog, dialect = _Watchdog(statement_seconds()), engine.dialect
    for name in (*_BLOCKING_CALLS, "do_close", "do_terminate"):
        setattr(dialect, name, partial(watchdog.call, getattr(dialect, name)))
    sa.event.listen(engine, "do_connect", lambda _, __, args, options: watchdog.connect(dialect, args, options))

    def watch_fetches(context: Any, cursor: Any, **_: Any) -> None:
        context.cursor = _WatchedCursor(cursor, watchdog)

    sa.event.listen(engine, "after_cursor_execute", watch_fetches, named=True)
    try:
        yield
    finally:
        watchdog.close()


class _Watchdog:
    """Makes a driver's calls on a thread of its own, since most drivers have no way to end a call that blocks.

    SQLAlchemy takes a TimeoutError for a lost connection, so all that follows one is the closing of the connection.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._calls = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]()
        self._connection: Any = None
        self._gave_up = self._closed = False
        self._thread = threading.Thread(target=self._make_calls, name="database", daemon=True)
        self._thread.start()

    def connect(self, dialect: sa.Dialect, args: list[Any], options: dict[str, Any]) -> Any:
        self._connection = self._within(min(self._seconds, CONNECT_SECONDS), partial(dialect.connect, *args, **options))
        return self._connection

    def call(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        call = partial(function, *args, **options)
        # One call may make another, and a cursor may be tidied away when the thread has ended.
        thread_has_ended = (self._closed or sys.is_finalizing()) and not self._gave_up
        direct = thread_has_ended or threading.current_thread() is self._thread
        return call() if direct else self._within(self._seconds, call)

    def close(self) -> None:
        self._closed = True
        self._calls.put(None)

    def _within(self, seconds: float, call: Callable[[], Any]) -> Any:
        outcome = Future[Any]()
        self._calls.put((call, outcome))
        if self._gave_up:  # the connection is closed once the blocked call ends, and nobody waits for that
            return None
        try:
            if not wait([outcome], seconds).done:
                raise TimeoutError(f"The database did not answer in {seconds:g} seconds")
        except BaseException:  # also Ctrl-C
            self._gave_up = True
            if hasattr(self._connection, "interrupt"):  # SQLite and DuckDB, which work in this process
                self._connection.interrupt()
            raise
        return outcome.result()

    def _make_calls(self) -> None:
        for call, outcome in iter(self._calls.get, None):
            try:
                outcome.set_result(call())
            except BaseException as error:
                outcome.set_exception(error)


class _WatchedCursor:
    """A cursor whose fetches have the time limit too, since a streamed statement does most of its work in them."""

    def __init__(self, cursor: Any, watchdog: _Watchdog) -> None:
        self._cursor, self._watchdog = cursor, watchdog

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._cursor, name)
        return partial(self._watchdog.call, found) if name.startswith(("fetch", "close")) else found


def _parsed(url: str) -> sa.URL:
    # A password from the environment is taken as it is, whatever @, / or % it holds.
    text = secrets.expand_url(url)
    try:
        address = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError("This is not a database URL such as postgresql://user@host/database.") from None
    if "@" in (address.host or ""):
        raise ConfigError("Write an @ in the password as %40, or give the password as ${NAME}.")
    if address.drivername in ("postgres", "postgresql"):
        address = address.set(drivername="postgresql+psycopg")
    if address.drivername in ("postgresql+psycopg", "postgresql+psycopg2"):
        address = address.set(query={**POSTGRES_CONNECT_OPTIONS, **address.query})
    return address


def _engine(address: sa.URL, read_only: bool) -> sa.Engine:
    backend, file = address.get_backend_name(), address.database or ""
    options: dict[str, Any] = {}
    if backend in _FILE_DATABASES and not file.startswith(("file:", "md:")):
        if file in ("", ":memory:"):
            raise ConfigError(f"The URL names no file; write {backend}:///relative/path or {backend}:////full/path.")
        if read_only and not Path(file).is_file():  # opening it would create it
            raise ConfigError("The database file does not exist.")
    if backend == "sqlite":
        options = {"timeout": LOCK_WAIT_SECONDS}
    elif backend == "duckdb":
        options = {"read_only": read_only}
    try:
        engine = sa.create_engine(address, poolclass=sa.NullPool, connect_args=options, hide_parameters=True)
    except sa.exc.NoSuchModuleError:
        raise ConfigError(f"No SQLAlchemy dialect for {address.drivername!r} is installed.") from None
    except ImportError as error:
        package = "the `postgres` extra of agent-monitor" if error.name == "psycopg" else "it"
        raise ConfigError(f"The driver {error.name or address.drivername!r} is missing; install {package}.") from None
    except (sa.exc.ArgumentError, TypeError, ValueError):
        raise ConfigError(f"The URL has a part or an option that {backend} does not take.") from None
    if backend == "postgresql":
        set_postgres_timeouts(engine, LOCK_WAIT_SECONDS)
    if backend == "sqlite" and read_only:
        sa.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA query_only = ON"))
    if backend == "duckdb":  # the bar would go to stdout
        sa.event.listen(engine, "connect", lambda connection, _: connection.execute("SET enable_progress_bar = false"))
    return engine


def _reason(error: BaseException, url: str, address: sa.URL) -> str:
    """The error's first line, with secrets masked. Its later lines quote the statement and its rows."""
    reason = getattr(error, "orig", None) or error
    cause = secrets.scrub(str(reason), url)
    query = address.normalized_query
    options = [value for key in query if _SECRET_OPTION.search(key) for value in query[key]]
    for secret in filter(None, [address.password, *options]):
        cause = cause.replace(secret, secrets.MASK)
    return f"{(cause.strip() or type(reason).__name__).splitlines()[0].rstrip('. ')}."

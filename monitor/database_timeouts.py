"""Time limits on calls to a database, so that a lock or a silent server cannot hang a run."""

import os
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

import sqlalchemy as sa

from monitor.errors import ConfigError
from monitor.problems import Cause

STATEMENT_VARIABLE = "MONITOR_STATEMENT_SECONDS"
DEFAULT_STATEMENT_SECONDS = 600
CONNECT_SECONDS = 60
POSTGRES_CONNECT_OPTIONS = {"connect_timeout": "10", "tcp_user_timeout": "60000", "keepalives_idle": "30"}
_LONGEST_STATEMENT_SECONDS = 86_400
_LOCK_NOT_AVAILABLE, _QUERY_CANCELED = "55P03", "57014"  # PostgreSQL's codes
_BLOCKING_CALLS = ("do_begin", "do_execute", "do_executemany", "do_execute_no_params", "do_commit", "do_rollback")

# Their part is that of whoever uses the database.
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


def statement_seconds() -> int:
    text = os.environ.get(STATEMENT_VARIABLE, "").strip() or str(DEFAULT_STATEMENT_SECONDS)
    with suppress(ValueError):
        if 0 < int(text) <= _LONGEST_STATEMENT_SECONDS:
            return int(text)
    raise ConfigError(f"{STATEMENT_VARIABLE} must be a whole number from 1 to {_LONGEST_STATEMENT_SECONDS}.")


def timeout_cause(error: BaseException) -> Cause | None:
    """None unless the error says that a lock or a statement took too long."""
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
        direct = threading.current_thread() is self._thread or (
            (self._closed or sys.is_finalizing()) and not self._gave_up
        )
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
    """A statement whose rows are streamed does most of its work while they are fetched."""

    def __init__(self, cursor: Any, watchdog: _Watchdog) -> None:
        self._cursor, self._watchdog = cursor, watchdog

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._cursor, name)
        return partial(self._watchdog.call, found) if name.startswith(("fetch", "close")) else found

"""Opening the registry, and its transactions. It is a SQLite file in the home folder, or a PostgreSQL database."""

import atexit
import functools
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock

from monitor.common import secrets
from monitor.common.databases import POSTGRES_CONNECT_OPTIONS, set_postgres_timeouts, statement_seconds, timeout_cause
from monitor.common.home import home_path, private_folder, shared_setting
from monitor.errors import StorageError
from monitor.registry.schema import REVISION
from monitor.traces.cells.jsontext import clean

URL_VARIABLE = "MONITOR_REGISTRY_URL"
VERSION_TABLE = "agent_monitor_version"
LOCK_WAIT_SECONDS = 60
# Writers take turns, as they do in SQLite, so that each transaction is right on both. One that freezes is cut off.
_POSTGRES_BEGIN = f"""
    SELECT set_config('idle_in_transaction_session_timeout', '{LOCK_WAIT_SECONDS // 2}s', true),
        pg_advisory_xact_lock(hashtext('agent-monitor'))"""
_one_migration_at_a_time = threading.Lock()  # alembic keeps its state in globals


class Registry:
    """The database of a home, created or migrated when it is opened. All access is through `read` or `write`."""

    def __init__(self, home: Path | None = None) -> None:
        self.home = private_folder(home or home_path())
        url = shared_setting(self.home, URL_VARIABLE)
        self._engine = _postgres_engine(url, os.getpid()) if url else _sqlite_engine(self.home / "registry.db")
        self.place = secrets.scrub(self._engine.url.set(query={}).render_as_string()) if url else str(self.home)
        if self._revision() != REVISION:
            self._migrate()

    def folder(self, name: str) -> Path:
        return private_folder(self.home / name)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as db:
                yield db
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            reason = str(getattr(error, "orig", error)).strip().splitlines()[0].rstrip(".")
            cause = replace(timeout_cause(error) or StorageError.cause, part="storage")
            raise StorageError(f"Cannot use the registry in {self.place}: {reason}.", cause=cause) from error

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        with _in_turn(_writers_lock(self._engine, os.getpid())), self.read() as db:
            # In SQLite, a deferred transaction fails at once when it meets another writer; this one waits its turn.
            db.exec_driver_sql("BEGIN IMMEDIATE" if _is_sqlite(db) else _POSTGRES_BEGIN)
            yield db
            db.commit()

    def _revision(self) -> str | None:
        with self.read() as db:
            if not db.dialect.has_table(db, VERSION_TABLE):
                return None
            return db.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()

    def _migrate(self) -> None:
        from alembic import command
        from alembic.config import Config

        with FileLock(self.folder("locks") / "migration", statement_seconds()), _one_migration_at_a_time:
            if (found := self._revision()) and found > REVISION:
                raise StorageError(f"{self.place} was written by a newer release of agent-monitor; upgrade to open it.")
            with self.read() as db:
                if _is_sqlite(db):
                    (self.home / "registry.db").chmod(0o600)
                    db.exec_driver_sql("PRAGMA journal_mode = WAL")
            with self.write() as db:
                config = Config(attributes={"connection": db, "version_table": VERSION_TABLE})
                config.set_main_option("script_location", "monitor.registry:migrations")
                command.upgrade(config, "head")


@functools.lru_cache(maxsize=8)
def _writers_lock(_engine: sa.Engine, _process_id: int) -> threading.Lock:
    return threading.Lock()


@contextmanager
def _in_turn(lock: threading.Lock) -> Iterator[None]:
    """Threads queue here, because SQLite's waiters poll, and among a hundred some never get a turn."""
    held = lock.acquire(timeout=LOCK_WAIT_SECONDS)
    try:
        yield
    finally:
        if held:
            lock.release()


@functools.lru_cache(maxsize=8)
def _sqlite_engine(file: Path) -> sa.Engine:
    return sa.create_engine(
        sa.URL.create("sqlite", database=str(file)),
        poolclass=sa.NullPool,
        connect_args={"timeout": LOCK_WAIT_SECONDS, "isolation_level": None},
        hide_parameters=True,
    )


@functools.lru_cache(maxsize=8)
def _postgres_engine(text: str, _process_id: int) -> sa.Engine:
    """One for each process, since a forked one must not use its parent's connections."""
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgres", "postgresql"):
        raise StorageError(f"{URL_VARIABLE} must be a PostgreSQL URL, such as postgresql://user@host/database.")
    try:
        engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            pool_pre_ping=True,
            pool_size=4,
            max_overflow=16,
            pool_timeout=LOCK_WAIT_SECONDS,
            connect_args=POSTGRES_CONNECT_OPTIONS,
            hide_parameters=True,
        )
    except ImportError:
        raise StorageError(f"{URL_VARIABLE} needs the `postgres` extra of agent-monitor; install it.") from None
    set_postgres_timeouts(engine, LOCK_WAIT_SECONDS)
    atexit.register(engine.dispose)
    return engine


def _is_sqlite(db: sa.Connection) -> bool:
    return db.dialect.name == "sqlite"


def storable_text(text: str) -> str:
    """The text with U+FFFD for each NUL, which PostgreSQL cannot hold, and for each lone surrogate."""
    return clean(text).replace("\0", "\ufffd")


def database_clock(db: sa.Connection) -> float:
    """Epoch seconds on the database's clock, which is the only one that all holders of a lease share."""
    now = "(julianday('now') - 2440587.5) * 86400" if _is_sqlite(db) else "extract(epoch FROM clock_timestamp())"
    return float(db.exec_driver_sql(f"SELECT {now}").scalar_one())


def select_fields(table: sa.Table, record: type[Any]) -> sa.Select[*tuple[Any, ...]]:
    """Select the columns that a dataclass has fields for, in their order, so that `record(*row)` builds it."""
    return sa.select(*(table.c[field.name] for field in fields(record)))


def upsert(db: sa.Connection, table: sa.Table, rows: Sequence[dict[str, Any]]) -> None:
    """Insert the rows. Where a row's primary key is taken, update its other columns, if it has any."""
    if rows:
        insert, key = import_module(f"sqlalchemy.dialects.{db.dialect.name}").insert(table), table.primary_key
        changes = {name: insert.excluded[name] for name in rows[0] if name not in key.columns}
        if changes:
            db.execute(insert.on_conflict_do_update(index_elements=list(key), set_=changes), rows)
        else:
            db.execute(insert.on_conflict_do_nothing(), rows)

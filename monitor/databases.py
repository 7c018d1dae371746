"""Users' own databases, by SQLAlchemy URL. No message holds a secret or a bound value."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from monitor import secrets
from monitor.database_timeouts import POSTGRES_CONNECT_OPTIONS, set_postgres_timeouts, timeout_cause, watched
from monitor.errors import ConfigError, MonitorError
from monitor.problems import Cause

LOCK_WAIT_SECONDS = 30
_FILES = ("sqlite", "duckdb")
_SECRET_OPTION = re.compile("pass|pwd|secret|token|key|credential|odbc_connect", re.IGNORECASE)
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
    """`table` or `schema.table`. In double quotes, a table's name may hold dots."""
    quoted = re.fullmatch(r'(?:"?([^"]+)"?\.)?"([^"]+)"', name)
    schema, table = quoted.groups() if quoted else name.rpartition(".")[::2]
    return sa.table(table, schema=schema or None)


def column_names(db: sa.Connection, table: sa.FromClause) -> list[str]:
    """Asked of the table itself, since not every dialect can reflect one."""
    with db.execute(sa.select(sa.text("*")).select_from(table).where(sa.false())) as nothing:
        return list(nothing.keys())


def _parsed(url: str) -> sa.URL:
    # A password from the environment is taken as it is, whatever @, / or % it holds.
    text = secrets.expand_url(url)
    try:
        address = sa.make_url(text)
    except ConfigError:
        raise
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
    if backend in _FILES and not file.startswith(("file:", "md:")):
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
    """The first line alone, since the later ones quote the statement and its rows."""
    reason = getattr(error, "orig", None) or error
    cause = secrets.scrub(str(reason), url)
    options = [
        value for key, values in address.normalized_query.items() if _SECRET_OPTION.search(key) for value in values
    ]
    for secret in filter(None, [address.password, *options]):
        cause = cause.replace(secret, secrets.MASK)
    return f"{(cause.strip() or type(reason).__name__).splitlines()[0].rstrip('. ')}."

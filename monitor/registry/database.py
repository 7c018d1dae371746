"""Opening the registry, and its transactions."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock

from monitor.errors import StorageError
from monitor.home import home_path, private_folder
from monitor.registry.schema import REVISION
from monitor.traces.jsontext import clean

LOCK_WAIT_SECONDS = 60


class Registry:
    def __init__(self, home: Path | None = None) -> None:
        self.home = private_folder(home or home_path())
        self._engine = _engine(self.home / "registry.db")
        if self._revision() != REVISION:
            self._migrate()

    def folder(self, name: str) -> Path:
        return private_folder(self.home / name)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as db:
                yield db
        except sa.exc.DatabaseError as error:
            raise StorageError(f"Cannot use the registry in {self.home}: {error.orig}.") from error

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        with self.read() as db:
            # A deferred transaction fails at once when it meets another writer; this one waits its turn.
            db.exec_driver_sql("BEGIN IMMEDIATE")
            yield db
            db.commit()

    def _revision(self) -> str | None:
        with self.read() as db:
            if not db.dialect.has_table(db, "alembic_version"):
                return None
            return db.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()

    def _migrate(self) -> None:
        from alembic import command
        from alembic.config import Config

        with FileLock(self.folder("locks") / "migration"):
            if (found := self._revision()) and found > REVISION:
                raise StorageError(f"{self.home} was written by a newer release of agent-monitor; upgrade to open it.")
            (self.home / "registry.db").chmod(0o600)
            with self.read() as db:
                db.exec_driver_sql("PRAGMA journal_mode = WAL")
            with self.write() as db:
                config = Config(attributes={"connection": db})
                config.set_main_option("script_location", "monitor.registry:migrations")
                command.upgrade(config, "head")


@functools.lru_cache(maxsize=8)
def _engine(file: Path) -> sa.Engine:
    return sa.create_engine(
        sa.URL.create("sqlite", database=str(file)),
        poolclass=sa.NullPool,
        connect_args={"timeout": LOCK_WAIT_SECONDS, "isolation_level": None},
    )


def storable_text(text: str) -> str:
    """PostgreSQL holds no NUL, and no database a lone surrogate."""
    return clean(text).replace("\0", "\ufffd")


def database_clock(db: sa.Connection) -> float:
    """Epoch seconds by the one clock that all holders of a lease share."""
    return float(db.exec_driver_sql("SELECT (julianday('now') - 2440587.5) * 86400").scalar_one())


def upsert(db: sa.Connection, table: sa.Table, rows: Sequence[dict[str, Any]]) -> None:
    from sqlalchemy.dialects.sqlite import insert

    if rows:
        statement = insert(table)
        changes = {name: statement.excluded[name] for name in rows[0] if name not in table.primary_key.columns}
        db.execute(statement.on_conflict_do_update(list(table.primary_key), set_=changes), rows)

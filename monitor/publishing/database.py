"""Publishing to a database, and what SQLite, DuckDB and PostgreSQL each need."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.csv
import sqlalchemy as sa
from filelock import FileLock
from sqlalchemy.dialects import postgresql

from monitor.common import databases, secrets
from monitor.common.databases import statement_seconds
from monitor.publishing.sql_table import SqlTable
from monitor.publishing.target import Target, Unusable
from monitor.registry.leases import Lease
from monitor.warehouse.duckdb import sql_type


@contextmanager
def open_database(url: str, table: str, lease: Lease, endpoint_name: str) -> Iterator[Target]:
    # DuckDB refuses a second writer and does not wait for the first, so monitors take turns.
    is_duckdb = secrets.expand(url).startswith("duckdb")
    with (
        FileLock(lease.registry.folder("locks") / "duckdb", statement_seconds()) if is_duckdb else nullcontext(),
        databases.connect(url, read_only=False, failure=Unusable) as db,
    ):
        kinds = {"sqlite": SqliteTable, "duckdb": DuckDbTable, "postgresql": PostgresTable}
        yield kinds.get(db.dialect.name, SqlTable)(db, table, endpoint_name, lease.renew)


class SqliteTable(SqlTable):
    def erase(self, request_ids: Sequence[str]) -> None:
        super().erase(request_ids)
        with self._db.begin():
            self._db.exec_driver_sql("VACUUM")  # free pages keep what they held
            if self._db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                raise Unusable("A reader is keeping the removed rows in the database's write-ahead log.")

    def _key(self, request_id: str) -> str:
        return request_id


class DuckDbTable(SqlTable):
    has_primary_key = False  # its index would be held in memory whole

    def _column_name(self, name: str) -> str:
        return name

    def _type(self, field: pa.Field) -> sa.types.TypeEngine[Any]:
        return _Spelt(sql_type(field.type))

    def _key(self, request_id: str) -> str:
        return request_id

    def _replace(self, day: date, rows: pa.Table) -> None:
        columns = self._listed([self._columns[name] for name in rows.column_names])
        driver: Any = self._db.connection.driver_connection
        driver.register("agent_monitor_page", rows)
        self._db.exec_driver_sql(
            f"""DELETE FROM {self._name}
            WHERE endpoint_name = ? AND date = ? AND request_id IN (SELECT request_id FROM agent_monitor_page)""",
            (self._endpoint_name, day),
        )
        self._db.exec_driver_sql(f"INSERT INTO {self._name} ({columns}) FROM agent_monitor_page")
        driver.unregister("agent_monitor_page")


class _Spelt(sa.types.UserDefinedType[Any]):
    cache_ok = True

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling

    def get_col_spec(self, **_: Any) -> str:
        return self.spelling


class PostgresTable(SqlTable):
    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._db.begin():
            # A change of columns that waits for a long query makes every later reader wait too.
            self._db.exec_driver_sql(f"SET LOCAL lock_timeout = '{databases.LOCK_WAIT_SECONDS / 6}s'")
            yield

    def _type(self, field: pa.Field) -> sa.types.TypeEngine[Any]:
        return postgresql.JSONB() if pa.types.is_list(field.type) else super()._type(field)

    def _flat(self, cell: str, kind: pa.DataType) -> str:
        """PostgreSQL holds no NUL, in text or in JSON."""
        if pa.types.is_list(kind):  # an escaped backslash is set aside meanwhile, as chr(1), which JSON never holds
            escapes_only = rf"replace({super()._flat(cell, kind)}, '\\', chr(1))"
            return rf"replace(replace({escapes_only}, '\u0000', '\ufffd'), chr(1), '\\')"
        return f"replace({cell}, chr(0), chr(65533))" if kind == pa.string() else cell

    def _delete(self, keys: Sequence[str]) -> None:
        listed = sa.any_(sa.literal(keys, postgresql.ARRAY(sa.Text)))
        self._db.execute(self._table.delete().where(self._own, self._table.c.request_id == listed))

    def _insert(self, columns: Sequence[sa.Column[Any]], rows: pa.Table) -> None:
        if self._db.dialect.driver != "psycopg":
            return super()._insert(columns, rows)
        driver: Any = self._db.connection.driver_connection
        statement = f"COPY {self._name} ({self._listed(columns)}) FROM STDIN (FORMAT csv, ENCODING 'UTF8')"
        with driver.cursor() as cursor, cursor.copy(statement.replace("%%", "%")) as copy:  # SQLAlchemy doubles a %
            for batch in rows.to_batches(1000):
                text = pa.BufferOutputStream()
                pyarrow.csv.write_csv(batch, text, pyarrow.csv.WriteOptions(include_header=False))
                copy.write(memoryview(text.getvalue()))
        return None

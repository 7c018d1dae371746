"""Publishing to a table in any database that SQLAlchemy reaches, and what SQLite, DuckDB and PostgreSQL each need."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, date, datetime
from hashlib import sha256
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.csv
import sqlalchemy as sa
from filelock import FileLock
from sqlalchemy.dialects import mysql, postgresql

from monitor.common import databases, secrets
from monitor.common.databases import statement_seconds
from monitor.config.monitoring import LONGEST_NAME
from monitor.publishing.target import Target, Unusable
from monitor.registry.leases import Lease
from monitor.warehouse.duckdb import open_engine, quoted, sql_type

LONGEST_KEY = 255

_SIGNATURE = {"endpoint_name", "request_id", "databricks_request_id", "date", "status_reason", "judge_cost_usd"}
_MYSQL = ("mysql", "mariadb")
_WITH_INDEXES = ("sqlite", "postgresql", "mssql", "oracle", *_MYSQL)
_TIME = sa.DateTime(timezone=True).with_variant(mysql.DATETIME(fsp=6), *_MYSQL)
_TEXT = sa.UnicodeText().with_variant(mysql.LONGTEXT(), *_MYSQL)
_TYPES: dict[pa.DataType, sa.types.TypeEngine[Any]] = {
    pa.int32(): sa.Integer(),
    pa.int64(): sa.BigInteger(),
    pa.float64(): sa.Double(),
    pa.date32(): sa.Date(),
    pa.timestamp("us", "UTC"): _TIME,
}
_KEY_LENGTHS = {"endpoint_name": LONGEST_NAME, "request_id": LONGEST_KEY}
_ROWS_A_STATEMENT = 1000
_TRIES = 4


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


def column_name(name: str, most_bytes: int) -> str:
    """A column's name that fits: the view's; else without `response/llm_judged/`; else cut short, with a hash."""
    unprefixed = name.partition("/llm_judged/")[2] or name
    for candidate in (name, unprefixed):
        if len(candidate.encode()) <= most_bytes:
            return candidate
    check, _, part = unprefixed.rpartition("/")
    end = f"~{_short_hash(check.lower(), 8)}/{part}"
    return check.encode()[: most_bytes - len(end)].decode(errors="ignore") + end


def _short_hash(text: str, digits: int) -> str:
    return sha256(text.encode()).hexdigest()[:digits]


class SqlTable:
    """A Target in a database. Each subclass adds what one database does better."""

    has_primary_key: ClassVar[bool] = True
    holds_any_id: ClassVar[bool] = False

    def __init__(self, db: sa.Connection, name: str, endpoint_name: str, fence: Callable[[], None]) -> None:
        self._db, self._endpoint_name, self._fence = db, endpoint_name, fence
        named = databases.table_named(name)
        keys = [sa.column("endpoint_name"), sa.column("request_id"), sa.column("date", sa.Date)]
        self._table = sa.table(named.name, *keys, sa.column("timestamp", _TIME), schema=named.schema)
        self._own = self._table.c.endpoint_name == endpoint_name
        self._name = db.dialect.identifier_preparer.format_table(self._table)
        self._columns: dict[str, sa.Column[Any]] = {}  # by their names in the view

    def exists(self) -> bool:
        with self._transaction():
            return bool(self._existing_columns())

    def prepare(self, schema: pa.Schema) -> None:
        for tries_left in reversed(range(_TRIES)):
            try:
                with self._transaction():
                    self._complete(schema)
                return
            except sa.exc.DBAPIError:  # another monitor may have made the same change at the same moment
                if not tries_left:
                    raise

    def rows_by_day(self, since: date) -> Mapping[date, int]:
        day = self._table.c.date
        with self._transaction():
            counts = self._db.execute(sa.select(day, sa.func.count()).where(self._own, day >= since).group_by(day))
            return {day: count for day, count in counts}  # noqa: C416 (dict() would take a result for a mapping)

    def write(self, day: date, rows: pa.Table) -> None:
        with self._transaction():
            self._replace(day, rows)
            self._fence()

    def erase(self, request_ids: Sequence[str]) -> None:
        with self._transaction():
            self._delete([self._key(request_id) for request_id in request_ids])

    def remove_before(self, moment: datetime) -> None:
        columns, moment = self._table.c, moment.astimezone(UTC)
        with self._transaction():
            older = (columns.date <= moment.date()) & (columns.timestamp < moment)
            self._db.execute(self._table.delete().where(self._own, older))

    def tidy(self) -> None:
        """Nothing: a database reclaims its own space."""

    def _transaction(self) -> AbstractContextManager[object]:
        return self._db.begin()

    def _existing_columns(self) -> dict[str, str]:
        """The table's columns by their names in lower case, since a guideline that is respelt keeps its column."""
        if not sa.inspect(self._db).has_table(self._table.name, self._table.schema):
            return {}
        found = {name.lower(): name for name in databases.column_names(self._db, self._table)}
        if not found.keys() >= _SIGNATURE:
            raise Unusable(
                f"The table {self._table.name} exists and holds something else, so it was left alone. "
                "Name another in publish.table."
            )
        return found

    def _complete(self, schema: pa.Schema) -> None:
        db, existing = self._db, self._existing_columns()
        self._columns = {field.name: self._column(field, existing) for field in schema}
        table = sa.Table(self._table.name, sa.MetaData(), *self._columns.values(), schema=self._table.schema)
        if not existing:
            # The endpoint comes last, or a planner with no statistics yet would search all of its rows for each id.
            if self.has_primary_key:
                table.append_constraint(sa.PrimaryKeyConstraint("request_id", "endpoint_name"))
            if db.dialect.name in _WITH_INDEXES:
                sa.Index(f"by_date_{_short_hash(table.name, 12)}", table.c.date, table.c.endpoint_name)
            table.create(db)
            return
        for column in table.columns:
            if column.name.lower() not in existing:
                add = "ADD" if db.dialect.name in ("mssql", "oracle") else "ADD COLUMN"
                db.exec_driver_sql(f"ALTER TABLE {self._name} {add} {sa.schema.CreateColumn(column).compile(db)}", ())

    def _column(self, field: pa.Field, existing: Mapping[str, str]) -> sa.Column[Any]:
        name = self._column_name(field.name)
        # Values are bound by key, which is then free of whatever a guideline's name holds.
        key = name if name.isidentifier() else f"c{_short_hash(field.name, 16)}"
        return sa.Column(existing.get(name.lower(), name), self._type(field), key=key)

    def _column_name(self, name: str) -> str:
        dialect = self._db.dialect
        return column_name(name, 64 if dialect.name in _MYSQL else dialect.max_identifier_length)

    def _type(self, field: pa.Field) -> sa.types.TypeEngine[Any]:
        if field.name in _KEY_LENGTHS:  # MySQL would otherwise take two ids that differ in case for one
            length = _KEY_LENGTHS[field.name]
            return sa.Unicode(length).with_variant(mysql.VARCHAR(length, collation="utf8mb4_bin"), *_MYSQL)
        return _TYPES.get(field.type, _TEXT)

    def _key(self, request_id: str) -> str:
        """The id as it is stored: cut short and marked if it is too long for an index or holds a NUL."""
        if self.holds_any_id or (len(request_id) <= LONGEST_KEY and "\0" not in request_id):
            return request_id
        end = f"~{_short_hash(request_id, 32)}"
        return request_id.replace("\0", "\ufffd")[: LONGEST_KEY - len(end)] + end

    def _replace(self, day: date, rows: pa.Table) -> None:
        keys = [self._key(request_id) for request_id in rows["request_id"].to_pylist()]
        rows = rows.set_column(rows.schema.get_field_index("request_id"), "request_id", pa.array(keys, pa.string()))
        filled = [name for name in rows.column_names if rows[name].null_count < rows.num_rows]
        with open_engine() as engine:
            engine.register("page", rows)
            cells = ", ".join(self._flat(quoted(name), rows[name].type) for name in filled)
            flat = engine.sql(f"SELECT {cells} FROM page").to_arrow_table()
        self._delete(keys)
        self._insert([self._columns[name] for name in filled], flat)

    def _flat(self, cell: str, kind: pa.DataType) -> str:
        """DuckDB's SQL for the value to store."""
        return f"to_json({cell})::VARCHAR" if pa.types.is_list(kind) else cell

    def _delete(self, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), _ROWS_A_STATEMENT):
            listed = self._table.c.request_id.in_(keys[start : start + _ROWS_A_STATEMENT])
            self._db.execute(self._table.delete().where(self._own, listed))

    def _insert(self, columns: Sequence[sa.Column[Any]], rows: pa.Table) -> None:
        for batch in rows.rename_columns([column.key for column in columns]).to_batches(_ROWS_A_STATEMENT):
            self._db.execute(columns[0].table.insert(), batch.to_pylist())

    def _listed(self, columns: Sequence[sa.Column[Any]]) -> str:
        return ", ".join(map(self._db.dialect.identifier_preparer.format_column, columns))


class SqliteTable(SqlTable):
    holds_any_id = True

    def erase(self, request_ids: Sequence[str]) -> None:
        super().erase(request_ids)
        with self._db.begin():
            self._db.exec_driver_sql("VACUUM")  # free pages keep what they held
            if self._db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                raise Unusable("A reader is keeping the removed rows in the database's write-ahead log.")


class DuckDbTable(SqlTable):
    has_primary_key = False  # its index would be held in memory whole
    holds_any_id = True

    def _column_name(self, name: str) -> str:
        return name

    def _type(self, field: pa.Field) -> sa.types.TypeEngine[Any]:
        return _TypeByName(sql_type(field.type))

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


class _TypeByName(sa.types.UserDefinedType[Any]):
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
        """The value with each NUL replaced, since PostgreSQL holds none, in text or in JSON."""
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

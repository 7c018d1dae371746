"""A published table in any database that SQLAlchemy reaches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime
from hashlib import sha256
from typing import Any, ClassVar

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from monitor.common import databases
from monitor.config.monitoring import LONGEST_NAME
from monitor.publishing.target import Unusable
from monitor.warehouse.duckdb import open_engine, quoted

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


def column_name(name: str, most_bytes: int) -> str:
    """The view's name; else without its `response/llm_judged/`; else cut short and marked, before its last part."""
    unprefixed = name.partition("/llm_judged/")[2] or name
    for candidate in (name, unprefixed):
        if len(candidate.encode()) <= most_bytes:
            return candidate
    check, _, part = unprefixed.rpartition("/")
    end = f"~{_mark(check.lower(), 8)}/{part}"
    return check.encode()[: most_bytes - len(end)].decode(errors="ignore") + end


def key(request_id: str) -> str:
    """The id, unless it is too long for an index or holds a NUL."""
    if len(request_id) <= LONGEST_KEY and "\0" not in request_id:
        return request_id
    end = f"~{_mark(request_id, 32)}"
    return request_id.replace("\0", "\ufffd")[: LONGEST_KEY - len(end)] + end


def _mark(text: str, digits: int) -> str:
    return sha256(text.encode()).hexdigest()[:digits]


class SqlTable:
    """Subclasses add what one database does better."""

    has_primary_key: ClassVar[bool] = True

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
            self._db.execute(
                self._table.delete().where(self._own, columns.date <= moment.date(), columns.timestamp < moment)
            )

    def tidy(self) -> None:
        """A database does its own."""

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._db.begin():
            yield

    def _existing_columns(self) -> dict[str, str]:
        """By their names in lower case, since a guideline that is respelt keeps its column."""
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
                sa.Index(f"by_date_{sha256(table.name.encode()).hexdigest()[:12]}", table.c.date, table.c.endpoint_name)
            table.create(db)
            return
        for column in table.columns:
            if column.name.lower() not in existing:
                add = "ADD" if db.dialect.name in ("mssql", "oracle") else "ADD COLUMN"
                db.exec_driver_sql(f"ALTER TABLE {self._name} {add} {sa.schema.CreateColumn(column).compile(db)}", ())

    def _column(self, field: pa.Field, existing: Mapping[str, str]) -> sa.Column[Any]:
        name = self._column_name(field.name)
        # Values are bound by key, which is then free of whatever a guideline's name holds.
        key = name if name.isidentifier() else f"c{sha256(field.name.encode()).hexdigest()[:16]}"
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
        return key(request_id)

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

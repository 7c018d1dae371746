"""What the registry's tables are built from."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData()


class UtcTime(sa.TypeDecorator[datetime]):
    """Stored without a zone, so that SQLite and PostgreSQL agree whatever their own zone is."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def required(name: str, kind: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, **options)


def of_monitor(**options: Any) -> sa.Column[int]:
    return sa.Column("monitor_id", sa.Integer, sa.ForeignKey("monitors.id"), nullable=False, **options)


def shown_as(view: str, *columns: str) -> dict[str, Any]:
    """A table's `info`, which lets users' SQL name these columns, after `endpoint_name`, as `view`."""
    return {"view": view, "columns": columns}

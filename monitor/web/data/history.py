"""A monitor's records in the registry, a page at a time."""

from typing import Any

import sqlalchemy as sa

from monitor.web.data.reader import Reader, Row

PAGE_ROWS = 20


def page_from(reader: Reader, table: sa.Table, page: int, *order: sa.ColumnElement[Any]) -> tuple[list[Row], bool]:
    """The rows, and whether there are more."""
    own = table.select().where(reader.whole.unexpired(table)).order_by(*order)
    with reader.registry.read() as db:
        rows = db.execute(own.offset((page - 1) * PAGE_ROWS).limit(PAGE_ROWS + 1)).mappings().all()
    return [dict(row) for row in rows[:PAGE_ROWS]], len(rows) > PAGE_ROWS

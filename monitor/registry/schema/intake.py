"""How far sources were read, and what could not be."""

import sqlalchemy as sa

from monitor.registry.schema.columns import UtcTime, metadata, of_monitor, required, shown_as

cursors = sa.Table(
    "cursors",
    metadata,
    of_monitor(primary_key=True),
    required("key", sa.Text, primary_key=True),
    required("state", sa.JSON),
)

set_aside = sa.Table(
    "set_aside",
    metadata,
    of_monitor(primary_key=True),
    required("digest", sa.Text, primary_key=True),
    required("file", sa.Text),
    sa.Column("line", sa.BigInteger),
    required("reason", sa.Text),
    required("excerpt", sa.Text),
    required("set_aside_at", UtcTime),
    sa.Column("due_at", UtcTime, index=True),  # the time of a row that is dated ahead of the clock...
    sa.Column("held", sa.LargeBinary),  # ...and its request, which is stored when that time has come
    info=shown_as("set_aside_rows", "file", "line", "reason", "excerpt", "set_aside_at"),
)

"""What was forgotten."""

import sqlalchemy as sa

from monitor.registry.schema.columns import metadata, of_monitor, required

forgotten = sa.Table(
    "forgotten",
    metadata,
    of_monitor(primary_key=True),
    required("kind", sa.Text, primary_key=True),  # request, session or excerpt
    required("hash", sa.BigInteger, primary_key=True),  # an id can itself be personal
)

# A row for as long as the work is unfinished, so that another process can finish it.
erasures = sa.Table(
    "erasures",
    metadata,
    required("id", sa.Integer, primary_key=True),
    of_monitor(),
    required("request_ids", sa.JSON),
    required("session_ids", sa.JSON),
    sqlite_autoincrement=True,
)

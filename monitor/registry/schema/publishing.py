"""How far each published table has got."""

import sqlalchemy as sa

from monitor.registry.schema.columns import UtcTime, metadata, of_monitor

publications = sa.Table(
    "publications",
    metadata,
    of_monitor(primary_key=True),
    sa.Column("progress", sa.JSON),
    # Removals that the published table still has to follow.
    sa.Column("remove_ids", sa.JSON),
    sa.Column("remove_before", UtcTime),
)

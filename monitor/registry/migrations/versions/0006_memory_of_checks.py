"""What alerts remember of a source from one run to the next."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("alert_checks", sa.Column("memory", sa.JSON(), nullable=True))

"""Notes where a session's history was pruned."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("sessions", sa.Column("cut", sa.BigInteger, nullable=False, server_default="0"))

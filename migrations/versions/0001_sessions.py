"""Sessions, their rounds, their checkpoints and their uploads."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "sessions",
        sa.Column("key", KEY, primary_key=True),
        sa.Column("id", ID),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("holder", sa.BigInteger),
        sa.Column("held_until", sa.Double),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("opened", sa.BigInteger, nullable=False),
        sa.Column("pending", sa.BigInteger, nullable=False),
        sa.Column("booked", sa.BigInteger, nullable=False),
        sa.Column("corrections", sa.BigInteger, nullable=False),
        sa.Column("seed", sa.BigInteger, nullable=False),
        sa.Column("snapshot_version", sa.Integer, nullable=False),
        sa.Column("spec", sa.LargeBinary, nullable=False),
        sa.Column("request", sa.LargeBinary, nullable=False),
        sa.Column("changes", sa.LargeBinary, nullable=False),
        sa.Column("snapshot", sa.LargeBinary, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("sessions_by_id", "sessions", ["id"], unique=True)
    held = sa.text("held_until IS NOT NULL")
    op.create_index("sessions_held", "sessions", ["held_until"], sqlite_where=held, postgresql_where=held)
    op.create_table(
        "rounds",
        sa.Column("key", KEY, primary_key=True, autoincrement=False),
        sa.Column("session", sa.BigInteger, nullable=False),
        sa.Column("id", ID, nullable=False),
        sa.Column("rows", sa.Integer, nullable=False),
        sa.Column("experts", sa.Integer, nullable=False),
        sa.Column("opening", sa.BigInteger, nullable=False),
        sa.Column("opened_at", sa.Double, nullable=False),
        sa.Column("status", sa.SmallInteger, nullable=False),
        sa.Column("form", sa.SmallInteger, nullable=False),
        sa.Column("closing", sa.BigInteger),
        sa.Column("closed_at", sa.Double),
        sa.Column("outcomes", sa.LargeBinary),
        sa.Column("verdict", sa.LargeBinary),
        sa.Column("amendments", sa.LargeBinary),
        sa.Column("replayed", sa.LargeBinary),
        sa.Column("predictions", sa.LargeBinary, nullable=False),
        sa.Column("served", sa.LargeBinary, nullable=False),
    )
    op.create_index("rounds_by_id", "rounds", ["session", "id"], unique=True)
    op.create_index("rounds_by_closing", "rounds", ["session", "closing"])
    op.create_table(
        "checkpoints",
        sa.Column("key", KEY, primary_key=True, autoincrement=False),
        sa.Column("booked", sa.BigInteger, nullable=False),
        sa.Column("snapshot", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "uploads",
        sa.Column("session", sa.BigInteger, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("answer", sa.LargeBinary, nullable=False),
    )

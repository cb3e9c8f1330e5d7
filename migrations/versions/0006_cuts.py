"""Notes where a session's history was pruned, and gives plainer names to what its notices are kept in."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("sessions", sa.Column("cut", sa.BigInteger, nullable=False, server_default="0"))
    for index in "sessions_to_review", "marks_by_name", "marks_by_lead":
        op.drop_index(index)
    op.execute("ALTER TABLE sessions RENAME COLUMN filing TO summary")
    op.execute("ALTER TABLE sessions RENAME COLUMN review_at TO due_at")
    op.execute('ALTER TABLE marks RENAME COLUMN mark TO "key"')
    op.rename_table("marks", "index_entries")
    op.execute("UPDATE sessions SET due_at = 0 WHERE id IS NOT NULL")  # Leads are now in the session's unit.
    is_due = sa.text("due_at IS NOT NULL")
    op.create_index("sessions_due", "sessions", ["due_at"], sqlite_where=is_due, postgresql_where=is_due)
    op.create_index("entries_by_name", "index_entries", ["key", "id"])
    op.create_index("entries_by_lead", "index_entries", ["key", "lead", "id"])

"""The tables as the code sees them. The migrations create them, and a test holds the two together."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    text,
)

metadata = MetaData()
_KEY = BigInteger().with_variant(Integer(), "sqlite")
# Ids sort by their bytes on both databases, whatever PostgreSQL's locale.
_ID = Text().with_variant(Text(collation="C"), "postgresql")
_HELD = text("held_until IS NOT NULL")

sessions = Table(
    "sessions",
    metadata,
    Column("key", _KEY, primary_key=True),
    Column("id", _ID),  # NULL while the session is being imported or erased.
    Column("version", BigInteger, nullable=False),
    Column("holder", BigInteger),
    Column("held_until", Double),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("opened", BigInteger, nullable=False),
    Column("pending", BigInteger, nullable=False),
    Column("booked", BigInteger, nullable=False),
    Column("corrections", BigInteger, nullable=False),
    Column("seed", BigInteger, nullable=False),
    Column("snapshot_version", Integer, nullable=False),
    Column("spec", LargeBinary, nullable=False),
    Column("request", LargeBinary, nullable=False),
    Column("changes", LargeBinary, nullable=False),
    Column("snapshot", LargeBinary, nullable=False),
    Index("sessions_by_id", "id", unique=True),
    Index("sessions_held", "held_until", sqlite_where=_HELD, postgresql_where=_HELD),
    sqlite_autoincrement=True,
)

# A round's key is its session's key and its number in one integer, and a checkpoint's is alike. That keeps a
# session's rows together and in order, with no further index to write.
rounds = Table(
    "rounds",
    metadata,
    Column("key", _KEY, primary_key=True, autoincrement=False),
    Column("session", BigInteger, nullable=False),
    Column("id", _ID, nullable=False),
    Column("rows", Integer, nullable=False),
    Column("experts", Integer, nullable=False),
    Column("opening", BigInteger, nullable=False),
    Column("opened_at", Double, nullable=False),
    Column("status", SmallInteger, nullable=False),
    Column("form", SmallInteger, nullable=False),
    Column("closing", BigInteger),
    Column("closed_at", Double),
    Column("outcomes", LargeBinary),
    Column("verdict", LargeBinary),
    Column("amendments", LargeBinary),
    Column("replayed", LargeBinary),
    Column("predictions", LargeBinary, nullable=False),
    Column("served", LargeBinary, nullable=False),
    Index("rounds_by_id", "session", "id", unique=True),
    Index("rounds_by_closing", "session", "closing"),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("key", _KEY, primary_key=True, autoincrement=False),
    Column("booked", BigInteger, nullable=False),
    Column("snapshot", LargeBinary, nullable=False),
)

uploads = Table(
    "uploads",
    metadata,
    Column("session", BigInteger, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("answer", LargeBinary, nullable=False),
)

SPAN = 2**33
"""Keys that one session may use."""
SESSION_PROGRESS = "version", "updated_at", "position", "opened", "pending", "booked", "corrections", "snapshot"
ROUND_PROGRESS = "status", "form", "closing", "closed_at", "outcomes", "verdict", "amendments", "replayed"
"""The columns that change after a row is first written."""

"""The tables as the code sees them. The migrations create them, and a test holds the two together."""

from typing import NamedTuple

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
_IS_DUE = text("due_at IS NOT NULL")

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
    Column("corrections", BigInteger, nullable=False),
    Column("seed", BigInteger, nullable=False),
    Column("spec", LargeBinary, nullable=False),
    Column("request", LargeBinary, nullable=False),
    Column("changes", LargeBinary, nullable=False),
    Column("totals", LargeBinary, nullable=False),
    Column("weights", LargeBinary, nullable=False),
    Column("state_tag", Text, nullable=False),  # It also covers the session's checkpoints and its rounds' memos.
    Column("state", LargeBinary, nullable=False),
    Column("pieces", BigInteger, nullable=False, server_default="0"),  # How many of a panel's are published.
    Column("summary", LargeBinary),  # Its notices, and what they are worked out from. NULL until it is first saved.
    Column("due_at", Double),  # No later than the time at which a notice may fall due.
    Column("cut", BigInteger, nullable=False, server_default="0"),  # The position before which the log is pruned.
    Index("sessions_due", "due_at", sqlite_where=_IS_DUE, postgresql_where=_IS_DUE),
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
    Column("flags", SmallInteger, nullable=False),
    Column("status", SmallInteger, nullable=False),
    Column("form", SmallInteger, nullable=False),
    Column("closing", BigInteger),
    Column("closed_at", Double),
    Column("outcomes", LargeBinary),
    Column("result", LargeBinary),
    Column("details", LargeBinary),
    Column("memo", LargeBinary),
    Column("predictions", LargeBinary, nullable=False),
    Column("actions", LargeBinary, nullable=False),
    Column("weights", LargeBinary, nullable=False),
    Column("intervals", LargeBinary),
    Index("rounds_by_id", "session", "id", unique=True),
    Index("rounds_by_closing", "session", "closing"),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("key", _KEY, primary_key=True, autoincrement=False),
    Column("totals", LargeBinary, nullable=False),
    Column("state", LargeBinary, nullable=False),
)

# A panel's forecasts, outcomes and state. A piece's key is its session's key and its own number, as a round's is.
pieces = Table(
    "pieces",
    metadata,
    Column("key", _KEY, primary_key=True, autoincrement=False),
    Column("session", BigInteger, nullable=False),
    Column("kind", SmallInteger, nullable=False),
    Column("series_group", Integer, nullable=False),
    Column("first_time", BigInteger, nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("cutoff", BigInteger, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("experts", Integer, nullable=False),
    Column("at", Double, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Index("pieces_by_time", "session", "kind", "series_group", "time"),
    Index("pieces_by_cutoff", "session", "kind", "series_group", "cutoff"),
    Index("pieces_by_position", "session", "kind", "position"),
)

uploads = Table(
    "uploads",
    metadata,
    Column("session", BigInteger, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("answer", LargeBinary, nullable=False),
)

# Recent requests to delete, so that a retry cannot erase a session that was created again. No id can be read here.
deletions = Table(
    "deletions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("asked_at", Double, nullable=False),
    Index("deletions_by_time", "asked_at"),
)

# What a session can be found by, such as a tag or a notice. Every session also has the empty key.
index_entries = Table(
    "index_entries",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("key", _ID, primary_key=True),
    Column("lead", Double, nullable=False),
    Index("entries_by_name", "key", "id"),
    Index("entries_by_lead", "key", "lead", "id"),
    sqlite_with_rowid=False,
)

SPAN = 2**33
"""Keys that one session may use."""


class SessionRow(NamedTuple):
    key: int
    id: str
    version: int
    holder: int | None
    held_until: float | None
    created_at: float
    updated_at: float
    position: int
    opened: int
    pending: int
    corrections: int
    seed: int
    spec: bytes
    request: bytes
    changes: bytes
    totals: bytes
    weights: bytes
    state_tag: str
    state: bytes
    pieces: int
    summary: bytes | None
    due_at: float | None
    cut: int


class SessionProgress(NamedTuple):
    """The columns that every round changes, and last the key of their row."""

    version: int
    updated_at: float
    position: int
    opened: int
    pending: int
    corrections: int
    totals: bytes
    weights: bytes
    state: bytes
    summary: bytes
    key: int


class RoundRow(NamedTuple):
    """Arrays are float64, in the shapes that `learning/results.py` gives."""

    key: int
    session: int
    id: str
    rows: int
    experts: int
    opening: int
    opened_at: float
    flags: int
    status: int
    form: int
    closing: int | None
    closed_at: float | None
    outcomes: bytes | None
    result: bytes | None
    """The loss, the expected loss and the weights that the latest outcome was answered with."""
    details: bytes | None
    """What few rounds have, as JSON."""
    memo: bytes | None
    predictions: bytes
    actions: bytes
    weights: bytes
    intervals: bytes | None


class RoundProgress(NamedTuple):
    """The columns that change after a round is opened, and last the key of their row."""

    status: int
    form: int
    closing: int | None
    closed_at: float | None
    outcomes: bytes | None
    result: bytes | None
    details: bytes | None
    memo: bytes | None
    key: int


class Piece(NamedTuple):
    key: int
    """Its number within its session."""
    kind: int
    group: int
    first_time: int
    time: int
    """The last of its rows' times."""
    cutoff: int
    position: int
    number: int
    """The periods from the panel's first cutoff to its own."""
    experts: int
    at: float
    size: int
    data: bytes | None
    """None for a large one that has been found and not yet read."""


class CheckpointRow(NamedTuple):
    key: int
    totals: bytes
    state: bytes

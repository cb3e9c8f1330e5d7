"""Panels' rows become smaller, and can be found by cutoff and by position. Their caches are dropped."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
SPAN, GROUP, PAGE = 2**33, 128, 64
FORECASTS, OUTCOMES, CALL, HEAD, NAMES = 0, 1, 2, 4, 5
OLD_OUTCOME = np.dtype(
    [("series", "<i4"), ("rank", "<i4"), ("time", "<i8"), ("as_of", "<i8"), ("value", "<f8"), ("role", "<i8")]
)
NEW_OUTCOME = np.dtype([("member", "u1"), ("role", "u1"), ("value", "<f8")])
HEADING = "kind", "series_group", "time", "cutoff", "position"

old = sa.table("old_pieces", sa.column("key", KEY), *map(sa.column, HEADING), sa.column("data", sa.LargeBinary))
sessions = sa.table("sessions", sa.column("key", KEY), *map(sa.column, ("spec", "pieces", "state_tag")))


def upgrade() -> None:
    database = op.get_bind()
    op.drop_index("pieces_by_place", "pieces")
    op.rename_table("pieces", "old_pieces")
    if database.dialect.name == "postgresql":
        op.execute("ALTER INDEX pieces_pkey RENAME TO old_pieces_pkey")
    new = op.create_table(
        "pieces",
        sa.Column("key", KEY, primary_key=True, autoincrement=False),
        sa.Column("session", sa.BigInteger, nullable=False),
        sa.Column("kind", sa.SmallInteger, nullable=False),
        sa.Column("series_group", sa.Integer, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("first_time", *HEADING[2:], "number")),
        sa.Column("experts", sa.Integer, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_index("pieces_by_time", "pieces", ["session", "kind", "series_group", "time"])
    op.create_index("pieces_by_cutoff", "pieces", ["session", "kind", "series_group", "cutoff"])
    op.create_index("pieces_by_position", "pieces", ["session", "kind", "position"])
    if database.dialect.name == "postgresql":  # Floats hardly compress, and trying takes longer than writing.
        op.execute("ALTER TABLE pieces ALTER COLUMN data SET STORAGE EXTERNAL")
    for session, spec, published, _ in database.execute(sa.select(sessions).where(sessions.c.pieces > 0)).all():
        count = 0
        for count, piece in enumerate(converted(database, session, published, json.loads(bytes(spec))), 1):
            database.execute(new.insert(), {"key": session * SPAN + count - 1, "session": session, **piece})
        # With no tag, the session is learned again from its facts when it is next used.
        database.execute(sessions.update().where(sessions.c.key == session).values(pieces=count, state_tag=""))
    op.drop_table("old_pieces")


def converted(database: sa.Connection, session: int, published: int, spec: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Old pieces are removed as they are read, so that SQLite uses their pages for the new ones."""
    start, stop = session * SPAN, session * SPAN + published
    calls = sa.select(old.c.position, old.c.data).where(old.c.key.between(start, stop - 1), old.c.kind == CALL)
    moments = {position: json.loads(data)["at"] for position, data in database.execute(calls)}
    latest = {}
    while page := database.execute(
        sa.select(old).where(old.c.key.between(start, stop - 1)).order_by(old.c.key).limit(PAGE)
    ).all():
        database.execute(old.delete().where(old.c.key.between(start, page[-1].key)))
        start = page[-1].key + 1
        for piece in page:
            heading = {name: getattr(piece, name) for name in HEADING}
            heading |= {"first_time": piece.time, "number": 0, "experts": 0, "at": moments.get(piece.position, 0.0)}
            if piece.kind == FORECASTS:
                yield heading | forecasts(piece.data, piece.time, spec)
            elif piece.kind == OUTCOMES:
                yield from (heading | vintage for vintage in outcomes(piece.data))
            elif piece.kind in (HEAD, NAMES):
                data = head(piece.data) if piece.kind == HEAD else piece.data
                latest[piece.kind, piece.series_group] = heading | {"data": data}
    yield from latest.values()


def forecasts(data: bytes, time: int, spec: dict[str, Any]) -> dict[str, Any]:
    experts, levels = int.from_bytes(data[:8], "little"), len(spec.get("levels") or [None])
    numbers = ("numbers", "<f8", levels * (2 * experts + 1) + 2 * np.size(spec.get("coverage") or []))
    keys = [(name, "<i4") for name in ("series", "horizon", "number", "flags")]
    rows = np.frombuffer(data, [*keys, numbers], offset=8)
    keys = [("member", "u1"), ("flags", "u1"), ("marks", "u1"), ("horizon", "<u2"), ("time", "<i8")]
    records = np.zeros(len(rows), [*keys, numbers])
    records["member"], records["time"] = rows["series"] % GROUP, time
    for name in ("flags", "horizon", "numbers"):
        records[name] = rows[name]
    # A number past 2³¹ had wrapped round.
    return {"number": int(rows["number"][0]) % 2**32, "experts": experts, "data": records.tobytes()}


def outcomes(data: bytes) -> Iterator[dict[str, Any]]:
    told = np.frombuffer(data, OLD_OUTCOME)
    for vintage in np.unique(told["as_of"]).tolist():
        some = told[told["as_of"] == vintage]
        records = np.zeros(len(some), NEW_OUTCOME)
        records["member"], records["role"], records["value"] = some["series"] % GROUP, some["role"], some["value"]
        yield {"cutoff": vintage, "data": records.tobytes()}


def head(data: bytes) -> bytes:
    fields = json.loads(data)
    kept = {name: fields[name] for name in ("layout", "series", "first_cutoff")}
    return json.dumps(kept | {"progress": {"present": fields["latest_number"]}}).encode()

"""The queries on panels' pieces. Each sees a session's first `count` pieces, and none that are staged beyond them."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from sqlalchemy import ClauseElement, bindparam, case, func, literal_column, select

from hedgerow.storage.store import Store
from hedgerow.storage.tables import SPAN, Piece, pieces, sessions

Axis = Literal["time", "cutoff", "position"]
"""Each has an index. Those of the time and the cutoff start with the group of series."""

_AT_ONCE = 512
_SMALL: Any = literal_column("4096")
"""The bytes of a piece that comes with its heading, which spares a small call a second query."""
_c = pieces.c
# The key is hidden in a sum, or its own index might be used, which would read all of the session's pieces.
_number = _c.key - _c.session * literal_column(str(SPAN))


def find(
    store: Store, session: int, count: int, kind: int, axis: Axis, groups: Sequence[int], limits: tuple[int, int, int]
) -> Iterator[Piece]:
    """`limits` are the least and the greatest value on the axis, and the greatest first time."""
    for some in [()] if axis == "position" else _padded(groups):
        yield from map(Piece._make, store.fetch(_find, (axis, len(some)), (session, kind, *some, *limits, count)))


def value_after(store: Store, session: int, kind: int, axis: Axis, group: int, low: int, skipped: int) -> int | None:
    """The value on the axis that lies so many pieces past `low`, if there are that many."""
    groups = () if axis == "position" else (group,)
    for (value,) in store.fetch(_value_after, (axis, len(groups), skipped), (session, kind, *groups, low)):
        return int(value)
    return None


def cutoffs(store: Store, session: int, kind: int) -> set[int]:
    """Those of staged pieces too."""
    query = select(_c.cutoff).where(_c.session == session, _c.kind == kind).distinct()
    return set(store.connection.scalars(query))


def data_of(store: Store, session: int, keys: Sequence[int]) -> dict[int, bytes]:
    found = (store.fetch(_data, (len(some),), tuple(some)) for some in _padded([session * SPAN + key for key in keys]))
    return {key % SPAN: data for rows in found for key, data in rows}


def add(store: Store, session: int, added: Sequence[Piece]) -> None:
    store.add_pieces([(session * SPAN + piece.key, session, *piece[1:-2], piece.data) for piece in added])


def remove(store: Store, session: int, keys: Sequence[int]) -> None:
    store.run_each(_remove, [(session * SPAN + key,) for key in keys])


def publish(store: Store, session: int, count: int) -> None:
    store.run_each(_publish, [(count, session)])


def _padded(values: Sequence[int]) -> Iterator[list[int]]:
    """Parts whose lengths are powers of two, so that few statements are ever compiled."""
    for start in range(0, len(values), _AT_ONCE):
        some = list(values[start : start + _AT_ONCE])
        yield some + some[:1] * ((1 << (len(some) - 1).bit_length()) - len(some))


def _slots(size: int) -> list[Any]:
    return [bindparam(f"slot{place}", type_=_c.key.type) for place in range(size)]


def _of_kind(groups: int) -> list[Any]:
    among_groups = [_c.series_group.in_(_slots(groups))] if groups else []
    return [_c.session == bindparam("session"), _c.kind == bindparam("kind"), *among_groups]


def _find(axis: Axis, groups: int) -> ClauseElement:
    size = func.length(_c.data)
    return select(_number, *list(_c)[2:-1], size, case((size <= _SMALL, _c.data))).where(
        *_of_kind(groups),
        _c[axis].between(bindparam("low"), bindparam("high")),
        _c.first_time <= bindparam("first"),
        _number < bindparam("count"),
    )


def _value_after(axis: Axis, groups: int, skipped: int) -> ClauseElement:
    later = select(_c[axis]).where(*_of_kind(groups), _c[axis] >= bindparam("low")).order_by(_c[axis])
    return later.limit(literal_column("1")).offset(literal_column(str(skipped)))


def _data(size: int) -> ClauseElement:
    return select(_c.key, _c.data).where(_c.key.in_(_slots(size)))


def _remove() -> ClauseElement:
    return pieces.delete().where(_c.key == bindparam("wanted"))


def _publish() -> ClauseElement:
    return sessions.update().values(pieces=bindparam("count")).where(sessions.c.key == bindparam("wanted"))

"""Dicts, arrays, series and frames as the plain values that JSON has.

NumPy, pandas and polars are told by what their objects can do, so that none of them is imported.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

from hedgerow.errors import InvalidError

_AS_THEY_ARE = {str, int, bool, type(None)}


class Layout(NamedTuple):
    """What reading an array, a series or a frame needs to know of a session."""

    task: str
    experts: list[str]
    keys: list[str]
    """Its labels or levels, as text."""
    doubt: str | None
    """Why positions do not tell who is who."""

    @classmethod
    def of(cls, session: Mapping[str, Any]) -> "Layout":
        """From a session as it is answered, or as it is asked for."""
        keys = session.get("levels") or session.get("labels") or []
        doubt = "An expert was retired" if session.get("retired") else None
        return cls(session.get("task", ""), session.get("experts", []), list(map(as_key, keys)), doubt)

    def places(self) -> list[str]:
        """The experts that an array's positions stand for."""
        if self.doubt:
            raise InvalidError(f"{self.doubt}, so positions do not tell who is who. Send the values by name.")
        return self.experts


def plain(value: Any, missing: bool = False) -> Any:
    """With `missing`, NaN and NA become None."""
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, float | Decimal):
        return None if missing and value != value else float(value)
    if isinstance(value, Mapping):
        return named(value, [plain(item, missing) for item in value.values()])
    if isinstance(value, list | tuple | range):
        return [plain(item, missing) for item in value]
    if missing and type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, Real) and not isinstance(value, Integral):  # A long double's tolist gives itself again.
        return plain(float(value), missing)
    to_list = getattr(type(value), "tolist", None) or getattr(type(value), "to_list", None)
    return plain(to_list(value), missing) if to_list else value


def named(names: Iterable[Any], values: Iterable[Any]) -> dict[str, Any]:
    keys = [name if type(name) is str else as_key(name) for name in names]
    by_name = dict(zip(keys, values, strict=True))
    if len(by_name) < len(keys):
        raise InvalidError(f"The name {Counter(keys).most_common(1)[0][0]!r} is given twice. Give each once.")
    return by_name


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns")


def check_alignment(columns: Iterable[Any]) -> None:
    """Rows are matched by position, which is wrong for pandas series whose labels differ."""
    indexes = [column.index for column in columns if hasattr(column, "iloc")]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise InvalidError("The series have different indexes, so their rows do not match. Put them in one frame.")


def check_row_order(rows: Any) -> None:
    """A round does not keep its rows' labels, and its outcomes often come in another process.

    So pandas data matches by its index only if the predictions and the outcomes are both in the index's order.
    """
    if hasattr(rows, "iloc") and not rows.index.is_monotonic_increasing:
        raise InvalidError(
            "The rows are not in the order of their index, so predictions and outcomes might not match. Use "
            ".sort_index() on both. If the index means nothing, use .reset_index(drop=True) to match by position."
        )


def as_key(name: Any) -> str:
    """Labels are spelled as JSON spells them, and the levels of a pandas MultiIndex as a table's `expert:level`."""
    if isinstance(name, tuple):
        return ":".join(map(as_key, name))
    name = plain(name)
    return json.dumps(name) if isinstance(name, bool) else str(name)


def round_level(level: float) -> float:
    """0.15 for 0.15000000000000002 and for the 0.15000000596 of a 32-bit float."""
    rounded = float(f"{level:.6g}")
    return rounded if abs(level - rounded) < 1e-7 * level and rounded < 1 else level


def is_labelled(value: Any) -> bool:
    return hasattr(value, "iloc") and not is_frame(value)


def by_expert(value: Any, session: Layout) -> dict[str, Any]:
    """A frame's columns, a series' entries, or the slices along an array's last axis."""
    if is_frame(value) or is_labelled(value):
        labels = list(value.columns if is_frame(value) else value.index)
        columns = named(labels, labels).values()
        parts = [plain(value[label], True) for label in columns] if is_frame(value) else plain(value, True)
        if labels != list(range(len(labels))) or set(map(str, labels)) <= set(session.experts):
            return named(labels, parts)
    else:
        parts = _slices(plain(value, True))
    experts = session.places()
    if len(parts) != len(experts):
        raise InvalidError(f"The array's last axis has {len(parts)} places, for {len(experts)} experts.")
    return named(experts, parts)


def _slices(nested: list[Any]) -> list[Any]:
    if not nested or not all(isinstance(part, list) for part in nested):
        return nested
    parts = [_slices(part) for part in nested]
    if len(set(map(len, parts))) > 1:
        raise InvalidError("The rows differ in length. Give each a place for every expert.")
    return [list(column) for column in zip(*parts, strict=True)]


def one_each(value: Any, session: Layout) -> dict[str, Any]:
    """For the tasks that take one row a round, a frame of one row is that row."""
    row = {}
    for name, part in by_expert(value, session).items():
        if isinstance(part, list) and len(part) != 1:
            raise InvalidError(f"A {session.task} round takes one row, not {len(part)}.")
        row[name] = part[0] if isinstance(part, list) else part
    return row

"""Dicts, arrays, series and frames as the plain values that JSON has.

NumPy, pandas and polars are told by what their objects can do, so that none of them is imported.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

from hedgerow.errors import InvalidError

_AS_THEY_ARE = {str, int, bool, type(None)}
_OBSERVED = {"predictions", "outcome", "losses", "gains", "loss"}
"""The fields in which NaN means missing. Anywhere else it is a mistake, which must not pass for a default."""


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
        task = session.get("task", "")
        keys = session.get("levels") or session.get("labels") or ([0, 1] if task == "probability" else [])
        doubt = "An expert was retired" if session.get("retired") else None
        return cls(task, session.get("experts", []), list(map(_key, keys)), doubt)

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
    keys = [name if type(name) is str else _key(name) for name in names]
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


def needs_session(fields: Mapping[str, Any]) -> bool:
    """Whether reading these fields takes the session's task and experts. Dicts of plain values never do."""
    return any(_needs_session(field, value) for field, value in fields.items())


def plain_body(fields: Mapping[str, Any], session: Layout | None) -> dict[str, Any]:
    """The fields of a request, less those that are None."""
    body = {}
    for field, value in fields.items():
        if session and _needs_session(field, value):
            try:
                value = _READERS[field](value, session)
            except InvalidError as error:
                raise InvalidError(f"{field}: {error.detail}") from None
        elif field in ("experts", "awake") and isinstance(value, Set | Iterator):
            value = list(value)
        if value is not None:
            body[field] = plain(value, field in _OBSERVED)
    return body


def _needs_session(field: str, value: Any) -> bool:
    if field not in _READERS:
        return False
    if isinstance(value, Mapping):
        parts = value.values() if field == "predictions" else ()
        return any(_is_labelled(part) or len(getattr(part, "shape", ())) > 1 for part in parts)
    if isinstance(value, list | tuple):
        return field not in ("outcome", "awake")
    return bool(getattr(value, "shape", ()))


def _key(name: Any) -> str:
    """Labels are spelled as JSON spells them, and the levels of a pandas MultiIndex as a table's `expert:level`."""
    if isinstance(name, tuple):
        return ":".join(map(_key, name))
    name = plain(name)
    return json.dumps(name) if isinstance(name, bool) else str(name)


def _is_labelled(value: Any) -> bool:
    return hasattr(value, "iloc") and not is_frame(value)


def _by_expert(value: Any, session: Layout) -> dict[str, Any]:
    """A frame's columns, a series' entries, or the slices along an array's last axis."""
    if is_frame(value) or _is_labelled(value):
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


def _one_each(value: Any, session: Layout) -> dict[str, Any]:
    """For the tasks that take one row a round, a frame of one row is that row."""
    row = {}
    for name, part in _by_expert(value, session).items():
        if isinstance(part, list) and len(part) != 1:
            raise InvalidError(f"A {session.task} round takes one row, not {len(part)}.")
        row[name] = part[0] if isinstance(part, list) else part
    return row


def _predictions(value: Any, session: Layout) -> dict[str, Any]:
    if session.task not in ("forecast", "probability", "quantiles"):
        return dict(value) if isinstance(value, Mapping) else _one_each(value, session)
    keys, by_level = session.keys, session.task == "quantiles"
    if isinstance(value, Mapping):
        parts = {name: _by_key(part, keys) for name, part in named(value, value.values()).items()}
        check_alignment(part for part, read in zip(value.values(), parts.values(), strict=True) if type(read) is list)
    else:
        parts = _by_expert(value, session)
        if keys and not parts.keys() <= set(session.experts) and all(":" in name for name in parts):
            parts = _gather(parts)
        elif keys and is_frame(value) and (by_level or len(keys) > 2 or _is_indexed_by(value, keys)):
            raise InvalidError(
                f"A frame's rows are a block's, so name its columns expert:{'level' if by_level else 'label'}, "
                f"such as {session.experts[0]}:{keys[0]}."
            )
    if not keys:
        return parts
    return {name: (_quantiles if by_level else _probabilities)(part, keys) for name, part in parts.items()}


def _by_key(part: Any, keys: Sequence[str]) -> Any:
    """One expert's frame is a block by label or level, and so is a series one row where it is indexed by them."""
    if is_frame(part):
        return _rows({key: plain(part[name], True) for key, name in named(part.columns, part.columns).items()})
    return named(part.index, plain(part, True)) if _is_indexed_by(part, keys) else plain(part, True)


def _is_indexed_by(value: Any, keys: Sequence[str]) -> bool:
    """A block's row numbers can look like the labels 0 and 1, and are taken for row numbers."""
    if not hasattr(value, "iloc"):
        return False
    index = list(map(_key, value.index))
    return set(index) <= set(keys) and not (len(keys) == 2 and index in (["0"], ["1"], ["0", "1"]))


def _gather(columns: dict[str, Any]) -> dict[str, Any]:
    """From a table's `expert:level` or `expert:label` columns."""
    experts: dict[str, dict[str, Any]] = {}
    for column, part in columns.items():
        name, _, key = column.rpartition(":")
        experts.setdefault(name, {})[key] = part
    is_block = isinstance(next(iter(columns.values())), list)
    return {name: _rows(parts) for name, parts in experts.items()} if is_block else experts


def _rows(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _quantiles(part: Any, levels: Sequence[str]) -> Any:
    if isinstance(part, list):
        return [_quantiles(row, levels) for row in part]
    if not isinstance(part, dict):
        return part
    if unknown := part.keys() - set(levels):
        raise InvalidError(f"{min(unknown)!r} is not a level. Use: {', '.join(levels)}.")
    return list(map(part.get, levels))


def _probabilities(part: Any, labels: Sequence[str], in_block: bool = False) -> Any:
    """With two labels, a flat list is a block of the second one's probabilities, as it is in the API."""
    if isinstance(part, list):
        if not in_block and (len(labels) == 2 or any(isinstance(row, list | dict) for row in part)):
            return [_probabilities(row, labels, in_block=True) for row in part]
        if len(part) != len(labels):
            raise InvalidError(f"There are {len(part)} probabilities, for the labels {', '.join(labels)}.")
        part = dict(zip(labels, part, strict=True))
    return None if isinstance(part, dict) and all(chance is None for chance in part.values()) else part


def _outcome(value: Any, session: Layout) -> Any:
    if session.task == "portfolio":
        return _one_each(value, session)
    if len(value.shape) > 1 and value.shape[1:] != (1,):
        raise InvalidError(f"Send one column, not an array or frame of shape {value.shape}.")
    column = plain(value[value.columns[0]] if is_frame(value) else value, True)
    rows = [row[0] if isinstance(row, list) else row for row in column]
    return rows[0] if session.task == "vote" and len(rows) == 1 else rows


def _awake(value: Any, session: Layout) -> Any:
    """Names, or a mask."""
    if not is_frame(value) and not all(isinstance(item, bool) for item in plain(value)):
        return value
    mask = _one_each(value, session)
    if not all(isinstance(item, bool) for item in mask.values()):
        raise InvalidError("Send names, or true or false for each expert.")
    return [name for name, is_awake in mask.items() if is_awake]


_READERS = {"predictions": _predictions, "awake": _awake, "outcome": _outcome, "losses": _one_each, "gains": _one_each}

"""The tasks whose rounds may be blocks of rows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from hedgerow.contract.arrays import (
    Layout,
    as_key,
    by_expert,
    check_alignment,
    check_row_order,
    is_frame,
    named,
    plain,
    round_level,
)
from hedgerow.contract.tasks.rows import Shape
from hedgerow.errors import InvalidError


class BlockShape(Shape, tasks=["forecast"]):
    def predictions(self, value: Any, session: Layout) -> dict[str, Any]:
        if isinstance(value, Mapping):
            parts = {name: self.of_one(part, session) for name, part in named(value, value.values()).items()}
            blocks = [part for part, read in zip(value.values(), parts.values(), strict=True) if type(read) is list]
            check_alignment(blocks)
        else:
            parts, blocks = self.of_all(value, session), [value] * is_frame(value)
        for block in blocks:
            check_row_order(block)
        return parts

    def of_one(self, part: Any, session: Layout) -> Any:
        """One expert's entry in a dict."""
        return plain(part, True)

    def of_all(self, value: Any, session: Layout) -> dict[str, Any]:
        """An array, a series or a frame that holds every expert."""
        return by_expert(value, session)


class KeyedShape(BlockShape, ABC):
    """An expert gives a number for each key: a level or a label."""

    noun: ClassVar[str]

    def predictions(self, value: Any, session: Layout) -> dict[str, Any]:
        return {name: self.written(part, session.keys) for name, part in super().predictions(value, session).items()}

    def of_one(self, part: Any, session: Layout) -> Any:
        """A frame is a block with one column a key. A series is one row where it is indexed by the keys."""
        if is_frame(part):
            return _rows({key: plain(part[name], True) for key, name in named(part.columns, part.columns).items()})
        return named(part.index, plain(part, True)) if self.is_indexed_by(part, session.keys) else plain(part, True)

    def of_all(self, value: Any, session: Layout) -> dict[str, Any]:
        parts = by_expert(value, session)
        if not parts.keys() <= set(session.experts) and all(":" in name for name in parts):
            return _gather(parts)
        if is_frame(value) and not self.takes_plain_columns(value, session.keys):
            raise InvalidError(
                f"A frame's rows are a block's, so name its columns expert:{self.noun}, "
                f"such as {session.experts[0]}:{session.keys[0]}."
            )
        return parts

    def takes_plain_columns(self, frame: Any, keys: Sequence[str]) -> bool:
        return False

    def is_indexed_by(self, value: Any, keys: Sequence[str]) -> bool:
        """A block's row numbers can look like the labels 0 and 1, and are taken for row numbers."""
        if not hasattr(value, "iloc"):
            return False
        index = [self.spelled(as_key(key)) for key in value.index]
        return set(index) <= set(map(self.spelled, keys)) and not (len(keys) == 2 and index in _ROW_NUMBERS)

    def spelled(self, key: str) -> str:
        """The same text for every spelling of one key."""
        return key

    @abstractmethod
    def written(self, part: Any, keys: Sequence[str]) -> Any:
        """One expert's row or block, as the API takes it."""


class QuantilesShape(KeyedShape, tasks=["quantiles"]):
    noun = "level"

    def spelled(self, key: str) -> str:
        with suppress(ValueError):
            return str(round_level(float(key)))
        return key

    def written(self, part: Any, keys: Sequence[str]) -> Any:
        if isinstance(part, list):
            return [self.written(row, keys) for row in part]
        if not isinstance(part, dict):
            return part
        if part.keys() <= set(keys):
            return list(map(part.get, keys))
        given, levels = named(map(self.spelled, part), part.values()), list(map(self.spelled, keys))
        if unknown := given.keys() - set(levels):
            raise InvalidError(f"{min(unknown)!r} is not a level. Use: {', '.join(keys)}.")
        return list(map(given.get, levels))


class ProbabilityShape(KeyedShape, tasks=["probability"]):
    noun = "label"

    def predictions(self, value: Any, session: Layout) -> dict[str, Any]:
        return super().predictions(value, session._replace(keys=session.keys or ["0", "1"]))

    def takes_plain_columns(self, frame: Any, keys: Sequence[str]) -> bool:
        return len(keys) == 2 and not self.is_indexed_by(frame, keys)

    def written(self, part: Any, keys: Sequence[str], in_block: bool = False) -> Any:
        """With two labels, a flat list is a block of the second one's probabilities, as it is in the API."""
        if isinstance(part, list):
            if not in_block and (len(keys) == 2 or any(isinstance(row, list | dict) for row in part)):
                return [self.written(row, keys, in_block=True) for row in part]
            if len(part) != len(keys):
                raise InvalidError(f"There are {len(part)} probabilities, for the labels {', '.join(keys)}.")
            part = dict(zip(keys, part, strict=True))
        return None if isinstance(part, dict) and all(chance is None for chance in part.values()) else part


_ROW_NUMBERS = ["0"], ["1"], ["0", "1"]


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

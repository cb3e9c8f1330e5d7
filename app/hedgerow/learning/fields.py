"""State that is declared by name and shape.

    class State(Fields):
        gap: float = number()
        regrets: Array = array(EXPERTS)
        polynomial: mlpol.State = part(mlpol.State)

Compiled code and Python both read and write `state.gap` and `state.regrets`. The numbers behind them lie in one flat
array, in an order that only the engine uses.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indexes = NDArray[np.int64]


class Sizes(NamedTuple):
    """The lengths that differ from one session to the next. A shape is made of their names and of whole numbers."""

    experts: int
    width: int
    """The numbers in one expert's prediction at one level: 1, or one for each label."""
    levels: int
    coverages: int
    action: int
    """The numbers in an action at one level."""
    panel: int
    """1 in a panel, and 0 in a plain session, where a field of this length takes no room."""
    labels: int = 0
    """A vote's labels, for a rule that learns about them."""
    confused: int = 0
    """The same where there is room for each expert to have a number for every pair of them, and otherwise 0."""

    @property
    def twice_width(self) -> int:
        """A length for an action, though not for a field."""
        return 2 * self.width

    @property
    def label_and_probabilities(self) -> int:
        """Likewise."""
        return 1 + self.labels


EXPERTS, WIDTH, LEVELS, COVERAGES, ACTION, PANEL, LABELS, CONFUSED = Sizes._fields
Shape = tuple[int | str, ...]


class Field:
    def __init__(self, shape: Shape, start: float = 0.0, kind: "type[Fields] | None" = None) -> None:
        self.shape, self.start, self.kind = shape, start, kind

    def __get__(self, fields: "Fields | None", owner: type) -> Any:
        if fields is None:
            return self
        values = fields.view(self)
        if self.kind:
            return self.kind(values, fields.sizes)
        # In a stack, a number has an axis of length 1, so that it broadcasts against the experts' arrays.
        return values if self.shape else values[..., None] if values.ndim else float(values)

    def __set__(self, fields: "Fields", value: float) -> None:
        fields.view(self)[...] = value


def number(start: float = 0.0) -> Any:
    return Field((), start)


def array(*shape: int | str, start: float = 0.0) -> Any:
    """An array. When one of its lengths grows, as when an expert joins, the new entries are `start` too."""
    return Field(shape, start)


def part(kind: "type[Fields]", count: int | str | None = None) -> Any:
    """Other fields under one name. With a count there are that many, as `state.name[index]`."""
    return Field(() if count is None else (count,), kind=kind)


class Fields:
    """A view of a flat array. In Python the array may have leading axes, and then it is a stack of such views."""

    declared: ClassVar[dict[str, Field]] = {}

    def __init_subclass__(cls) -> None:
        cls.declared = {name: field for name, field in vars(cls).items() if isinstance(field, Field)} | cls.declared

    def __init__(self, data: Array, sizes: Sizes) -> None:
        self.data, self.sizes = data, sizes

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.data[index], self.sizes)

    def view(self, field: Field) -> Array:
        start, stop, shape = places_in(cast(Any, type(self)), self.sizes)[field]
        return self.data[..., start:stop].reshape(self.data.shape[:-1] + shape)

    def leaves(self) -> Iterator[tuple[Field, Array]]:
        """Each number and array, those within parts included."""
        for field in self.declared.values():
            if field.kind:
                yield from field.kind(self.view(field), self.sizes).leaves()
            else:
                yield field, self.view(field)

    def by_name(self, prefix: str = "") -> Iterator[tuple[str, Array]]:
        """The same, with names such as `tallies.rows`."""
        for name, field in self.declared.items():
            if field.kind:
                yield from field.kind(self.view(field), self.sizes).by_name(f"{prefix}{name}.")
            else:
                yield prefix + name, self.view(field)

    @classmethod
    def length(cls, sizes: Sizes) -> int:
        return next(reversed(places_in(cast(Any, cls), sizes).values()))[1] if cls.declared else 0

    @classmethod
    def new(cls, sizes: Sizes, *stack: int) -> Self:
        """With every field at its start."""
        fields = cls(np.zeros((*stack, cls.length(sizes))), sizes)
        for field, values in fields.leaves():
            if field.start:
                values[...] = field.start
        return fields

    def resized(self, sizes: Sizes, *stack: int) -> Self:
        """A copy for other sizes or in a stack of another shape. What both have room for is kept."""
        resized = self.new(sizes, *(stack or self.data.shape[:-1]))
        for (_, old), (_, new) in zip(self.leaves(), resized.leaves(), strict=True):
            common = tuple(slice(min(lengths)) for lengths in zip(old.shape, new.shape, strict=True))
            new[common] = old[common]
        return resized

    @classmethod
    def signature(cls) -> str:
        """A text that changes whenever a name, a shape or a start does."""
        described = (
            f"{name}{field.shape}={field.kind.signature() if field.kind else field.start}"
            for name, field in cls.declared.items()
        )
        return f"({' '.join(described)})"


@lru_cache(4096)
def places_in(kind: Any, sizes: Sizes) -> dict[Field, tuple[int, int, tuple[int, ...]]]:
    """Where each field starts and stops, and its shape."""
    layout, start = {}, 0
    for field in kind.declared.values():
        shape = tuple(length if isinstance(length, int) else getattr(sizes, length) for length in field.shape)
        shape += (field.kind.length(sizes),) if field.kind else ()
        layout[field] = start, (start := start + math.prod(shape)), shape
    return layout

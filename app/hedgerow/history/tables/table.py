"""A series of rounds as a file gives it, and the operations on columns of keys that all readers share."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hedgerow.contract.base import Label, TaskName

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Table:
    """One series of past periods, in time order. Period `p` holds rows `starts[p]:starts[p + 1]`.

    | Task                      | `predictions[row, :, expert]` | `outcomes[row]`                      |
    | ------------------------- | ----------------------------- | ------------------------------------ |
    | forecast                  | the number                    | the number                           |
    | vote                      | the label's index             | the label's index                    |
    | probability               | one a label, as given         | the label's index                    |
    | quantiles                 | one a level                   | the number                           |
    | choice, bandit, portfolio | 0                             | each expert's loss or price relative |
    | positions                 | 0, then a share an asset      | 1, then each asset's price relative  |
    """

    series: str | None
    task: TaskName
    experts: list[str]
    labels: list[Label] | None
    levels: list[float] | None
    ids: list[str]
    timed: bool  # False where the ids are only row numbers.
    starts: Ints
    predictions: Floats  # NaN where the expert is asleep.
    outcomes: Floats  # NaN where unknown.
    known: int  # The periods after the first `known` have no outcome yet.
    delay: int
    lines: Ints  # Each row's number in the user's file.
    assets: list[str] = field(default_factory=list)  # Those that a table of positions names.
    first_prices: dict[str, int] = field(default_factory=dict)  # The row that ends with each asset's first price.
    priced_from: str = ""  # The time of a table's first prices, which end no period of its own.


def is_whole(numbers: Floats) -> bool:
    """Whether it holds numbers, and whole ones only. Gaps do not count."""
    finite = numbers[np.isfinite(numbers)]
    return bool(len(finite)) and not (finite[:100] % 1).any() and not (finite % 1).any()


def changes(*keys: NDArray[Any]) -> Mask:
    """True for the first row, and for each that differs in any key from the row before it."""
    changed = np.zeros(len(keys[0]), dtype=bool)
    changed[0] = True
    for key in keys:
        changed[1:] |= key[1:] != key[:-1]
    return changed


def lasts(*keys: Ints) -> Ints:
    """The last row of each run of equal keys."""
    return np.flatnonzero(np.roll(changes(*keys), -1)) if len(keys[0]) else keys[0]


def number_keys(*columns: NDArray[Any]) -> tuple[Ints, Ints]:
    """Number the distinct keys in sorted order. Gives each key's first row, and each row's key."""
    keys, count = _codes(columns[0])
    for codes, size in map(_codes, columns[1:]):
        if count * size >= 2**63:
            keys, count = _codes(keys)
        keys, count = keys * size + codes, count * size
    if count > 4 * len(keys):
        return np.unique(keys, return_index=True, return_inverse=True)[1:]
    # A table of every possible key is faster than sorting. Rows are entered backwards, so that the first one stays.
    firsts = np.full(count, -1)
    firsts[keys[::-1]] = np.arange(len(keys))[::-1]
    return firsts[firsts >= 0], (np.cumsum(firsts >= 0) - 1)[keys]


def _codes(column: NDArray[Any]) -> tuple[Ints, int]:
    """Numbers that sort as the column does, from 0 to below a bound that is at most its length, and that bound."""
    if column.dtype == np.int64 and len(column) and column.min() >= 0 and (largest := column.max()) < len(column):
        return column, int(largest) + 1
    distinct = np.unique(column)
    return np.searchsorted(distinct, column), len(distinct)


def count_within(first: Mask) -> Ints:
    """1, 2, 3 and so on, starting again at each row that is `first`."""
    rows = np.arange(len(first))
    return rows - np.maximum.accumulate(np.where(first, rows, 0)) + 1

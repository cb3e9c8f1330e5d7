"""What reading a file gives."""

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


def number_keys(*columns: Ints) -> tuple[Ints, Ints]:
    """Number the distinct keys in sorted order. Gives each key's first row, and each row's key."""
    keys, count = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        distinct = np.unique(column)
        if count * len(distinct) >= 2**63:
            seen, keys = np.unique(keys, return_inverse=True)
            count = len(seen)
        keys, count = keys * len(distinct) + np.searchsorted(distinct, column), count * len(distinct)
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, numbers


def count_within(first: Mask) -> Ints:
    """1, 2, 3 and so on, starting again at each row that is `first`."""
    rows = np.arange(len(first))
    return rows - np.maximum.accumulate(np.where(first, rows, 0)) + 1

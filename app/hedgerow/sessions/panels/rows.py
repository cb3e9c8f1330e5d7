"""A panel's forecasts and outcomes by column: how they are stored, ordered, grouped and found by key."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hedgerow.history.tables.table import Floats, Ints, Mask, changes, lasts
from hedgerow.learning.fields import Sizes
from hedgerow.learning.results import Served
from hedgerow.sessions.panels.pieces import FIRST, LAST

GROUP = 128
"""Series are numbered as they come, and stored so many together."""
_HORIZONS_A_PIECE = 32
_FEW = 64
"""Up to so many rows, plain Python is quicker than numpy's setting up."""
NO_VINTAGE = FIRST
VOID, REPLACED, AMENDS, BACKFILLED = 1, 2, 4, 8
"""A row's marks. An amendment is a new row, which AMENDS one that is REPLACED. A row that AMENDS is not counted, so
pruning marks the void rows that it keeps so too. In a row that is BACKFILLED, the late experts have the weight NaN."""
TEACHES, REVISES, UNMATCHED, RETRACTED = range(4)
"""An outcome's role. A key's first value teaches its forecasts, if it has any, and later ones revise it."""
OUTCOME = np.dtype([("member", "u1"), ("role", "u1"), ("value", "<f8")])
"""An outcome as it is stored. `member` is the place of its series within its group."""
Records = NDArray[np.void]


class Run(NamedTuple):
    """Neighbouring rows that differ only in their series, all of one group."""

    rows: int
    group: int
    cutoff: int
    time: int
    horizon: int
    number: int


def runs_of(series: Ints, cutoffs: Ints, times: Ints, horizons: Ints, numbers: Ints) -> list[Run]:
    columns = series // GROUP, cutoffs, times, horizons
    starts = starts_of(*columns)
    counts = [stop - start for start, stop in zip(starts, [*starts[1:], len(series)], strict=False)]
    return list(map(Run, counts, *[column.take(starts).tolist() for column in (*columns, numbers)]))


def starts_of(*columns: Ints) -> list[int]:
    """Where each run of equal keys starts."""
    count = len(columns[0])
    return np.flatnonzero(changes(*columns)).tolist() if count > 1 else [0] * count


def piece_order(series: Ints, times: Ints, cutoffs: Ints) -> Ints:
    return np.lexsort((series, times, cutoffs, series // GROUP))


def spans(runs: list[Run]) -> Iterator[tuple[Run, tuple[int, int], slice]]:
    """The first run, the first and last time, and the rows of each piece.

    A full group has a piece for each time. Fewer series share one between times, or its heading would outweigh it.
    """
    first = start = stop = 0
    for place, run in enumerate(runs, 1):
        stop += run.rows
        after = runs[place] if place < len(runs) else None
        if (
            after is None
            or (after.group, after.cutoff) != (run.group, run.cutoff)
            or (
                after.time != run.time
                and (stop - start >= GROUP or after.horizon - runs[first].horizon >= _HORIZONS_A_PIECE)
            )
        ):
            yield runs[first], (runs[first].time, run.time), slice(start, stop)
            first, start = place, stop


def groups_of(series: Ints) -> list[int]:
    if len(series) <= _FEW:
        return sorted({number // GROUP for number in series.tolist()})
    return np.flatnonzero(np.bincount(series // GROUP)).tolist()


def distinct(column: Ints) -> set[int]:
    """Equal values mostly come in runs, so this is quicker than sorting."""
    return set((column if len(column) <= _FEW else column[changes(column)]).tolist())


def look_up(wanted: tuple[Ints, ...], among: tuple[Ints, ...]) -> Ints:
    """For each wanted key, the last row of `among` that has it, or -1. A key has one entry in each array."""
    count, others = len(wanted[0]), len(among[0])
    if not (count and others):
        return np.full(count, -1)
    if count + others <= _FEW:
        rows = {key: row for row, key in enumerate(zip(*[column.tolist() for column in among], strict=True))}
        return np.array([rows.get(key, -1) for key in zip(*[column.tolist() for column in wanted], strict=True)])
    numbers = np.zeros(count + others, np.int64)
    for column in map(np.concatenate, zip(wanted, among, strict=True)):
        places = _numbered(column)
        numbers = _numbered(numbers * (places.max() + 1) + places)
    last_rows = np.full(numbers.max() + 1, -1)
    last_rows[numbers[count:]] = np.arange(others)
    return last_rows[numbers[:count]]


def _numbered(column: Ints) -> Ints:
    """Small numbers that tell its values apart. Values that lie close together need no sorting for that."""
    if int(column.max()) - int(column.min()) < 8 * len(column):
        return np.asarray(column - column.min())
    return np.unique(column[changes(column)]).searchsorted(column)


@lru_cache(64)
def row_type(sizes: Sizes) -> np.dtype[np.void]:
    """A row as it is stored. Its `flags` are those of a round, and its `horizon` counts from 0."""
    by_expert = sizes.levels, sizes.experts
    keys = [("member", "u1"), ("flags", "u1"), ("marks", "u1"), ("horizon", "<u2"), ("time", "<i8")]
    served = [("actions", "<f8", (sizes.levels, 1)), ("weights", "<f8", by_expert)]
    return np.dtype([*keys, ("predictions", "<f8", by_expert), *served, ("intervals", "<f8", (sizes.coverages, 2))])


class Rows(NamedTuple):
    """Forecasts, by column."""

    series: Ints
    times: Ints
    cutoffs: Ints
    numbers: Ints
    """The periods from the panel's first cutoff to the row's."""
    positions: Ints
    owners: Ints
    """The places of the pieces that they were read from."""
    records: Records

    @property
    def key(self) -> tuple[Ints, Ints, Ints]:
        return self.series, self.times, self.cutoffs

    @property
    def served(self) -> Served:
        served = Served(*(self.records[name].copy() for name in Served._fields))
        if self.marked(BACKFILLED).any():
            np.nan_to_num(served.weights, copy=False)
        return served

    def marked(self, marks: int) -> Mask:
        return np.asarray(self.records["marks"] & marks != 0)

    def without(self, marks: int) -> "Rows":
        return self.take(~is_marked) if (is_marked := self.marked(marks)).any() else self

    def runs(self) -> list[Run]:
        return runs_of(self.series, self.cutoffs, self.times, self.records["horizon"], self.numbers)

    def take(self, which: Ints | Mask | slice) -> "Rows":
        if isinstance(which, slice):
            return Rows._make([column[which] for column in self])
        places = np.flatnonzero(which) if which.dtype == bool else which
        return Rows._make([column.take(places) for column in self])  # Indexing would copy records field by field.


class Told(NamedTuple):
    """Outcomes, by column."""

    series: Ints
    times: Ints
    vintages: Ints
    values: Floats
    roles: Ints
    positions: Ints
    owners: Ints

    @property
    def key(self) -> tuple[Ints, Ints]:
        return self.series, self.times

    def take(self, which: Ints | Mask) -> "Told":
        return Told._make([column[which] for column in self])

    def in_force(self) -> "Told":
        """For each key, the value of the newest vintage, or of those the one that was told last."""
        if not len(self.series):
            return self
        order = np.lexsort((self.vintages, self.times, self.series))
        order = order[self.roles[order] != RETRACTED]
        return self.take(order[lasts(self.series[order], self.times[order])])

    def taught_at(self, key: tuple[Ints, Ints]) -> Ints:
        """The position at which each key's forecasts were settled, or LAST if they are not."""
        return np.asarray(self.take(self.roles == TEACHES).at("positions", key, LAST))

    def at(self, column: str, key: tuple[Ints, Ints], absent: float) -> Any:
        """A column's value for each of some keys."""
        return np.append(getattr(self, column), absent)[look_up(key, self.key)]

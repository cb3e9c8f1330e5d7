"""Finding, ordering and grouping a panel's rows by their keys, many at once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hedgerow.history.tables.table import Ints, changes, number_keys

GROUP = 128
"""Series are numbered as they come, and stored so many together."""
_HORIZONS_A_PIECE = 32
_FEW = 64
"""Up to so many rows, plain Python is quicker than numpy's setting up."""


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


def look_up(wanted: tuple[Ints, ...], among: tuple[Ints, ...]) -> Ints:
    """For each wanted key, the last row of `among` that has it, or -1. A key has one entry in each array."""
    count, others = len(wanted[0]), len(among[0])
    if not (count and others):
        return np.full(count, -1)
    if count + others <= _FEW:
        rows = {key: row for row, key in enumerate(zip(*[column.tolist() for column in among], strict=True))}
        return np.array([rows.get(key, -1) for key in zip(*[column.tolist() for column in wanted], strict=True)])
    firsts, numbers = number_keys(*map(np.concatenate, zip(wanted, among, strict=True)))
    last_rows = np.full(len(firsts), -1)
    last_rows[numbers[count:]] = np.arange(others)
    return last_rows[numbers[:count]]

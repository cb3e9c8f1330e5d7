"""Finding rows by their keys, many at once."""

import numpy as np

from hedgerow.history.tables.table import Ints, changes, number_keys
from hedgerow.sessions.panels.log import Records


def look_up(wanted: tuple[Ints, ...], among: tuple[Ints, ...]) -> Ints:
    """For each wanted key, the last row of `among` that has it, or -1. A key has one entry in each array."""
    count = len(wanted[0])
    if not (count and len(among[0])):
        return np.full(count, -1)
    firsts, numbers = number_keys(*map(np.concatenate, zip(wanted, among, strict=True)))
    rows = np.full(len(firsts), -1)
    rows[numbers[count:]] = np.arange(len(among[0]))
    return rows[numbers[:count]]


def key_of(outcomes: Records) -> tuple[Ints, Ints]:
    return outcomes["series"], outcomes["time"]


def in_force(outcomes: Records) -> Records:
    """For each key, the value of the newest vintage, or of those the one that was told last."""
    if not len(outcomes):
        return outcomes
    ordered = outcomes[np.lexsort((outcomes["as_of"], outcomes["time"], outcomes["series"]))]
    return ordered[np.roll(changes(*key_of(ordered)), -1)]

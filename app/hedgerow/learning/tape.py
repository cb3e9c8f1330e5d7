"""Rounds laid out as arrays, and the order in which they are opened and settled."""

from typing import NamedTuple

import numpy as np

from hedgerow.learning.jit import Array, Indexes
from hedgerow.learning.kernel import KINDS, OPEN, SETTLE


class Tape(NamedTuple):
    starts: Indexes
    """Round r holds the rows from `starts[r]` up to `starts[r + 1]`."""
    predictions: Array
    """`[row, label or level, expert]`, NaN for a sleeper."""
    outcomes: Array
    """`[row, 1]`, or `[row, expert]` where each expert has its own. NaN where unknown."""
    served: Array
    """`[row, lane, :]`: what each row was served with."""
    replayed: Array
    """Where openings are written. It is `served` itself except when a correction is replayed."""


def schedule(periods: Indexes, known: int, delay: int) -> Indexes:
    """The events of a history. Period p holds the rounds from `periods[p]` up to `periods[p + 1]`. They open
    together, and settle once `delay` more periods have opened. Only the first `known` periods settle."""
    rounds, settled = periods[-1], periods[known]
    period_of = np.repeat(np.arange(len(periods) - 1), np.diff(periods))
    opened_before = periods[np.minimum(period_of[:settled] + delay + 1, len(periods) - 1)]
    settles_at = opened_before + np.arange(settled)
    opens = np.ones(rounds + settled, np.bool_)
    opens[settles_at] = False
    events = np.empty(rounds + settled, np.int64)
    events[opens] = np.arange(OPEN, rounds * KINDS, KINDS)
    events[settles_at] = np.arange(SETTLE, settled * KINDS, KINDS)
    return events


def resize(values: Array, experts: int, filler: float = np.nan) -> Array:
    """Pads or cuts the last axis to a number of experts. Those who joined later were asleep before."""
    if values.shape[-1] == experts:
        return values
    resized = np.full((*values.shape[:-1], experts), filler)
    resized[..., : values.shape[-1]] = values[..., :experts]
    return resized

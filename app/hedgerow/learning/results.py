"""What goes into the engine and what comes out of it, by name. None of it depends on an algorithm's state."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hedgerow.learning.fields import Array, Indexes

UPLOADED, DRAWN, OFFSET = 1, 2, 4
"""A round's flags: it came in a table, its action was drawn by weight, and its action is a mix plus an offset."""

TOTALS = np.dtype(
    [(name, np.float64) for name in ("rounds", "rows", "loss", "expected_loss", "baseline_loss")], align=True
)
"""Sums over settled rounds. The expected loss has the luck of each draw averaged out."""
KEYS = np.dtype([(name, np.int64) for name in ("series", "horizon", "cutoff", "period", "cutoff_rows")], align=True)
"""A panel's row: its series, horizon, cutoff and the period that it forecasts, all from 0, and its cutoff's rows."""
Totals = NDArray[np.void]
Keys = NDArray[np.void]


class Served(NamedTuple):
    """What rows were answered with. It never changes afterwards."""

    actions: Array
    """`[row, level, part]`. The parts are the labels or the assets, or there is one. A label that is voted for, and
    an expert that is drawn, are given by their index."""
    weights: Array
    """`[row, level, expert]`."""
    intervals: Array
    """`[row, coverage, low or high]`."""

    def rows(self, which: slice | Indexes) -> "Served":
        return Served(self.actions[which], self.weights[which], self.intervals[which])

    @property
    def nbytes(self) -> int:
        return self.actions.nbytes + self.weights.nbytes + self.intervals.nbytes


class Result(NamedTuple):
    """What a settlement is answered with."""

    loss: float
    expected_loss: float
    weights: list[float]
    """Each expert's after the update, and NaN for the retired."""
    notices: dict[str, bool]


class Played(Protocol):
    """A round that has been served. Its arrays are as wide as the session was at its opening."""

    number: int
    flags: int
    predictions: Array
    """`[row, label or level, expert]`, NaN for a sleeper."""
    served: Served
    memo: bytes | None
    """What the engine noted at the opening, to learn from later. It is a cache, and opaque to everyone else."""

    @property
    def learned_outcomes(self) -> Array | None:
        """None unless it is settled."""


class Rounds(NamedTuple):
    """Many rounds, by column. Round r holds the rows from `starts[r]` up to `starts[r + 1]`."""

    starts: Indexes
    numbers: Indexes
    """How many rounds were opened before each."""
    flags: Indexes
    predictions: Array
    outcomes: Array
    """`[row, 1]`, or `[row, expert]` where each expert has its own. NaN where unknown."""
    served: Served
    memos: Array
    """`[row, level, :]`, opaque outside the engine."""
    keys: Keys
    """One a row in a panel, and none otherwise."""
    scores: Totals
    """Receives each round's own totals as it is settled and, after fees, as it is booked. It may be empty."""
    standings: Array = np.zeros((0, 0))
    """`[round, expert]`. Receives the weights that a WEIGH with that round's index finds. It may be empty."""
    rival_losses: Array = np.zeros((0, 0))
    """`[round, place]`. Receives the losses of the rivals, by their places, as `scores` does. It may be empty."""


class Tallies(NamedTuple):
    """For each expert, sums over the rows in which it was awake. A row counts as the mean of its levels."""

    rows: Array
    losses: Array
    learner_losses: Array


class Promise(NamedTuple):
    """A theorem's word on one expert or baseline, over the rows that it was awake in."""

    regret: float
    allowance: float


class Bound(NamedTuple):
    """A theorem, applied to the actions that were served so far."""

    loss: float
    """The learner's expected loss."""
    is_scaled: bool
    """Whether each row's loss is taken in its series' own unit, as in a panel whose series share their weights."""
    regrets: Array
    """By expert."""
    allowances: Array
    """The most that each may be. It is infinite for an expert that is retired."""
    baselines: dict[str, Promise]
    """For others that the theorem covers, such as the experts' mean."""
    costs: dict[str, float]
    """How much of `loss` is owed to each thing that set the served actions apart from the rule's own."""
    rounding: float
    """How far rounding alone can take a regret past its allowance."""


def pad(values: Array, length: int, filler: float = np.nan, axis: int = -1) -> Array:
    """Pads or cuts an axis, by default the experts'. Those who joined later were asleep before."""
    if values.shape[axis] == length:
        return values
    shape = list(values.shape)
    shape[axis] = length
    padded = np.full(shape, filler, np.float64)
    common = tuple(slice(min(lengths)) for lengths in zip(shape, values.shape, strict=True))
    padded[common] = values[common]
    return padded

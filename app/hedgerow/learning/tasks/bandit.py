"""One expert is drawn by weight, and only its loss is revealed. The others' are estimated.

Every expert's loss is guessed before the draw, and the drawn one's guess is corrected by its error over the
probability that it was drawn with. That is unbiased whatever the guess, and the better the guess the less noisy.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow.contract.requests import LearnerSpec
from hedgerow.learning.jit import Array, inline
from hedgerow.learning.kernel import Moves
from hedgerow.learning.losses import drawn_regrets
from hedgerow.learning.numerics import mean
from hedgerow.learning.roster import Roster
from hedgerow.learning.rule import Row
from hedgerow.learning.task import RowError
from hedgerow.learning.tasks.choice import act
from hedgerow.learning.tasks.picking import Picking

GUESS, REACH, NOTES = range(3)
LEAN, COUNT, BOOK = range(3)
"""LEAN is how far the recent losses' mean, scaled to [0, 1], lies above ½."""


@inline
def note_guess(settings: Array, book: Array, prior: Array, row: Row, levels: Array) -> None:
    row.notes[GUESS], row.notes[REACH] = 0.5 + book[LEAN], math.sqrt(book[COUNT] + 1) / 8


@inline
def score(row: Row, measures: Array) -> tuple[float, float, float]:
    # A rarely drawn expert's guess is kept small, or one lucky draw would carry it to the lead. The cap passes
    # ½ where Zimmert and Seldin's guess jumps from 0 to ½, at a probability of 16/t.
    for i in range(len(row.losses)):
        guess = min(row.notes[GUESS], row.notes[REACH] * math.sqrt(row.weights[i]))
        row.losses[i] = row.low + guess * (row.high - row.low) + row.predictions[0, i]  # NaN for a sleeper
    chosen = int(row.action[0])
    loss = row.outcome[chosen]
    row.losses[chosen] += (loss - row.losses[chosen]) / row.weights[chosen]
    return loss, loss, mean(row.losses)


@inline
def observe(settings: Array, book: Array, learned: Row, served: Row) -> None:
    book[COUNT] += 1
    loss = (served.outcome[int(served.action[0])] - served.low) / (served.high - served.low)
    book[LEAN] += (loss - 0.5 - book[LEAN]) / math.sqrt(book[COUNT] + 1)


class Bandit(Picking):
    name = "bandit"
    default_algorithm = "tsallis_inf"
    settled_with = ("loss",)
    baseline = "average expert"
    no_guarantee = "A bandit's bound holds on average over its draws, and compares with losses it never sees."
    moves = Moves(act, score, drawn_regrets, finish=note_guess, observe=observe, notes=NOTES, keeps_draws=True)

    def __init__(self, spec: LearnerSpec) -> None:
        self.configure(spec, {})
        self.fields["loss_range"] = list(self.loss_range)

    def book_size(self, experts: int) -> int:
        return BOOK

    def read_outcome(self, given: Any, predictions: Array, served: Array, form: int, roster: Roster) -> Array:
        experts = predictions.shape[2]
        return self.revealed(np.full((1, experts), given, np.float64), served[:, 0, -experts - 1])

    def check_outcomes(self, outcomes: Array, confirmed: bool) -> None:
        low, high = self.loss_range
        outside = (outcomes < low) | (outcomes > high)
        if outside.any():
            row, expert = np.argwhere(outside)[0]
            raise RowError(
                f"has a loss of {outcomes[row, expert]:g}, outside the session's loss_range [{low:g}, {high:g}]. "
                "Scale the loss, or use a session with a wider loss_range",
                row,
                expert,
            )

    def revealed(self, outcomes: Array, actions: Array) -> Array:
        return np.where(np.arange(outcomes.shape[1]) == actions[:, None], outcomes, np.nan)

    def write_action(self, served: Array, head: int, form: int, names: Sequence[str]) -> dict[str, Any]:
        chosen = int(served.item(head))
        return {"action": names[chosen], "probability": served.item(head + 1 + chosen)}

    def write_outcome(self, outcomes: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        return {"loss": float(np.nanmax(outcomes))}

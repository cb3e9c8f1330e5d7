"""One expert is drawn by weight, and only its loss is revealed. The others' are estimated."""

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


@inline
def score(row: Row, measures: Array) -> tuple[float, float, float]:
    """Importance weighting by the probability that the round was drawn with, which is unbiased."""
    chosen = int(row.action[0])
    loss = row.outcome[chosen]
    for i in range(len(row.losses)):
        row.losses[i] = row.low + row.predictions[0, i]  # NaN for a sleeper
    row.losses[chosen] += (loss - row.low) / row.weights[chosen]
    return loss, loss, mean(row.losses)


class Bandit(Picking):
    name = "bandit"
    default_algorithm = "tsallis_inf"
    settled_with = ("loss",)
    baseline = "average expert"
    no_guarantee = "A bandit's bound holds on average over its draws, and compares with losses it never sees."
    moves = Moves(act, score, drawn_regrets, keeps_draws=True)

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec, {})
        self.fields["loss_range"] = list(self.loss_range)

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

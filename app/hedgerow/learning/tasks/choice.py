"""One expert is drawn by weight, and every expert's loss is revealed."""

from collections.abc import Sequence
from typing import Any

from hedgerow.contract.requests import LearnerSpec
from hedgerow.errors import InvalidError
from hedgerow.learning.jit import Array, inline
from hedgerow.learning.kernel import Moves
from hedgerow.learning.losses import drawn_regrets
from hedgerow.learning.numerics import draw, mean, mix
from hedgerow.learning.roster import Roster
from hedgerow.learning.rule import Row
from hedgerow.learning.task import GAINS
from hedgerow.learning.tasks.picking import Picking, by_name


@inline
def act(row: Row, chance: float) -> None:
    row.action[0] = draw(row.weights, chance)


@inline
def score(row: Row, measures: Array) -> tuple[float, float, float]:
    for i in range(len(row.losses)):
        row.losses[i] = row.outcome[i] + row.predictions[0, i]  # NaN for a sleeper, whatever was sent
    return row.losses[int(row.action[0])], mix(row.weights, row.losses), mean(row.losses)


class Choice(Picking):
    name = "choice"
    default_algorithm = "adahedge"
    settled_with = ("losses", "gains")
    baseline = "average expert"
    moves = Moves(act, score, drawn_regrets)

    def __init__(self, spec: LearnerSpec) -> None:
        loss_range = [0 - gain for gain in reversed(spec.gain_range)] if spec.gain_range else [0.0, 1.0]
        if spec.gain_range and (spec.loss_range or loss_range) != loss_range:
            raise InvalidError("Give loss_range or gain_range, not both: each is the other's negative.")
        self.configure(spec, {"gain_range": spec.gain_range}, loss_range=loss_range)
        self.fields["loss_range"] = list(self.loss_range)

    def read_outcome(self, given: Any, predictions: Array, served: Array, form: int, roster: Roster) -> Array:
        if form & GAINS:
            return 0 - self.read_by_name(given, "gains", predictions, roster)
        return self.read_by_name(given, "losses", predictions, roster)

    def write_action(self, served: Array, head: int, form: int, names: Sequence[str]) -> dict[str, Any]:
        return {"action": names[int(served.item(head))]}

    def write_outcome(self, outcomes: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        if form & GAINS:
            return {"gains": by_name(names, 0 - outcomes[0])}
        return {"losses": by_name(names, outcomes[0])}

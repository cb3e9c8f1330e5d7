"""`choice`: one expert is drawn, and every expert's loss or gain is told."""

from collections.abc import Sequence
from typing import Any

from hedgerow.learning.fields import Array
from hedgerow.learning.results import Served
from hedgerow.learning.tasks import choice
from hedgerow.tasks.base import GAINS
from hedgerow.tasks.picking import Drawing, present
from hedgerow.tasks.roster import Roster


class Choice(Drawing):
    name = "choice"
    default_algorithm = "adahedge"
    settled_with = ("losses", "gains")
    gains_field = "gains"
    game = choice.GAME

    def read_outcome(self, given: Any, predictions: Array, served: Served, form: int, roster: Roster) -> Array:
        if form & GAINS:
            return 0 - self.read_by_name(given, "gains", predictions, roster)
        return self.read_by_name(given, "losses", predictions, roster)

    def write_action(self, served: Served, form: int, names: Sequence[str]) -> dict[str, Any]:
        return {"action": names[int(served.actions.item())]}

    def write_outcome(self, outcomes: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        if form & GAINS:
            return {"gains": present(names, 0 - outcomes[0])}
        return {"losses": present(names, outcomes[0])}

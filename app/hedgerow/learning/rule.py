"""What an algorithm is: explicit state, and functions that weigh the experts and learn from a row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from hedgerow import limits
from hedgerow.contract.base import TaskName
from hedgerow.learning.jit import Array, Indexes

FULL_INFORMATION: tuple[TaskName, ...] = (
    "vote",
    "choice",
    "forecast",
    "probability",
    "quantiles",
    "portfolio",
)
"""The tasks that reveal every expert's loss."""
WORK_ROWS = 6
"""Scratch rows, each one number an expert, in `Row.work`."""


class State(NamedTuple):
    """One learner's memory. A `quantiles` session has one for each level."""

    params: Array
    """The rule's parameters in the order declared, NaN where one is left to tune itself."""
    prior: Array
    """Each expert's prior weight, not normalised. It is 0 for a retired expert."""
    shared: Array
    cells: Array
    """`[row, expert]`."""
    opened: float
    """Rounds opened before this event."""
    settled: float
    """Rounds settled before this event."""


class Row(NamedTuple):
    """One row of a round, at one level. `weights`, `action`, `memo` and `notes` are written when it is
    served and come back unchanged when it is settled."""

    predictions: Array
    """`[label, expert]`, NaN for a sleeper. Only `probability` has more than one label row."""
    outcome: Array
    weights: Array
    action: Array
    memo: Array
    """For the rule's own use."""
    notes: Array
    """For the task's own use."""
    losses: Array
    """At settlement, each expert's loss, NaN for a sleeper."""
    regrets: Array
    """At settlement, for a `linearised` rule, the learner's linearised regret to each; 0 for a sleeper."""
    work: Array
    loss: int
    """Which loss scores the row: a constant of `hedgerow.learning.losses`."""
    level: float
    """The level of a pinball loss."""
    low: float
    high: float
    """The session's `loss_range`."""
    position: int
    size: int
    """The row is at `position` in a block of `size` rows."""
    number: float
    """Rounds opened before the row's round."""


class Params(BaseModel):
    """A rule's parameters. This base has none."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)


Step = Callable[[State, Row], None]


@dataclass(frozen=True, eq=False)
class Algorithm:
    name: str
    tasks: Sequence[TaskName]
    summary: str
    source: str
    weigh: Step
    """Writes `row.weights`. It leaves the state as it is."""
    update: Step
    act: Step | None = None
    """Writes `row.action`, where the task's own way from weights to an action is not the rule's."""
    params: type[Params] = Params
    shared: int = 0
    cells: Sequence[float] = (0.0,)
    """What a new expert starts with in each row of `State.cells`."""
    matrix: bool = False
    """Whether N more rows of cells follow, as a matrix over pairs of experts."""
    memo: int = 0
    admit: Callable[[State, Indexes], None] | None = None
    """Adjusts the cells of experts who are joining. Their prior is still 0."""
    linearised: bool = False
    """Whether `update` reads `row.regrets`."""
    reweighs: bool = False
    """Whether each row of a block is weighed again before it is learned."""
    bounded: bool = False
    """Whether losses must lie in the session's `loss_range`."""
    offsets: bool = False
    """Whether the action is a weighted mix plus an offset, which answers then show."""
    notices: Sequence[str] = ()
    """Names for the first entries of `shared`: flags that a settlement's answer shows."""
    guarantee: str = "No bound is stated for this rule."
    bound: Callable[[State, Array], Array] | None = None
    """From each expert's total loss, the bounds that the theorem puts on the learner's; the least counts.
    A `bounded` rule sees and answers losses scaled to [0, 1]."""

    @property
    def most_experts(self) -> int:
        return limits.EXPERTS_WITH_MATRIX if self.matrix else limits.EXPERTS

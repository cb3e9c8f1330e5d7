"""The numeric side of a task: how weights become an action, and how an outcome becomes losses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from hedgerow.learning.compiled import inline, nothing
from hedgerow.learning.fields import COVERAGES, Array, Fields, Sizes, array, number
from hedgerow.learning.numerics import ROUNDING
from hedgerow.learning.rivals import BASELINE_ALONE, Rivals
from hedgerow.learning.rule import Row


class Settings(Fields):
    """The settings of every task. A task that has more extends this class."""

    loss: float = number()
    """The `code` of the loss that scores a row."""
    low: float = number()
    high: float = number()
    """The session's `loss_range`."""
    coverages: Array = array(COVERAGES)


class Books(NamedTuple):
    """Everything that a task remembers, as it stands for one row."""

    state: Any
    measures: Any
    """Sums for the report, one set a level."""
    series: Any
    """Its state for the row's series and level."""
    horizon: Any
    """Its state for the row's horizon and level."""
    memo: Any
    """Written when a row is served, and handed back at its settlement. `account` may write there what it booked."""
    prior: Array
    """Each expert's prior weight, which is 0 once it is retired."""


@inline
def _rounding_near_one(row: Row) -> float:
    return 4 * ROUNDING


@dataclass(frozen=True, eq=False)
class Game:
    name: str
    act: Callable[[Row, float], None]
    """Turns the weights, and a uniform random number, into the action."""
    score_experts: Callable[[Row, Books], None]
    """Fills `row.losses`."""
    score_action: Callable[[Row, bool], tuple[float, float]]
    """The action's loss and its expected loss. It is told whether the action was drawn."""
    measure: Callable[[Row, Books, Array], float]
    """Adds a row, with the intervals that it was served with, to the measures. It gives the baseline's loss."""
    linearise: Callable[[Row], None]
    """Fills `row.regrets`."""
    rounding: Callable[[Row], float] = _rounding_near_one
    """The most that a change in the action at the level of rounding adds to its loss. A bound is checked up to that."""
    finish: Callable[[Row, Books, Array, Array], None] = nothing
    """Completes an action once all its levels are there. It gets them as `[level, part]`, and intervals to fill."""
    hold: Callable[[Row, Books], None] = nothing
    """Notes that an action was given out."""
    charge: Callable[[Row, Books], None] = nothing
    """Adds to `row.losses` the costs that the rule should learn from, and that a round's loss leaves out."""
    observe: Callable[[Row, Books], None] = nothing
    """Learns what the task itself must from a row's outcome."""
    account: Callable[[Row, Books], tuple[float, float]] | None = None
    """Books a closed round, in the order of opening. It gives the learner's and the baseline's loss after fees."""
    rivals: Rivals = BASELINE_ALONE
    """The simple rules, beside its baseline, that a learner is compared with."""
    settings: type[Settings] = Settings
    state: type[Fields] = Fields
    measures: type[Fields] = Fields
    series: type[Fields] = Fields
    horizon: type[Fields] = Fields
    memo: type[Fields] = Fields
    action: int | str = 1
    """The length of an action at one level: a number, or the name of one of the `Sizes`."""
    outcome: int | str | Callable[[Sizes], int] = 1
    """The length of a row's outcome."""
    draws: bool = False
    """Whether `act` draws by weight."""
    sees_every_loss: bool = True
    """If not, the experts' losses are estimates, which may lie outside the `loss_range`."""
    has_levels: bool = False
    has_width: bool = False
    """Whether a prediction at one level may be more than one number."""

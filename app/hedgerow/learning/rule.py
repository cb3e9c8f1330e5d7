"""What an algorithm is: state that it declares, and functions that weigh the experts and learn from a row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict

from hedgerow import limits
from hedgerow.contract.base import TaskName
from hedgerow.learning.fields import EXPERTS, Array, Fields

FULL_INFORMATION: tuple[TaskName, ...] = ("vote", "choice", "forecast", "probability", "quantiles", "portfolio")
"""The tasks that reveal every expert's loss."""
WORK_ROWS = 8
State = TypeVar("State", bound=Fields)


class Rule(NamedTuple, Generic[State]):
    """An algorithm at work, with everything that it remembers. Each quantile level has its own."""

    state: State
    params: Any
    """Its parameters by name, as floats. One that is left to tune itself is NaN."""
    prior: Array
    """Each expert's prior weight, not normalised. It is 0 for a retired expert."""
    memo: Any
    """Written when a row is served, and handed back to `update` as it was then."""
    series: Any
    """Its state for the row's series. A plain session has one series."""
    horizon: Any
    """Its state for the row's horizon, which in a plain session is the row's place in its block."""
    scratch: Any = None
    """Room to work in, which holds nothing from one row to the next."""


class Row(NamedTuple):
    """One row of a round, at one level."""

    predictions: Array
    """`[label, expert]`, NaN for a sleeper. Only `probability` has more than one label."""
    outcome: Array
    weights: Array
    action: Array
    losses: Array
    """At settlement, each expert's loss, NaN for a sleeper."""
    regrets: Array
    """At settlement, for a `linearised` rule, the learner's linearised regret to each expert; 0 for a sleeper."""
    work: Array
    """`WORK_ROWS` rows of scratch, with one number an expert."""
    settings: Any
    """The task's `Settings`."""
    level: float
    """The level of a pinball loss."""
    position: int
    """The row's place in its block."""
    size: int
    """How many rows this state is taught in one round, so that a rule can forget by the round."""
    number: int
    """How many rounds, or cutoffs, came before the row's."""
    period: int
    """The time that the row forecasts, counted like `number`. In a panel that is the cutoff plus the horizon."""


class Params(BaseModel):
    """A rule's parameters. This base has none."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)


Step = Callable[[Rule[Any], Row], None]


@dataclass(frozen=True, eq=False)
class Algorithm:
    name: str
    tasks: Sequence[TaskName]
    summary: str
    source: str
    state: type[Fields]
    weigh: Step
    """Writes `row.weights`. It leaves the state as it is."""
    update: Step
    act: Step | None = None
    """Writes `row.action`, where the task's own way from weights to an action is not the rule's."""
    hold: Step | None = None
    """Notes that a row's action was given out. In a replay it gets the action that was served."""
    reconsider: Step | None = None
    """For a rule that learns from what it served: writes that action again, from the memo. It takes the place of
    weighing again at settlement, and the rule then sees those who have retired since the opening too."""
    params: type[Params] = Params
    memo: type[Fields] = Fields
    series: type[Fields] = Fields
    horizon: type[Fields] = Fields
    scratch: type[Fields] = Fields
    version: int = 1
    """Raise it when the rule changes and its declared state does not. Either change replays stored sessions."""
    change_experts: Callable[[Rule[Any], Array], None] | None = None
    """Adjusts the state when experts join, retire or return. It gets the old prior, which is shorter if some join."""
    linearised: bool = False
    """Whether `update` reads `row.regrets`."""
    reweighs: bool = True
    """Whether a row is weighed again before it is learned. If not, `update` sees what the row was served with."""
    knows_delay: bool = False
    """Whether `update` finds in `rule.scratch.delay_cost` how much more its action at the opening lost than its present
    one. The rule's `scratch` must declare that number."""
    acts_within_bounds: bool = False
    """Whether `act` comes after an owner's bounds have moved the weights. Otherwise the task follows those weights."""
    learns_labels: bool = False
    """Whether the lengths `LABELS` and `CONFUSED` count a vote's labels. For other rules they are 0."""
    needs_convex: bool = True
    """Whether its bound needs a convex loss."""
    needs_range: bool = False
    """Whether losses must lie in the session's `loss_range`."""
    pools_itself: bool = False
    """Whether it decides for itself what a panel's series share. It then sees each series in the series' own unit."""
    offsets: bool = False
    """Whether the action is a weighted mix plus an offset, which answers then show."""
    convex: bool = True
    """Whether its weights are never negative and sum to 1."""
    contrarian: bool = False
    """Whether it favours those who have done badly."""
    notices: Sequence[str] = ()
    """Numbers in its state that a settlement's answer shows, as true or false."""
    guarantee: str = "No bound is stated for this rule."
    bound: Callable[[Rule[Any], Array], Array] | None = None
    """The theorem's allowance for the regret to each expert, over the rows that it was awake in. Nothing is added to
    it. It gets the experts' total losses, and a stack of states, so it works with NumPy's broadcasting. A rule that
    `needs_range` sees and answers losses scaled to [0, 1]."""
    costs: Callable[[Rule[Any]], dict[str, float]] | None = None
    """What the rule's own precautions have cost, by name, to be shown beside the bound."""
    benched: Callable[[Rule[Any]], Array] | None = None
    """The share of the latest rows in which the rule set each expert aside."""
    baselines: Callable[[Rule[Any]], dict[str, tuple[float, float]]] | None = None
    """Others than the experts that the theorem covers, each with its total loss and the bound on the regret to it."""
    bounds_sleepers: bool = True
    """Whether the bound still holds once experts have slept, joined or retired."""

    @property
    def most_experts(self) -> int:
        has_matrix = repr((EXPERTS, EXPERTS)) in self.state.signature()
        return limits.EXPERTS_WITH_MATRIX if has_matrix else limits.EXPERTS

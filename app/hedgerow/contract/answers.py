"""The bodies of answers. The server builds plain dicts of these shapes, and the client reads them back."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from hedgerow.contract import shapes
from hedgerow.contract.base import Answer, Label, NoWeight, TaskName
from hedgerow.contract.tables import Reading

Status = Literal["open", "settled", "void"]
NoticeKind = Literal[
    "silent_expert",
    "overdue_round",
    "expiring_rounds",
    "no_outcome",
    "coverage_off",
    "behind_baseline",
    "benched_expert",
    "stray_expert",
    "halted_holding",
    "no_feedback",
]


class Problem(Answer):
    """An RFC 9457 problem."""

    type: str = Field(description="The kind of problem, which never changes: `urn:hedgerow:problem:KIND`.")
    title: str
    status: int
    detail: str = Field(description="What went wrong, and what to change.")
    stored: dict[str, Any] | None = Field(None, description="In a conflict, the answer that was given before.")


class Session(Answer):
    id: str
    task: TaskName
    experts: list[str] = Field(description="Those that are not retired.")
    retired: list[str]
    algorithm: str
    params: dict[str, bool | float | None]
    seed: int
    prior: dict[str, float] | None
    new_experts: Literal["refuse", "add"]
    expire_after: int | None
    labels: list[Label] | None = None
    levels: list[float] | None = None
    loss: str | None = None
    level: float | None = None
    coverage: float | list[float] | None = None
    loss_range: list[float] | None = None
    gain_range: list[float] | None = None
    fee: float | None = None
    max_share: float | None = None
    max_gross: float | None = None
    max_net: float | None = None
    max_turnover: float | None = None
    delist_after: int | None = None
    holdings: dict[str, float] | None = None
    cash: str | None = None
    inertia: float | None = None
    panel: bool = False
    learn_by: str | None = None
    tags: list[str] = Field([])
    bounds: dict[str, list[float]] = Field({}, description="[low, high] for each expert whose weight is bounded.")
    weights: dict[str, float]
    rounds_settled: int
    rounds_open: int
    rounds_void: int
    rounds_pruned: int = 0
    created_at: datetime
    updated_at: datetime


class SessionSummary(Answer):
    id: str
    task: TaskName
    algorithm: str
    experts: int
    rounds_settled: int
    rounds_open: int
    leader: str = Field(description="The expert with the most weight, of those who are not silent.")
    unit: str
    higher_is_better: bool = Field(False, description="Whether the scores are gains or rewards.")
    score: float | None
    baseline: str
    baseline_score: float | None
    rival: str | None = Field(None, description="The strongest simple rival.")
    rival_score: float | None = Field(None, description="In the unit or, in a task that has wealth, its wealth.")
    lead: float | None = Field(None, description="The share by which its score beats the rival's, to within 0.01.")
    tags: list[str] = Field([])
    notices: list[NoticeKind] = Field([])
    updated_at: datetime


class SessionPage(Answer):
    sessions: list[SessionSummary]
    next_cursor: str | None


class Action(Answer):
    action: shapes.Action = Field(
        description="A label, a number, a list of quantiles, numbers by label or by asset, or a block of these."
    )
    weights: dict[str, float] = Field(description="Those behind the action, over the experts awake in it.")
    interval: list[float] | list[list[float]] | None = None
    intervals: dict[str, list[float] | list[list[float]]] | None = Field(
        None, description="Where `coverage` is a list, the interval of each. `interval` is then the first one's."
    )
    offset: shapes.Offset = Field(None, description="What auto and ridge add to the weighted mix.")
    probability: float | None = Field(None, description="That with which a bandit drew its action.")
    probabilities: dict[str, float] | None = Field(None, description="For votes: each label's chance of being right.")
    trades: dict[str, float] | None = Field(None, description="For positions: the change in each asset's share.")
    delisted: list[str] | None = Field(None, description="The assets that this action sells at their last price.")
    period: str | None = Field(None, description="What a portfolio's allocation is for.")
    left_out: list[str] = Field(default_factory=list, description="The retired, whose predictions were dropped.")


class Opened(Action):
    id: str
    status: Status | None = Field(None, description="In a retry, void if the round has been voided since.")
    revision: int | None = Field(None, description="That of the predictions, in the answer to an amendment.")
    amended: bool = Field(False, description="In a retry, whether these predictions have been replaced since.")


class Replaced(Action):
    """What a round had before an amendment."""

    predictions: shapes.Predictions | None = None
    awake: list[str] | None = None
    halted: list[str] | None = None
    amended_at: datetime
    reason: str | None


class Settled(Answer):
    id: str
    status: Literal["settled"]
    loss: float
    expected_loss: float
    gain: float | None = Field(None, description="The loss as a gain or reward, where it was settled with one.")
    expected_gain: float | None = None
    weights: dict[str, float] = Field(description="The session's, after the update.")
    revision: int
    restarted: bool | None = Field(None, description="Whether halving brought every expert back.")


class Pending(Answer):
    """A block that still waits for some of its outcomes."""

    id: str
    status: Literal["open"]
    outcome: shapes.BlockOutcomes
    missing: int


class Round(Opened):
    number: int = Field(description="Its place in the order of opening, from 1.")
    status: Status
    algorithm: str | None = Field(None, description="The one that served it.")
    uploaded: bool
    opened_at: datetime
    closed_at: datetime | None
    predictions: shapes.Predictions | None = None
    awake: list[str] | None = None
    halted: list[str] | None = None
    outcome: shapes.Outcome = None
    held: dict[str, float] | None = None
    wealth: float | None = Field(None, description="Once it is booked: what 1 had become by its end, after fees.")
    fees: float | None = Field(None, description="What it paid, in the same unit.")
    turnover: float | None = Field(None, description="What it sold and bought, as a share of wealth.")
    losses: dict[str, float] | None = None
    gains: dict[str, float] | None = None
    reward: float | None = None
    loss: float | None = None
    expected_loss: float | None = None
    gain: float | None = None
    expected_gain: float | None = None
    revision: int | None = Field(None, description="That of the outcome.")
    amendments: list[Replaced] = Field([], description="The predictions and actions that were replaced, oldest first.")
    earlier_outcomes: list[dict[str, shapes.Outcome]] = Field([], description="Those that corrections replaced.")
    expired: bool = False
    backfilled: shapes.Predictions | None = Field(None, description="The predictions that were added afterwards.")
    no_weight: dict[str, NoWeight] = Field({}, description="Why each expert that had no weight had none.")


class RoundPage(Answer):
    rounds: list[Round]
    next_cursor: str | None


class BaselineBound(Answer):
    loss: float = Field(description="The baseline's total loss.")
    regret: float
    allowance: float = Field(description="The most regret to this baseline that the theorem allows.")
    bound: float = Field(description="The most that the learner's loss can then be.")
    delay_cost: float


class Guarantee(Answer):
    applies: bool
    bound: float | None = Field(description="The most that the theorem allows `loss` to be, by way of `against`.")
    holds: bool | None = Field(description="Whether the actions that were served have kept within the allowance.")
    reason: str | None = Field(description="Why it does not apply, or what broke it.")
    statement: str
    against: str | None = Field(None, description="The expert whom `regret`, `allowance` and `bound` concern.")
    regret: float | None = None
    allowance: float | None = Field(None, description="The most regret that the theorem allows. No cost is added.")
    costs: dict[str, float] = Field(
        {}, description="How much of `loss` is owed to `delay`, `bounds`, a `switch`, `benching` and `sorting`."
    )
    delay_cost: float | None = Field(None, description="The cost of late outcomes, blocks and corrections.")
    loss: float | None = Field(None, description="What is bounded: expected_loss, unless it is scaled.")
    wealth_floor: float | None = Field(None, description="For a portfolio's `auto`: the least that wealth can be.")
    scaled: bool = Field(False, description="Whether a panel's losses are each taken in their series' own unit.")
    baselines: dict[str, BaselineBound] = Field(
        {}, description="For `auto`, the bounds by way of the mean and the median."
    )


class Significance(Answer):
    """A test of whether a gain over a rival is more than noise."""

    gain: float = Field(description="The rival's mean loss less one's own.")
    statistic: float | None = Field(description="Positive where there was a gain.")
    p_value: float | None = Field(description="Two-sided. Null where there are too few periods for a test.")
    verdict: Literal["better", "worse", "noise", "too short"] = Field(description="At the 5% level.")


class Verdict(Answer):
    """Against the simple rivals that a user could have followed."""

    verdict: Literal["better", "worse", "noise", "too short"] | None = Field(
        description="`better` than all of them, or `worse` than any. Null for a session's wealth, which is not tested."
    )
    reason: str = Field(description="The same in a sentence, which names the rivals.")
    rival: str = Field(description="The strongest.")
    rival_score: float
    lead: float = Field(description="The share by which the score beats that rival's.")
    beaten: list[str] = Field(description="The rivals that were beaten by more than noise.")
    scores: dict[str, float] = Field(description="Each rival's.")
    tests: dict[str, Significance] = Field(description="One for each rival, and for each further condition.")


class Totals(Answer):
    rounds: int
    rows: int
    loss: float
    expected_loss: float
    baseline_loss: float
    score: float | None = Field(description="The learner's mean loss, in the report's unit.")
    baseline_score: float | None


class ExpertReport(Answer):
    """Over the rows in which the expert was awake."""

    name: str
    weight: float
    rows: float
    loss: float
    regret: float
    score: float | None
    learner_score: float | None


class ServedBy(Answer):
    """A rule, and the numbers of the first and the last round that were opened under it."""

    algorithm: str
    params: dict[str, bool | float | None]
    first_round: int
    last_round: int


class Report(Totals):
    id: str = Field(description="The session's.")
    unit: str
    higher_is_better: bool = Field(False, description="Whether the scores are gains or rewards. Losses stay losses.")
    baseline: str
    versus_rivals: Verdict | None = Field(None, description="Null until a round is settled.")
    expert_losses: dict[str, float]
    best_expert: str | None = Field(description="A bandit names none until its draws show one to be the best.")
    regret: float = Field(description="expected_loss less the best expert's, over the rows it was awake in.")
    average_regret: float
    estimated: bool = Field(description="Whether the experts' losses are a bandit's estimates.")
    guarantee: Guarantee
    metrics: shapes.Metrics = Field(description="The task's own figures.")
    experts: list[ExpertReport]
    live: Totals
    uploaded: Totals
    served_by: list[ServedBy] = Field([], description="The rules whose losses these are, the earliest first.")
    backfilled: dict[str, int] = Field({}, description="By expert, its rows whose prediction was not made live.")
    voided_after_settling: int = Field(0, description="The session's rounds whose outcome was known, and taken out.")


class Result(Answer):
    status: int
    body: Annotated[dict[str, Any], shapes.Documented(Session | Opened | Settled | Pending | Problem)]


class BatchResults(Answer):
    failed: int
    results: list[Result]


class Uploaded(Answer):
    id: str = Field(description="The session's.")
    rounds_settled: int = Field(description="Those that the table settled.")
    rounds_open: int
    rounds_known: int = Field(0, description="Those of the table that the session had already.")
    rounds_corrected: int = 0
    backfilled: dict[str, int] = Field({}, description="By expert, the known rows that got its prediction.")
    left_out: list[str] = Field([], description="The retired experts whose predictions were dropped.")
    weights: dict[str, float]
    table: Reading


class Pruned(Answer):
    """In a panel, each row counts as a round."""

    id: str
    before: str
    rounds_pruned: int
    rounds_kept: int


class AlgorithmInfo(Answer):
    name: str
    tasks: list[TaskName]
    default_for: list[TaskName]
    summary: str
    params: dict[str, Any] = Field(description="A JSON schema for each.")
    guarantee: str
    source: str
    most_experts: int


class Algorithms(Answer):
    algorithms: list[AlgorithmInfo]


class Health(Answer):
    status: Literal["ok"]
    version: str

"""The default for forecasting. It works in four steps, each in a module of its own.

1. `bench` sets wild forecasts aside.
2. `blend` weighs the others by their losses, over all series and in the row's own.
3. `offset` corrects the blend, as far as correcting it has paid so far.
4. `safeguard` hands a series to the mean, the median or an expert that has clearly done better. This gives the bound.

`docs/reference/auto.md` has the reasons for the design, the proof of the bound and the weak points.

>>> from hedgerow import Learner
>>> learner = Learner("forecast", ["high", "low"])
>>> for outcome in range(100, 140):
...     _ = learner.settle(learner.open({"high": outcome + 10, "low": outcome - 1}).id, outcome)
>>> round(learner.predict({"high": 150, "low": 139}).action)
140
"""

from hedgerow.learning import rule as rules
from hedgerow.learning.algorithms.auto import bench, blend, offset, safeguard
from hedgerow.learning.algorithms.auto.scoring import (
    MEAN,
    MEDIAN,
    OWN,
    SURPRISE,
    History,
    is_number,
    unit_of,
    update_history,
)
from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import EXPERTS, WIDTH, Array, Fields, array, number, part
from hedgerow.learning.numerics import copy, mean, median
from hedgerow.learning.rule import Algorithm, Row, Rule
from hedgerow.learning.running import Clock, lag, spread_of, tick


class Params(rules.Params):
    offset: bool = True
    """Whether the action may leave the range of the experts' forecasts."""


class State(Fields):
    clock: Clock = part(Clock)
    bench: "bench.State" = part(bench.State)
    blend: "blend.State" = part(blend.State)
    offset: "offset.State" = part(offset.State)
    safeguard: "safeguard.State" = part(safeguard.State)


class Series(Fields):
    clock: Clock = part(Clock)
    bench: "bench.Series" = part(bench.Series)
    history: History = part(History)
    record: "blend.Record" = part(blend.Record)
    safeguard: "safeguard.Series" = part(safeguard.Series)


class Horizon(Fields):
    clock: Clock = part(Clock)
    offset: "offset.Horizon" = part(offset.Horizon)


class Memo(Fields):
    """All learning is from what was proposed when the row was served, so that a delay flatters no proposal."""

    unit: float = number()
    """The size of error to expect. It is fixed before the outcome is seen, and is 0 where nothing suggests one."""
    lag: float = number()
    fence: "bench.Fence" = part(bench.Fence)
    blend: "blend.Memo" = part(blend.Memo)
    offset: "offset.Memo" = part(offset.Memo)
    safeguard: "safeguard.Memo" = part(safeguard.Memo)
    proposals: Array = array(3, WIDTH)
    """The result of the first three steps, the experts' mean and their median."""


class Scratch(Fields):
    trusted: Array = array(EXPERTS)
    """The forecasts that may be used, with NaN for the others."""
    spare: Array = array(EXPERTS)
    blend: "blend.Scratch" = part(blend.Scratch)
    safeguard: "safeguard.Scratch" = part(safeguard.Scratch)


@inline
def weigh(rule: Rule[State], row: Row) -> None:
    propose(rule, row)
    safeguard.weigh(rule, row)


@inline
def propose(rule: Rule[State], row: Row) -> None:
    """The first three steps."""
    memo, series, trusted, spare = rule.memo, rule.series, rule.scratch.trusted, rule.scratch.spare
    proposals = memo.proposals
    for label in range(len(row.action)):
        proposals[MEAN, label] = plain = mean(row.predictions[label])
        # With three labels or more, the medians are no distribution.
        proposals[MEDIAN, label] = median(row.predictions[label], spare) if len(row.action) <= 2 else plain

    centre, spread = proposals[MEDIAN, 0], 0.0
    memo.unit, memo.lag = 1.0, lag(series.history.known, row)
    bench.screen(rule, row, centre)
    if is_number(row):
        centre = median(trusted, spare) if bench.is_in_use(memo.fence) else centre
        spread = spread_of(trusted, centre)
        memo.unit = unit_of(series.history, spread)

    blend.weigh(rule, row, centre, spread)
    copy(memo.blend.action, proposals[OWN])
    if is_number(row):
        proposals[OWN, 0] += rule.params.offset * offset.propose(rule, row, centre, spread)


@inline
def act(rule: Rule[State], row: Row) -> None:
    copy(rule.memo.safeguard.action, row.action)


@inline
def update(rule: Rule[State], row: Row) -> None:
    memo = rule.memo
    tick(rule.state.clock, row.period)
    tick(rule.series.clock, row.period)
    tick(rule.horizon.clock, row.period)
    unit, is_surprise = 1.0, False
    if is_number(row):
        mean_error, least_error = bench.review(rule, row)
        blend_error = abs(row.outcome[0] - memo.blend.action[0])
        # A row is scored in the unit that it was served with, unless it would then swamp all others.
        unit = max(memo.unit, max(mean_error, blend_error) / SURPRISE)
        is_surprise = min(least_error, blend_error) > SURPRISE * memo.unit
    safeguard.update(rule, row, is_surprise)
    if memo.unit > 0:
        blend.update(rule, row, unit)
        if is_number(row):
            offset.update(rule, row, unit)
    if is_number(row):
        update_history(rule, row)
    rule.series.history.known = max(rule.series.history.known, row.period + 1)


ALGORITHM = Algorithm(
    name="auto",
    tasks=("forecast", "quantiles"),
    summary="Sets wild forecasts aside, weighs the rest by their losses, and corrects their bias where that has paid.",
    source="Hedgerow's own, on Bates and Granger 1969 and on regret matching under delay (Flaspohler et al. 2021)",
    state=State,
    series=Series,
    horizon=Horizon,
    memo=Memo,
    scratch=Scratch,
    params=Params,
    weigh=weigh,
    act=act,
    reconsider=act,
    update=update,
    pools_itself=True,
    offsets=True,
    needs_convex=False,
    guarantee=(
        "loss ≤ m + 2√V + √W in each series, where m is the loss of the mean, the median or any expert. V and W sum "
        "products of regrets, and grow at most like (d + 1)·T over T rows whose outcomes come d rows late"
    ),
    bound=safeguard.bound,
    baselines=safeguard.baselines,
    costs=safeguard.costs,
    benched=bench.shares,
)

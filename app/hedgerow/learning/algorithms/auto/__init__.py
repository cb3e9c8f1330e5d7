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
from hedgerow.learning.algorithms.auto import bench, blend, history, offset, safeguard
from hedgerow.learning.algorithms.auto.scoring import MEAN, MEDIAN, OWN, TRUSTED, is_number
from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import WIDTH, Array, Fields, array, number, part
from hedgerow.learning.numerics import awake, copy, mean, median
from hedgerow.learning.rule import Algorithm, Row, Rule
from hedgerow.learning.running import LEAST_WEIGHT, Clock, lag, spread_of, tick


class Params(rules.Params):
    offset: bool = True
    """Whether the action may leave the range of the experts' forecasts."""


class State(Fields):
    clock: Clock = part(Clock)
    blend: "blend.State" = part(blend.State)
    offset: "offset.State" = part(offset.State)


class Series(Fields):
    clock: Clock = part(Clock)
    bench: "bench.Series" = part(bench.Series)
    history: "history.History" = part(history.History)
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
    blend: "blend.Memo" = part(blend.Memo)
    offset: "offset.Memo" = part(offset.Memo)
    proposals: Array = array(3, WIDTH)
    """The result of the first three steps, the experts' mean and their median."""


@inline
def weigh(rule: Rule[State], row: Row) -> None:
    memo, trusted = rule.memo, row.work[TRUSTED]
    for label in range(len(row.action)):
        forecasts = row.predictions[label]
        memo.proposals[MEAN, label] = plain = mean(forecasts)
        # With three labels or more, the medians are no distribution.
        memo.proposals[MEDIAN, label] = median(forecasts, row.weights) if len(row.action) <= 2 else plain

    benches, centre, spread = bench.screen(rule, row), memo.proposals[MEDIAN, 0], 0.0
    if is_number(row):
        centre = median(trusted, row.weights) if benches else centre
        spread = spread_of(trusted, centre)
    memo.unit = history.unit_of(rule.series.history, spread) if is_number(row) else 1.0
    memo.lag = lag(rule.series.history.known, row)

    blend.weigh(rule, row, centre, spread)
    copy(memo.blend.action, memo.proposals[OWN])
    if is_number(row) and rule.params.offset:
        memo.proposals[OWN, 0] += offset.propose(rule, row, centre, spread)
    if rule.series.safeguard.leaders > 0:
        safeguard.weigh(rule, row, benches)
    for i in range(len(trusted)):
        row.weights[i] = max(row.weights[i], LEAST_WEIGHT * awake(trusted[i]))


@inline
def act(rule: Rule[State], row: Row) -> None:
    """It reads only the memo and the safeguard, so at settlement it gives the action that the theorem is about."""
    if rule.series.safeguard.leaders > 0:
        safeguard.act(rule, row, bench.screen(rule, row))
    else:
        copy(rule.memo.proposals[OWN], row.action)


@inline
def update(rule: Rule[State], row: Row) -> None:
    tick(rule.state.clock, row)
    tick(rule.series.clock, row)
    tick(rule.horizon.clock, row)
    bench.screen(rule, row)
    unit, is_surprise = history.surprise_of(rule, row, bench.review(rule, row))
    safeguard.update(rule, row, is_surprise)
    if rule.memo.unit > 0:
        blend.update(rule, row, unit)
        if is_number(row) and rule.params.offset:
            offset.update(rule, row, unit)
    history.update(rule, row)


ALGORITHM = Algorithm(
    name="auto",
    tasks=("forecast", "probability", "quantiles"),
    summary="Sets wild forecasts aside, weighs the rest by their losses, and corrects their bias where that has paid.",
    source="Hedgerow's own, on Bates and Granger 1969 and on regret matching (Hart and Mas-Colell 2000)",
    state=State,
    series=Series,
    horizon=Horizon,
    memo=Memo,
    params=Params,
    weigh=weigh,
    act=act,
    reconsider=act,
    update=update,
    pools_itself=True,
    offsets=True,
    needs_convex=False,
    guarantee=(
        "loss ≤ m + 2√V + √W in each series, where m is the loss of the mean, the median or any expert, "
        "and V and W sum squared regrets"
    ),
    bound=safeguard.bound,
    baselines=safeguard.baselines,
)

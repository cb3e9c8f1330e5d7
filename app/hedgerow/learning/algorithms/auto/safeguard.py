"""The last step of `auto`, which gives it a bound: regret matching, with a handicap for the rivals.

The rivals are the experts' mean, their median and each expert. A rival's lead is the regret to it in the row's series,
less two standard errors. While no rival leads, the action is `auto`'s own proposal. Otherwise it is the mix of those
who lead, in proportion to their leads. The own proposal takes part with no handicap, and is favoured.

Regrets are those of the actions that were served, however late their outcomes come. The sum of the squared leads
then never exceeds W, which has three terms a row: for its regrets, for its wait, and for leaders that were benched.
`docs/reference/auto.md` has the proof.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hedgerow.learning.algorithms.auto import bench
from hedgerow.learning.algorithms.auto.scoring import MEAN, MEDIAN, OWN, near, outcome_of
from hedgerow.learning.compiled import exact, inline
from hedgerow.learning.fields import EXPERTS, WIDTH, Array, Fields, array, number
from hedgerow.learning.losses import loss_of, needs_positive
from hedgerow.learning.numerics import awake, copy, mix, significant
from hedgerow.learning.rule import Row, Rule
from hedgerow.learning.running import LEAST_WEIGHT

_HANDICAP = 2.0
_FAVOUR = 4.0
"""The own proposal's regrets count this many times, and so does its lead, so that it soon wins a series back."""
_SURPRISE_OVERLAP = 25.0
"""A few wild outcomes must not hand a series for good to whoever happened to lie on their side."""


class State(Fields):
    proposal_losses: Array = array(3)
    benching_cost: float = number()
    """By how much the best of the benched beat the action, in the rows where it did."""


class Series(Fields):
    leads: Array = array(EXPERTS)
    errors: Array = array(EXPERTS)
    """√V, the standard error of the regret to each expert."""
    proposal_leads: Array = array(3)
    proposal_errors: Array = array(3)
    leaders: float = number()
    """How many rivals lead."""
    travelled: float = number()
    """The length of the path that the vector of the leads has taken, with those below 0 counted as 0."""
    ceiling: float = number()
    """W, the most that the sum of the squared leads can have reached."""


class Memo(Fields):
    action: Array = array(WIDTH)
    travelled: float = number()


class Scratch(Fields):
    """A number for each rival: its share when a row is served, and the regret to it when the row is learned."""

    experts: Array = array(EXPERTS)
    proposals: Array = array(3)


@inline
def weigh(rule: Rule[Any], row: Row) -> None:
    """Turns the own proposal and its weights into those to serve."""
    memo, weights, trusted = rule.memo.safeguard, row.weights, rule.scratch.trusted
    copy(rule.memo.proposals[OWN], memo.action)
    memo.travelled = rule.series.safeguard.travelled
    if rule.series.safeguard.leaders > 0:
        _give_way(rule, row)
    for i in range(len(weights)):
        weights[i] = max(weights[i], LEAST_WEIGHT * awake(trusted[i]))


@exact
def _give_way(rule: Rule[Any], row: Row) -> None:
    """Mixes the rivals that lead into the row's weights, and into the memo's action."""
    series, memo, shares = rule.series.safeguard, rule.memo, rule.scratch.safeguard
    forecasts, proposals, blend = row.predictions[0], memo.proposals, memo.blend.action[0]
    of_experts, of_proposals, total = shares.experts, shares.proposals, 0.0
    for i in range(len(forecasts)):
        of_experts[i] = 0.0
        if series.leads[i] > 0 and awake(forecasts[i]):
            is_benched = bench.is_outside(memo.fence, forecasts[i])
            of_experts[i] = _share(row, series.leads[i], forecasts[i], blend, is_benched)
            total += of_experts[i]
    for which in range(3):
        # The mean and the median include the benched, and so are benched with them.
        is_benched = which != OWN and bench.is_in_use(memo.fence)
        of_proposals[which] = _share(row, series.proposal_leads[which], proposals[which, 0], blend, is_benched)
    total += of_proposals[MEAN] + of_proposals[MEDIAN]
    if total == 0:
        return
    of_proposals[OWN] *= _FAVOUR
    total += of_proposals[OWN]
    own, of_mean, of_median = of_proposals[OWN] / total, of_proposals[MEAN] / total, of_proposals[MEDIAN] / total

    weights, median, below, above = row.weights, proposals[MEDIAN, 0], -math.inf, math.inf
    for i in range(len(weights)):
        of_experts[i] /= total
        weights[i] = own * weights[i] + of_experts[i]
        below = forecasts[i] if below < forecasts[i] <= median else below
        above = forecasts[i] if median <= forecasts[i] < above else above
    if len(row.action) > 2:
        of_mean, of_median = of_mean + of_median, 0.0
    _spread_over(weights, forecasts, -math.inf, math.inf, of_mean)
    _spread_over(weights, forecasts, below, below, of_median / 2)
    _spread_over(weights, forecasts, above, above, of_median / 2)
    for label in range(len(row.action)):
        action = own * proposals[OWN, label] + of_mean * proposals[MEAN, label] + of_median * proposals[MEDIAN, label]
        memo.safeguard.action[label] = action + mix(of_experts, row.predictions[label])


@exact
def _share(row: Row, lead: float, forecast: float, blend: float, is_benched: bool) -> float:
    """A benched rival may risk only what it has won, so that a leader whose feed breaks gets nothing."""
    if is_benched:
        lead -= _stake(row, forecast, blend)
    if not lead > 0:
        return 0.0
    # `qlike` is convex in the reciprocal of the forecast, and these shares give the mean of the reciprocals.
    return lead / forecast if needs_positive(row) else lead


@exact
def _stake(row: Row, forecast: float, blend: float) -> float:
    """What a forecast loses if the blend is right, plus what the blend loses if the forecast is."""
    stake = 0.0
    for outcome in (near(blend, forecast), near(forecast, blend)):
        stake += abs(loss_of(row, forecast, outcome) - loss_of(row, blend, outcome))
    return stake


@exact
def _spread_over(weights: Array, forecasts: Array, low: float, high: float, share: float) -> None:
    """Spreads the share evenly over the experts whose forecasts lie in the range."""
    if share == 0:
        return
    count = 0
    for i in range(len(weights)):
        count += low <= forecasts[i] <= high
    for i in range(len(weights)):
        weights[i] += share / count if low <= forecasts[i] <= high else 0.0


@inline
def update(rule: Rule[Any], row: Row, is_surprise: bool) -> None:
    series, memo, regrets = rule.series.safeguard, rule.memo, rule.scratch.safeguard
    loss, to_experts = _loss(row, memo.safeguard.action), regrets.experts
    for i in range(len(to_experts)):
        to_experts[i] = significant(loss - row.losses[i], loss)
    for which in range(3):
        proposal_loss = _loss(row, memo.proposals[which])
        rule.state.safeguard.proposal_losses[which] += proposal_loss
        regrets.proposals[which] = significant(loss - proposal_loss, loss)

    moved = series.travelled - memo.safeguard.travelled
    if bench.is_in_use(memo.fence):
        _allow_for_benching(rule, row, moved)

    # Rows of one period, and rounds that overlap, share their errors. So each squared regret counts this many times.
    overlap = (2 * rule.series.clock.rows - 1 + memo.lag) * (_SURPRISE_OVERLAP if is_surprise else 1.0)
    # The own proposal has no handicap, and its lead never falls below 0.
    own_lead, own_regret = series.proposal_leads[OWN], _FAVOUR * regrets.proposals[OWN]
    series.proposal_leads[OWN] = max(own_lead + own_regret, 0.0)
    experts = _advance(series.leads, series.errors, to_experts, overlap)
    averages = _advance(series.proposal_leads[MEAN:], series.proposal_errors[MEAN:], regrets.proposals[MEAN:], overlap)

    series.leaders = experts.leaders + averages.leaders
    series.ceiling += experts.leaders_squares + averages.leaders_squares + own_regret**2
    series.ceiling += 2 * moved * math.sqrt(experts.squares + averages.squares + own_regret**2)
    series.travelled += math.sqrt(experts.moves + averages.moves + (series.proposal_leads[OWN] - own_lead) ** 2)


class _Sums(NamedTuple):
    """Over some rivals, in one row."""

    leaders: float
    squares: float
    """Of the regrets."""
    leaders_squares: float
    """Of the regrets to those who led before the row, or lead after it."""
    moves: float
    """The squared changes in the leads above 0."""


@inline
def _advance(leads: Array, errors: Array, regrets: Array, overlap: float) -> _Sums:
    leaders = squares = leaders_squares = moves = 0.0
    for i in range(len(leads)):
        square, before = regrets[i] ** 2, max(leads[i], 0.0)
        error = math.sqrt(errors[i] ** 2 + overlap * square)
        leads[i] += regrets[i] - _HANDICAP * max(error - errors[i], 0.0)
        errors[i], after = error, max(leads[i], 0.0)
        leaders += after > 0
        squares += square
        leaders_squares += square if before + after > 0 else 0.0
        moves += (after - before) ** 2
    return _Sums(leaders, squares, leaders_squares, moves)


@exact
def _allow_for_benching(rule: Rule[Any], row: Row, moved: float) -> None:
    series, memo, regrets, cost = rule.series.safeguard, rule.memo, rule.scratch.safeguard, 0.0
    forecasts = row.predictions[0]
    for i in range(len(forecasts)):
        if bench.is_outside(memo.fence, forecasts[i]):
            cost = max(cost, regrets.experts[i])
            regrets.experts[i] = _benched_regret(
                series, memo, row, forecasts[i], max(series.leads[i], 0.0) + moved, regrets.experts[i]
            )
    for k in (MEAN, MEDIAN):
        regrets.proposals[k] = _benched_regret(
            series, memo, row, memo.proposals[k, 0], max(series.proposal_leads[k], 0.0) + moved, regrets.proposals[k]
        )
    rule.state.safeguard.benching_cost += cost


@exact
def _benched_regret(series: Series, memo: Any, row: Row, forecast: float, most_lead: float, regret: float) -> float:
    """The regret to count, for a benched rival that led by at most `most_lead` when the row was served."""
    stake = _stake(row, forecast, memo.blend.action[0])
    had_no_share = not stake < most_lead
    if regret > 0:  # The share that it was denied is at most its stake, and at most its lead.
        series.ceiling += 2 * regret * (most_lead if had_no_share else stake)
    # A wild forecast that was not used is forgiven, or its expert could never lead again.
    return max(regret, 0.0) if had_no_share and bench.is_outside(memo.fence, forecast) else regret


@inline
def _loss(row: Row, action: Array) -> float:
    """The true loss of a whole action, which may be a distribution."""
    total = 0.0
    for label in range(len(action)):
        total += loss_of(row, action[label], outcome_of(row, label))
    return total


def _summed_bound(series: Series, errors: Array) -> Array:
    """Each series and level has a bound of its own, and the regrets add up."""
    bounds = _HANDICAP * errors + np.sqrt(series.ceiling)
    return np.asarray(bounds.reshape(-1, bounds.shape[-1]).sum(axis=0))


def bound(rule: Rule[Any], losses: Array) -> Array:
    return _summed_bound(rule.series.safeguard, rule.series.safeguard.errors)


def baselines(rule: Rule[Any]) -> dict[str, tuple[float, float]]:
    series, losses = rule.series.safeguard, rule.state.safeguard.proposal_losses
    allowances = _summed_bound(series, series.proposal_errors)
    rivals = {"mean": MEAN, "median": MEDIAN} if series.sizes.width <= 2 else {"mean": MEAN}
    return {name: (losses[..., which].sum(), allowances[which]) for name, which in rivals.items()}


def costs(rule: Rule[Any]) -> dict[str, float]:
    return {"benching": float(np.sum(rule.state.safeguard.benching_cost))}

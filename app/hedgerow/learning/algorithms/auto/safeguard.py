"""The last step of `auto`, which gives it a bound: regret matching, with a handicap for the rivals.

The rivals are the experts' mean, their median and each expert. A rival's lead is the regret to it in the row's series,
less two standard errors. While no rival leads, the action is `auto`'s own proposal. Otherwise it is the mix of those
who lead, in proportion to their leads. The own proposal takes part with no handicap, so it soon wins the series back.

For a convex loss, that mix cannot raise the sum of the squared leads by more than the row's squared regrets. So no lead
exceeds √W, where W sums those. `docs/reference/auto.md` has the proof.
"""

import math
from typing import Any

import numpy as np

from hedgerow.learning.algorithms.auto.scoring import MEAN, MEDIAN, OWN, SCRATCH, TRUSTED, action_loss
from hedgerow.learning.compiled import exact, inline
from hedgerow.learning.fields import EXPERTS, Array, Fields, array, number
from hedgerow.learning.numerics import awake, mix, significant
from hedgerow.learning.rule import Row, Rule

_HANDICAP = 2.0
_SURPRISE_OVERLAP = 25.0
"""A few wild outcomes must not hand a series for good to whoever happened to lie on their side."""


class Series(Fields):
    leads: Array = array(EXPERTS)
    errors: Array = array(EXPERTS)
    """√V, the standard error of the regret to each expert."""
    proposal_leads: Array = array(3)
    proposal_errors: Array = array(3)
    proposal_losses: Array = array(3)
    leaders: float = number()
    """How many rivals lead."""
    slack: float = number()
    """W, the most that the sum of the squared leads can have reached."""


@exact
def _shares(series: Series, row: Row, benches: bool) -> tuple[float, float, float, float]:
    """The shares of the own proposal, the mean and the median. Each expert's is written to the scratch, and the last
    number is their sum. A benched expert gets none, and then neither do the mean and the median, which include it."""
    leads, trusted, shares, experts = series.leads, row.work[TRUSTED], row.work[SCRATCH], 0.0
    for i in range(len(leads)):
        shares[i] = max(leads[i], 0.0) if awake(trusted[i]) else 0.0
        experts += shares[i]
    own = series.proposal_leads[OWN]
    of_mean = 0.0 if benches else max(series.proposal_leads[MEAN], 0.0)
    of_median = 0.0 if benches else max(series.proposal_leads[MEDIAN], 0.0)
    if of_mean + of_median + experts == 0:
        return 1.0, 0.0, 0.0, 0.0
    total = own + of_mean + of_median + experts
    for i in range(len(leads)):
        shares[i] /= total
    return own / total, of_mean / total, of_median / total, experts / total


@exact
def weigh(rule: Rule[Any], row: Row, benches: bool) -> None:
    """Turns the blend's weights into those of the action."""
    own, of_mean, of_median, _ = _shares(rule.series.safeguard, row, benches)
    weights, forecasts, shares = row.weights, row.predictions[0], row.work[SCRATCH]
    for i in range(len(weights)):
        weights[i] = own * weights[i] + shares[i]
    if len(row.action) > 2:
        of_mean, of_median = of_mean + of_median, 0.0
    _share_between(weights, forecasts, -math.inf, math.inf, of_mean)
    if of_median > 0:
        _share_median(weights, forecasts, rule.memo.proposals[MEDIAN, 0], of_median)


@exact
def _share_median(weights: Array, forecasts: Array, median: float, share: float) -> None:
    """Gives half the share to the nearest forecasts on each side of the median."""
    below, above = -math.inf, math.inf
    for forecast in forecasts:
        below = forecast if below < forecast <= median else below
        above = forecast if median <= forecast < above else above
    _share_between(weights, forecasts, below, below, share / 2)
    _share_between(weights, forecasts, above, above, share / 2)


@exact
def _share_between(weights: Array, forecasts: Array, low: float, high: float, share: float) -> None:
    """Spreads the share evenly over the experts whose forecasts lie in the range."""
    count = 0
    for i in range(len(weights)):
        count += low <= forecasts[i] <= high
    for i in range(len(weights)):
        weights[i] += share / count if low <= forecasts[i] <= high else 0.0


@exact
def act(rule: Rule[Any], row: Row, benches: bool) -> None:
    proposals = rule.memo.proposals
    own, of_mean, of_median, experts = _shares(rule.series.safeguard, row, benches)
    for label in range(len(row.action)):
        action = own * proposals[OWN, label] + of_mean * proposals[MEAN, label] + of_median * proposals[MEDIAN, label]
        row.action[label] = action + (mix(row.work[SCRATCH], row.predictions[label]) if experts > 0 else 0.0)


@inline
def update(rule: Rule[Any], row: Row, is_surprise: bool) -> None:
    series, loss = rule.series.safeguard, action_loss(row, row.action)
    # Rows of one period, and rounds that overlap, share their errors. So each squared regret counts this many times.
    overlap = (2 * rule.series.clock.rows - 1 + rule.memo.lag) * (_SURPRISE_OVERLAP if is_surprise else 1.0)
    squares = drift = leaders = 0.0

    leads, errors = series.leads, series.errors
    for i in range(len(leads)):
        regret = significant(loss - row.losses[i], loss)
        drift += max(leads[i], 0.0) * regret
        leads[i], errors[i], square = _advance(leads[i], errors[i], regret, overlap)
        squares += square
        leaders += leads[i] > 0

    leads, errors = series.proposal_leads, series.proposal_errors
    for which in range(len(leads)):
        proposal_loss = action_loss(row, rule.memo.proposals[which])
        series.proposal_losses[which] += proposal_loss
        regret = significant(loss - proposal_loss, loss)
        drift += max(leads[which], 0.0) * regret
        leads[which], errors[which], square = _advance(leads[which], errors[which], regret, overlap * (which != OWN))
        squares += square
    leads[OWN] = max(leads[OWN], 0.0)
    series.leaders = leaders + (leads[MEAN] > 0) + (leads[MEDIAN] > 0)

    # The drift is at most 0, unless a rival that leads was benched or the loss is not convex.
    series.slack += squares + 2 * max(drift, 0.0)


@inline
def _advance(lead: float, error: float, regret: float, overlap: float) -> tuple[float, float, float]:
    """A rival's next lead and standard error, and its squared regret if it led before the row or leads after it."""
    next_error = math.sqrt(error**2 + overlap * regret**2)
    next_lead = lead + regret - _HANDICAP * max(next_error - error, 0.0)
    return next_lead, next_error, regret**2 if max(lead, next_lead) > 0 else 0.0


def _summed_bound(series: Series, errors: Array) -> Array:
    """Each series and level has a bound of its own, and the regrets add up."""
    bounds = _HANDICAP * errors + np.sqrt(series.slack)
    return np.asarray(bounds.reshape(-1, bounds.shape[-1]).sum(axis=0))


def bound(rule: Rule[Any], losses: Array) -> Array:
    return _summed_bound(rule.series.safeguard, rule.series.safeguard.errors)


def baselines(rule: Rule[Any]) -> dict[str, tuple[float, float]]:
    series = rule.series.safeguard
    regrets = _summed_bound(series, series.proposal_errors)
    rivals = {"mean": MEAN, "median": MEDIAN} if series.sizes.width <= 2 else {"mean": MEAN}
    return {name: (series.proposal_losses[..., which].sum(), regrets[which]) for name, which in rivals.items()}

"""What the rules with exponential weights share: weight ∝ prior·exp(rate·score).

They keep each expert's score and not its weight, so that no expert underflows for good. `docs/reference/guarantees.md`
has the proof behind `mix_regret`, on which all their bounds rest.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hedgerow.learning.compiled import exact, inline
from hedgerow.learning.fields import EXPERTS, Array, Fields, array, number
from hedgerow.learning.numerics import LN2, TINY, awake, exp2, largest, softmax
from hedgerow.learning.rule import Row, Rule
from hedgerow.learning.running import clip

_KEPT_ODDS = math.log(1000)
"""While the rate falls, a sleeper keeps its share up to these odds. Keeping any odds would push a distant laggard
further behind each time, and no bound would be left."""
_CLOSE = 1e-9


class Hedge(Fields):
    scores: Array = array(EXPERTS)
    slack: Array = array(EXPERTS)
    """What keeping sleepers' shares, and changes of experts, have added to the bound against each expert."""
    rows: float = number()


@inline
def weigh(rule: Rule[Any], row: Row, rate: float) -> None:
    softmax(row.weights, rule.prior, rule.state.scores, rate, row.predictions[0])


@inline
def elect(row: Row, prior: Array, scores: Array, beta: float) -> None:
    """Plays the label with the most weight, where weight is prior·beta^(−score). The earliest wins a tie.

    Ties that are exact on paper are exact here too.
    """
    votes = row.predictions[0]
    winner, most, label = 0.0, -1.0, -1.0
    while True:
        following = math.inf
        for i in range(len(votes)):
            if label < votes[i] < following:
                following = votes[i]
        if following == math.inf:
            break
        label, weight = following, 0.0
        for i in range(len(votes)):
            weight += row.weights[i] if votes[i] == label else 0.0
        if weight > most + _CLOSE or (weight > most - _CLOSE and _outweighs(votes, prior, scores, beta, label, winner)):
            winner, most = label, weight
    row.action[0] = winner


@exact
def _outweighs(votes: Array, prior: Array, scores: Array, beta: float, label: float, rival: float) -> bool:
    """Settles a close vote by going down the scores, rescaling the lead at each. Weights that cancel drop
    out, so an expert thousands of mistakes behind, whose weight is no float, still breaks a tie."""
    lead, level, everyone = 0.0, math.inf, 0.0
    for i in range(len(votes)):
        everyone += prior[i]
    while abs(lead) <= everyone:
        following = -math.inf
        for i in range(len(votes)):
            if awake(votes[i]) and following < scores[i] < level:
                following = scores[i]
        if following == -math.inf:
            break
        if lead != 0:
            lead *= beta ** (following - level)
        level, magnitude = following, 0.0
        for i in range(len(votes)):
            if scores[i] == level and (votes[i] == label or votes[i] == rival):
                lead += prior[i] if votes[i] == label else -prior[i]
                magnitude += prior[i]
        if abs(lead) <= 1e-12 * magnitude:
            lead = 0.0
    return lead > 0


@inline
def charge(rule: Rule[Any], row: Row, rate: float, next_rate: float, low: float, high: float) -> None:
    """Takes each expert's loss, scaled from [low, high] to [0, 1], off its score."""
    gains, unit = row.work[0], 1 / (high - low)
    for i in range(len(gains)):
        gains[i] = (low - row.losses[i]) * unit
    credit(rule, row, gains, rate, next_rate)


@inline
def credit(rule: Rule[Any], row: Row, gains: Array, rate: float, next_rate: float) -> None:
    """Adds their gains to the scores of those awake, who keep their combined share of the weight."""
    scores, presence, sleepers = rule.state.scores, row.predictions[0], 0
    for i in range(len(scores)):
        sleepers += not awake(presence[i])
    before = _soft_maximum(rule.prior, scores, rate, presence) if sleepers else 0.0
    for i in range(len(scores)):
        scores[i] += gains[i] if awake(presence[i]) else 0.0
    if sleepers:
        _carry_sleepers(rule.prior, scores, rule.state.slack, presence, before, rate, next_rate)
    rule.state.rows += 1


@exact
def _carry_sleepers(
    prior: Array, scores: Array, slack: Array, presence: Array, before: float, rate: float, next_rate: float
) -> None:
    """Moves each sleeper's score with the mix of those awake, and scales its lead over them to the next rate."""
    mixed = _soft_maximum(prior, scores, rate, presence)
    after = mixed if next_rate == rate else _soft_maximum(prior, scores, next_rate, presence)
    cooling, most = 1 / next_rate - 1 / rate, 0.0
    for i in range(len(scores)):
        if not awake(presence[i]):
            extra = after - mixed + cooling * clip(min(rate, 1 / TINY) * (scores[i] - before), _KEPT_ODDS)
            scores[i] += mixed - before + extra
            slack[i] -= extra
            most = max(most, extra if prior[i] > 0 else 0.0)
    for i in range(len(scores)):
        slack[i] += most


@exact
def _soft_maximum(prior: Array, scores: Array, rate: float, presence: Array) -> float:
    """ln(the prior's mean of exp(rate·score)) / rate, over the experts awake."""
    top, total, mass = largest(scores, presence), 0.0, 0.0
    for i in range(len(scores)):
        if awake(presence[i]):
            total += prior[i] * exp2(min(rate / LN2, 1 / TINY) * (scores[i] - top))
            mass += prior[i]
    return top + math.log(total / mass) / rate


def change_experts(rule: Rule[Any], old_prior: Array, rate_of: Callable[[Rule[Any]], float], at_mean: bool) -> None:
    """Starts newcomers at the mean weight, or else at the score 0, and notes what the change adds to the bounds."""
    scores, known = rule.state.scores, len(old_prior)

    def soft_maximum(prior: Array, rate: float) -> float:
        active = scores[: len(prior)][prior > 0]
        relative = np.exp(np.maximum(active - active.max(), -1e3 / min(rate, 1 / TINY)) * min(rate, 1 / TINY))
        return float(active.max() + math.log(np.average(relative, weights=prior[prior > 0])) / rate)

    if at_mean:
        scores[known:] = soft_maximum(old_prior, rate_of(rule))
    before, after = (
        soft_maximum(old_prior, rate_of(rule._replace(prior=old_prior))),
        soft_maximum(rule.prior, rate_of(rule)),
    )
    rule.state.slack[:known] += after - before  # With its sign, so that leaving and coming back cancel.
    rule.state.slack[known:] = np.maximum(after - scores[known:], 0.0)


def mix_regret(rule: Rule[Any], rate: Any) -> Array:
    """The most by which the mix loss exceeds each expert's loss, over the rows that the expert was awake in."""
    return np.asarray(surprise(rule.prior) / rate + rule.state.slack)


def surprise(prior: Array) -> Array:
    """ln(1/π) for each expert's normalised prior π, which is ln N where they are even."""
    return np.log(float(prior.sum()) / prior)


@inline
def log_experts(prior: Array) -> float:
    """ln N. A lone expert needs no rate, so it is given that of two."""
    return math.log(max(len(prior), 2))


@inline
def anytime_rate(rule: Rule[Any], ahead: float) -> Any:
    """2√(ln N / t) for the t-th row, which is the next one or `ahead` of it."""
    return 2 * np.sqrt(log_experts(rule.prior) / (rule.state.rows + 1 + ahead))


def anytime_bound(rule: Rule[Any]) -> Array:
    """ln(1/π)/η_T + Ση_t/8, which is √(T ln N) with an even prior."""
    rows, log_n = rule.state.rows, log_experts(rule.prior)
    textbook = mix_regret(rule, anytime_rate(rule, -1)) + np.sqrt(rows * log_n) / 2
    # The slack is counted at the next row's rate. That gives more only for a small prior, in the first rows.
    at_next_rate = mix_regret(rule, anytime_rate(rule, 0)) + (np.sqrt(rows) - 0.5) * math.sqrt(log_n) / 2
    return np.asarray(np.maximum(textbook, at_next_rate * (rows > 0)))


@inline
def mixability_gap(row: Row, rate: float, top: float) -> float:
    """How far the learner's loss exceeds the mix loss: ln(Σ weight·exp(rate·regret)) / rate.

    `top` is the largest regret to an expert awake.
    """
    doublings, total, mass = min(rate / LN2, 1 / TINY), 0.0, 0.0
    for i in range(len(row.weights)):
        total += row.weights[i] * exp2(doublings * min(row.regrets[i] - top, 0.0))
        mass += row.weights[i]
    return max(top + math.log(total / mass) / rate, 0.0)


@exact
def gap_from_scores(prior: Array, scores: Array, regrets: Array, presence: Array, rate: float, work: Array) -> float:
    """The mixability gap by a slower way, which counts experts whose weight is too small for a float."""
    for i in range(len(scores)):
        work[i] = scores[i] + regrets[i]
    return max(_soft_maximum(prior, work, rate, presence) - _soft_maximum(prior, scores, rate, presence), 0.0)

"""What the rules with exponential weights share.

They keep each expert's cumulative loss, not its weight, so that no expert underflows for good. The first
row of cells holds that loss negated, as a score.
"""

import math

import numpy as np

from hedgerow.learning.jit import Array, Indexes, exact, inline
from hedgerow.learning.numerics import LN2, TINY, awake, exp2, largest, unretired
from hedgerow.learning.rule import Row, State

SCORE = 0


@inline
def charge(state: State, row: Row, rate: float, low: float, high: float) -> None:
    """Charges each expert its loss, scaled from [low, high] to [0, 1]. Sleepers are charged what leaves
    those awake their combined share of the weight."""
    scores, presence = state.cells[SCORE], row.predictions[0]
    sleepers = 0
    for i in range(len(scores)):
        sleepers += not awake(presence[i])
    staying = row.work[0]
    if sleepers:
        unretired(state.prior, presence, staying)
    before = log_weight(state.prior, scores, rate, staying) if sleepers else 0.0
    unit = 1 / (high - low)
    for i in range(len(scores)):
        loss = (row.losses[i] - low) * unit
        scores[i] -= loss if awake(presence[i]) else 0.0
    if sleepers:
        change = log_weight(state.prior, scores, rate, staying) - before
        for i in range(len(scores)):
            scores[i] += 0.0 if awake(presence[i]) else change


@exact
def log_weight(prior: Array, scores: Array, rate: float, presence: Array) -> float:
    """ln(Σ prior·exp(rate·score)) / rate over the experts awake."""
    top, total = largest(scores, presence), 0.0
    for i in range(len(scores)):
        if awake(presence[i]):
            total += prior[i] * exp2(rate / LN2 * (scores[i] - top))
    return top + math.log(total) / rate


def admit_at_mean(state: State, newcomers: Indexes, rate: float) -> None:
    """Gives newcomers the score at which they have the mean weight."""
    active = state.prior > 0
    scores = state.cells[SCORE, active]
    relative = np.average(np.exp(rate * (scores - scores.max())), weights=state.prior[active])
    state.cells[SCORE, newcomers] = scores.max() + math.log(relative) / rate


@inline
def log_experts(state: State) -> float:
    """ln N. A lone expert needs no rate, so it is given that of two."""
    return math.log(max(len(state.prior), 2))


@inline
def anytime_rate(state: State) -> float:
    """2√(ln N / t) in round t."""
    return 2 * math.sqrt(log_experts(state) / (state.settled + 1))


def surprise(state: State) -> Array:
    """ln(1/π) for each expert's normalised prior π, which is ln N where they are even."""
    return np.log(float(state.prior.sum()) / state.prior)


def anytime_bound(state: State, losses: Array) -> Array:
    """ln(1/π)/η_T + Ση_t/8 over the expert's loss, which is √(T ln N) with an even prior."""
    log_n = log_experts(state)
    return losses + math.sqrt(state.settled * log_n) * (1 + surprise(state) / log_n) / 2


@inline
def mixability_gap(row: Row, rate: float) -> float:
    """How far the learner's loss exceeds the mix loss: ln(Σ weight·exp(rate·regret)) / rate."""
    backed = row.work[0]
    for i in range(len(backed)):
        backed[i] = 0.0 if row.weights[i] > 0 else math.nan
    top, total, mass = largest(row.regrets, backed), 0.0, 0.0
    doublings = min(rate / LN2, 1 / TINY)
    for i in range(len(backed)):
        total += row.weights[i] * exp2(doublings * min(row.regrets[i] - top, 0.0))
        mass += row.weights[i]
    return max(top + math.log(total / mass) / rate, 0.0)

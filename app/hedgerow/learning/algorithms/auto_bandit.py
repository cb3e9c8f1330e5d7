"""`auto` for bandits: draws each arm by the chance that it is the best, and starts afresh when an arm changes.

An arm whose mean loss is z standard errors above the lowest gets the weight erfc(z). That is close to Thompson
sampling, but the probabilities are known exactly, as in J. Bian and K.-S. Jun, "Maillard sampling", AISTATS 2022.

Each arm also has odds that it has lately become better, and odds that it has become worse. They grow a little in every
round, and each draw multiplies them by a bet on its surprise: the Shiryaev-Roberts test for a change. An arm is drawn
more as its odds of being better rise, so one good result from a beaten arm is soon followed up. Once any odds are high,
that arm's record is dropped and the others' are cut short.

Exploring pays only once its results come back. So an arm's weight is multiplied by the share of its draws that have
been answered, unless it is the established best. An arm with no result yet starts from the others' mean weight.

No bound on regret is proved for it. It takes the range of the losses from `loss_range`.

>>> from hedgerow import Learner
>>> learner = Learner("bandit", ["a", "b"], algorithm="auto", seed=1)
>>> for losses in [{"a": 0.1, "b": 0.5}] * 300 + [{"a": 0.9, "b": 0.5}] * 50:
...     opened = learner.open()
...     weights = learner.settle(opened.id, loss=losses[opened.action]).weights
>>> weights["b"] > 0.8
True
"""

import math

from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import EXPERTS, Array, Fields, array, number
from hedgerow.learning.numerics import awake, fill, normalise
from hedgerow.learning.rule import Algorithm, Row, Rule
from hedgerow.learning.tasks.bandit import scaled_loss

_TRIAL_WEIGHT = 0.2
"""For an arm with fewer than 2 ln t draws. A few unlucky ones must not rule it out, and a report needs that many."""
_CHANGE_RATE = 1e-4
"""The chance in each round, before any evidence, that some arm becomes better. The same goes for worse."""
_STAKE = 0.3
"""A loss that is one standard deviation above its arm's mean raises the odds of a worsening by this fraction."""
_MOST_LOST = 0.9
"""One draw takes at most this fraction off any odds."""
_ALARM_ODDS = 20.0
_DRAWS_KEPT = 20.0
"""After a change, the other arms' records count for so many draws, since they may have changed too."""


class State(Fields):
    """Losses are scaled to [0, 1]."""

    draws: Array = array(EXPERTS)
    losses: Array = array(EXPERTS)
    squares: Array = array(EXPERTS)
    odds_better: Array = array(EXPERTS)
    odds_worse: Array = array(EXPERTS)
    answered: Array = array(EXPERTS)
    unanswered: Array = array(EXPERTS)
    """Each arm's draws that were settled, and those that are open or void. Starting afresh resets neither."""
    rounds: float = number()


@inline
def _moments(state: State, arm: int) -> tuple[float, float]:
    """The mean and variance of an arm's losses, with half an imagined draw at each end of the range."""
    mean = (state.losses[arm] + 0.5) / (state.draws[arm] + 1)
    return mean, (state.squares[arm] + 0.5) / (state.draws[arm] + 1) - mean**2


@inline
def weigh(rule: Rule[State], row: Row) -> None:
    state, presence, weights = rule.state, row.predictions[0], row.weights
    fewest_draws = 2 * math.log(state.rounds + 1)
    best, lowest, lowest_noise, arms = -1, math.inf, 0.0, 0
    for i in range(len(presence)):
        mean, variance = _moments(state, i)
        arms += awake(presence[i])
        if awake(presence[i]) and state.draws[i] > 0 and mean < lowest:
            best, lowest, lowest_noise = i, mean, variance / (state.draws[i] + 1)
    total = tried = 0.0
    for i in range(len(presence)):
        if awake(presence[i]) and state.draws[i] > 0:
            mean, variance = _moments(state, i)
            could_be_best = math.erfc((mean - lowest) / math.sqrt(variance / (state.draws[i] + 1) + lowest_noise))
            is_on_trial = state.draws[i] < fewest_draws
            weights[i] = min(could_be_best + state.odds_better[i] / arms + _TRIAL_WEIGHT * is_on_trial, 1.0)
            total += weights[i]
            tried += 1
    for i in range(len(presence)):
        weight = weights[i] if state.draws[i] > 0 else total / tried if tried else 1.0
        if i != best or state.draws[i] < fewest_draws:
            weight *= (state.answered[i] + 1) / (state.answered[i] + 1 + state.unanswered[i])
        weights[i] = rule.prior[i] * weight if awake(presence[i]) else 0.0
    normalise(weights, rule.prior, presence)


@inline
def hold(rule: Rule[State], row: Row) -> None:
    rule.state.unanswered[int(row.action[0])] += 1


@inline
def update(rule: Rule[State], row: Row) -> None:
    state, presence, drawn, arms = rule.state, row.predictions[0], int(row.action[0]), 0
    loss = scaled_loss(row)
    for i in range(len(presence)):
        arms += awake(presence[i])
    for i in range(len(presence)):
        state.odds_better[i] += _CHANGE_RATE / arms * awake(presence[i])
        state.odds_worse[i] += _CHANGE_RATE / arms * awake(presence[i])
    mean, variance = _moments(state, drawn)
    bet = _STAKE * (loss - mean) / math.sqrt(variance)
    state.odds_better[drawn] *= 1 - min(bet, _MOST_LOST)
    state.odds_worse[drawn] *= 1 - min(-bet, _MOST_LOST)
    if max(state.odds_better[drawn], state.odds_worse[drawn]) > _ALARM_ODDS:
        _start_afresh(state, drawn)
    state.draws[drawn] += 1
    state.losses[drawn] += loss
    state.squares[drawn] += loss**2
    state.answered[drawn] += 1
    state.unanswered[drawn] -= 1
    state.rounds += 1


@inline
def _start_afresh(state: State, changed: int) -> None:
    for i in range(len(state.draws)):
        kept = 0.0 if i == changed else _DRAWS_KEPT / max(state.draws[i], _DRAWS_KEPT)
        state.draws[i] *= kept
        state.losses[i] *= kept
        state.squares[i] *= kept
    fill(state.odds_better, 0.0)
    fill(state.odds_worse, 0.0)


ALGORITHM = Algorithm(
    name="auto",
    tasks=("bandit",),
    summary="Draws each arm by the chance that it is the best, and starts afresh when an arm changes.",
    source="Hedgerow, after Bian and Jun 2022, with the Shiryaev-Roberts test for a change",
    state=State,
    weigh=weigh,
    hold=hold,
    update=update,
    reweighs=False,
)

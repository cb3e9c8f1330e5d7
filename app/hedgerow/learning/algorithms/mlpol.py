"""ML-Poly, the default of R's opera.

An expert's weight is ∝ prior·max(R, 0) / (V + B). R is the learner's summed regret to that expert, V the sum of those
regrets' squares, and B the largest square seen. Experts that the learner has beaten get no weight at all. It forgets
nothing, so one wild forecast slows it for good.

P. Gaillard, G. Stoltz and T. van Erven, "A second-order bound with excess losses", COLT 2014. They know the range of
the losses, and here B stands in for it. `docs/reference/guarantees.md` carries their proof over.

>>> from hedgerow import Learner
>>> learner = Learner("forecast", ["high", "low"], algorithm="mlpol")
>>> learner.settle(learner.open({"high": 14, "low": 10}).id, 11).weights
{'high': 0.0, 'low': 1.0}
"""

import numpy as np

from hedgerow.learning.compiled import exact, inline
from hedgerow.learning.fields import EXPERTS, Array, Fields, array, number
from hedgerow.learning.numerics import TINY, awake, normalise
from hedgerow.learning.rule import FULL_INFORMATION, Algorithm, Row, Rule


class State(Fields):
    regrets: Array = array(EXPERTS)
    squares: Array = array(EXPERTS)
    largest_square: float = number()
    rates: Array = array(EXPERTS)
    """1/(V + B), kept because a division is the dearest step of a row."""
    allowance: float = number()
    """C, the most that the potential Σ prior·max(R, 0)² / (V + B) can have reached. Only the bound needs it."""


@inline
def weigh(rule: Rule[State], row: Row) -> None:
    regrets, rates, prior, presence = rule.state.regrets, rule.state.rates, rule.prior, row.predictions[0]
    for i in range(len(prior)):
        weight = prior[i] * max(regrets[i], 0.0) * rates[i]
        row.weights[i] = weight if awake(presence[i]) else 0.0
    normalise(row.weights, prior, presence)


@inline
def update(rule: Rule[State], row: Row) -> None:
    state, prior, regrets = rule.state, rule.prior, row.regrets
    sums, squares, rates, most = state.regrets, state.squares, state.rates, state.largest_square
    gain, records = 0.0, 0
    for i in range(len(prior)):
        gain += prior[i] * regrets[i] ** 2 * rates[i]
        records += regrets[i] ** 2 > most
        sums[i] += regrets[i]
    for i in range(len(prior)):  # One loop over all these arrays would not vectorise.
        squares[i] += regrets[i] ** 2
        rates[i] = 1 / (squares[i] + most + TINY)
    state.allowance += _raise_largest(state, prior, regrets, gain) if records else gain


@exact
def _raise_largest(state: State, prior: Array, regrets: Array, gain: float) -> float:
    """Gives a limit on what the potential has gained. Where B more than doubles, `gain` would be too loose a one."""
    before, squares, rates, leap = state.largest_square, state.squares, state.rates, 0.0
    for regret in regrets:
        state.largest_square = max(state.largest_square, regret**2)
    rise = state.largest_square - before
    for i in range(len(prior)):
        rates[i] = 1 / (squares[i] + state.largest_square + TINY)
        leap += prior[i] * regrets[i] ** 2 / (regrets[i] ** 2 + rise)
    return leap if rise > before else gain


def change_experts(rule: Rule[State], old_prior: Array) -> None:
    """An expert takes its term out of the potential when it retires, and brings it back."""
    state, known = rule.state, len(old_prior)
    state.rates[known:] = 1 / (state.largest_square + TINY)
    terms = np.maximum(state.regrets, 0) ** 2 * state.rates
    state.allowance = max(state.allowance + (rule.prior[:known] - old_prior) @ terms[:known], 0.0)


def bound(rule: Rule[State], losses: Array) -> Array:
    """Each expert's term is at most the whole potential."""
    state = rule.state
    return np.asarray(np.sqrt(state.squares + state.largest_square) * np.sqrt(state.allowance / rule.prior))


ALGORITHM = Algorithm(
    name="mlpol",
    tasks=FULL_INFORMATION,
    summary="Weights each expert by the learner's regret to it, at a rate of its own. opera's default.",
    source="Gaillard, Stoltz and van Erven 2014",
    state=State,
    weigh=weigh,
    update=update,
    change_experts=change_experts,
    linearised=True,
    guarantee="expected loss ≤ m + √((V + B)C), for summed and largest squared regrets V and B; C grows like N ln T",
    bound=bound,
)

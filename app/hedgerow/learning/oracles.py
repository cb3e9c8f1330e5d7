"""What could have been had with hindsight: the best fixed mix of experts, and the best sequence of them.

Every mix is found by one method, Newton's with a logarithmic barrier on the simplex.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from hedgerow.learning.engine import Compilation, Engine
from hedgerow.learning.fields import Array
from hedgerow.learning.losses import Loss
from hedgerow.learning.numerics import FLOOR
from hedgerow.learning.results import Rounds
from hedgerow.learning.tasks.ledger import LEARNER, Account, Sums

Objective = Callable[[Array, float], float]
Derivatives = Callable[[Array, float], tuple[Array, Array]]
"""Both take the weights and a width, by which a loss that has a kink is smoothed."""

_PRECISION = 1e-8
_MOST_STEPS = 500
_FIRST_ASSETS = 12
_MOST_CORNERS = 100
_CANDIDATES = 8
"""Under trading limits, the best expert is looked for among this many: the best ones when there are no limits."""
_BATCH_CELLS = 2**17


def best_mix(loss: Loss, forecasts: Array, outcomes: Array, level: float) -> Array:
    """The weights with the least loss, for `forecasts[row, expert]`. Under a loss that is not convex, a local best."""
    if loss.shape == "quadratic":
        return best_square_mix(forecasts - outcomes[:, None])
    if loss.shape == "kinked":  # It is a pinball loss, once each row's errors are scaled by its slopes.
        above, below = (loss.gradient(outcomes + side * (1 + np.abs(outcomes)), outcomes, level) for side in (1, -1))
        return best_pinball_mix(
            (forecasts - outcomes[:, None]) * (above - below)[:, None], below[0] / (below - above)[0]
        )

    def derivatives(weights: Array, _: float) -> tuple[Array, Array]:
        mixed = forecasts @ weights
        step = 1e-6 * (np.abs(mixed) + FLOOR * np.abs(mixed).max())
        slopes = loss.gradient(mixed, outcomes, level)
        curvatures = np.abs(loss.gradient(mixed + step, outcomes, level) - slopes) / step
        return slopes @ forecasts / len(forecasts), _products(forecasts, curvatures)

    even = np.full(forecasts.shape[1], 1 / forecasts.shape[1])
    scale = float(np.abs(derivatives(even, 0.0)[0] * even).sum())
    return _minimise(
        lambda weights, _: float(loss.value(forecasts @ weights, outcomes, level).mean()), derivatives, even, scale
    )


def best_square_mix(errors: Array) -> Array:
    """The weights with the least squared error, for `errors[row, expert]`."""
    products = errors.T @ errors / len(errors)
    return _minimise(
        lambda weights, _: float(weights @ products @ weights),
        lambda weights, _: (2 * products @ weights, 2 * products),
        _start(products.diagonal()),
    )


def best_pinball_mix(errors: Array, level: float) -> Array:
    """The weights with the least pinball loss. At the level ½ they have the least absolute error."""
    last_error, last_sign, last_bend = np.zeros((3, len(errors)))

    def objective(weights: Array, width: float) -> float:
        error = errors @ weights
        return float((0.5 - level) * error.mean() + np.sqrt(error**2 + width**2).mean() / 2)

    def derivatives(weights: Array, width: float) -> tuple[Array, Array]:
        # The true curvature is all at the kink, where Newton's method crawls. Chan, Golub and Mulet's takes it
        # from the sign that the last step foresaw for each error.
        nonlocal last_error, last_sign, last_bend
        error = errors @ weights
        size = np.sqrt(error**2 + width**2)
        foreseen = np.clip(last_sign + last_bend * (error - last_error), -1, 1)
        last_error, last_sign = error, error / size
        last_bend = (1 - foreseen * last_sign) / size
        return (0.5 - level + last_sign / 2) @ errors / len(errors), _products(errors, last_bend / 2)

    return _minimise(objective, derivatives, _start(np.einsum("ti,ti->i", errors, errors)))


def best_log_mix(values: Array, caps: Array | None = None) -> Array:
    """The weights with the greatest mean of ln(values @ weights), for `values[row, expert]` above 0."""
    if caps is not None and caps.min() < 1:
        return _best_capped_log_mix(values, caps)
    # Few experts are ever in the best mix. So it starts from the most promising, and others join while any helps.
    weights, promise = np.zeros(values.shape[1]), values.sum(axis=0)
    chosen = np.argsort(-promise)[:_FIRST_ASSETS]
    while True:
        weights[chosen] = _best_log_mix(np.asfortranarray(values[:, chosen]))
        promise = (1 / (values @ weights)) @ values / len(values)
        promise[chosen] = 0
        joining = np.argsort(-promise)[: min(len(chosen), np.count_nonzero(promise > 1 + _PRECISION / 100))]
        if not len(joining):
            weights[weights < _PRECISION / 10] = 0  # Only the barrier kept these above 0.
            return np.asarray(weights / weights.sum())
        chosen = np.concatenate([chosen, joining])


def _best_capped_log_mix(values: Array, caps: Array) -> Array:
    """Capped weights are a mix of corners, in which some experts are filled to their caps. Those that promise most are
    added one at a time, as in the fully corrective Frank-Wolfe method."""
    corners, weights = list[Array](), np.full(len(caps), 1 / len(caps))
    for _ in range(_MOST_CORNERS):
        promise = (1 / (values @ weights)) @ values / len(values)
        order, corner = np.argsort(-promise), np.zeros(len(caps))
        corner[order] = np.diff(np.minimum(caps[order].cumsum(), 1.0), prepend=0.0)
        if corners and promise @ corner <= 1 + _PRECISION:
            break
        mix = best_log_mix(values @ np.transpose(corners := [*corners, corner]))
        weights, corners = mix @ corners, [kept for kept, share in zip(corners, mix, strict=True) if share]
    return weights


class Best(NamedTuple):
    expert: int
    alone: Account
    weights: Array
    rebalanced: Account
    growths: Array
    """`[period, expert]`: what 1 became in each expert by itself."""
    sums: Sums
    """Those of the rounds as they were served."""


def best_traded(start: Engine, pages: Callable[[], Iterable[Rounds]], caps: Array, is_unlimited: bool) -> Best:
    """The best expert and the best fixed weights, traded at a session's fee and within its limits.

    `start` has the holdings before the first round, and no sums. The rounds' weights are overwritten."""
    engine, found = start.copy(), []
    for rounds in pages():
        engine.book_all(rounds)
        found.append(engine.task_memos(rounds).growths[~np.isnan(rounds.outcomes).all(axis=1)])
    growths = np.maximum(np.concatenate(found), FLOOR)
    experts = np.argsort(-np.log(growths).sum(axis=0), kind="stable")[: 1 if is_unlimited else _CANDIDATES]
    weights = best_log_mix(growths, caps)
    mixes = [weights, *(np.arange(len(caps)) == expert for expert in experts)]
    trials = [start.copy() for _ in mixes]
    for trial in trials:
        trial.task_state.is_trial = trial.task_state.follows_weights = 1.0
    for rounds in pages():
        for trial, mix in zip(trials, mixes, strict=True):
            rounds.served.weights[:] = mix
            trial.book_all(rounds)
    rebalanced, *alone = (trial.task_state.sums.accounts[LEARNER] for trial in trials)
    best = int(np.argmin([account.loss for account in alone]))
    if is_unlimited:  # It is then in cash while it sleeps, as in a report that has no hindsight.
        with np.errstate(divide="ignore"):
            alone[best].log_wealth = np.log(engine.task_state.sums.expert_wealth[experts[best]])
        alone[best].loss = -np.log(growths[:, experts[best]]).sum()
    if alone[best].loss < rebalanced.loss:  # The weights were found without the fees of rebalancing.
        weights, rebalanced = 1.0 * mixes[1 + best], alone[best]
    return Best(int(experts[best]), alone[best], weights, rebalanced, growths, engine.task_state.sums)


def best_switching(losses: Array, switches: int, cost: float = 0.0) -> float:
    """The least total of `losses[round, expert]` with so many switches at most, each of which costs `cost`."""
    totals = np.zeros((min(switches, len(losses)) + 1, losses.shape[1]))
    _switching_kernel()(np.ascontiguousarray(losses), cost, totals)
    return float(totals.min())


def _switch(losses: Array, cost: float, totals: Array) -> None:
    """`totals[k, i]` is the least loss of a sequence that has k switches at most and ends with expert i."""
    for t in range(len(losses)):
        fewer = np.inf
        for k in range(len(totals)):
            least = np.inf
            for i in range(losses.shape[1]):
                least = min(least, totals[k, i])
                totals[k, i] = min(totals[k, i], fewer + cost) + losses[t, i]
            fewer = least


@cache
def _switching_kernel() -> Callable[[Array, float, Array], None]:
    compilation = Compilation(_switch, "switching", (np.zeros((1, 1)), 0.0, np.zeros((1, 1))))
    return compilation.load(compilation.stored())


def _best_log_mix(values: Array) -> Array:
    def derivatives(weights: Array, _: float) -> tuple[Array, Array]:
        slopes = 1 / (values @ weights)
        return -slopes @ values / len(values), _products(values, slopes**2)

    even = np.full(values.shape[1], 1 / values.shape[1])
    return _minimise(lambda weights, _: -float(np.log(values @ weights).mean()), derivatives, even, scale=1e-3)


def _products(values: Array, factors: Array) -> Array:
    """The mean over rows of factor · row rowᵀ, in batches so that the table is never copied whole."""
    total, rows = np.zeros((values.shape[1],) * 2), max(_BATCH_CELLS // values.shape[1], values.shape[1])
    for start in range(0, len(values), rows):
        batch = values[start : start + rows]
        total += (batch.T * factors[start : start + rows]) @ batch
    return total / len(values)


def _start(squares: Array) -> Array:
    """Weights under which no expert, however wild, makes most of the error. A perfect one has them all."""
    weights = 1 / np.sqrt(squares) if squares.all() else (squares == 0).astype(np.float64)
    return np.asarray(weights / weights.sum())


def _minimise(objective: Objective, derivatives: Derivatives, weights: Array, scale: float | None = None) -> Array:
    """Follows the barrier's path until the objective is within `_PRECISION × scale` of its least value.

    Without a `scale`, the objective is never negative and is its own scale.
    """
    count, first = len(weights), scale or objective(weights, 0.0)
    if count == 1 or not first > 0:
        return weights
    width, duals = first, first / count / weights
    for _ in range(_MOST_STEPS):
        weights, duals, gain = _newton(objective, derivatives, weights, duals, width)
        if gain < width / 4:
            # Where the experts can be mixed without error, rounding sets the limit.
            if width <= _PRECISION * (scale or max(objective(weights, 0.0), first * 1e-4)):
                break
            width /= 20
    return weights


def _newton(
    objective: Objective, derivatives: Derivatives, weights: Array, duals: Array, width: float
) -> tuple[Array, Array, float]:
    """One damped primal-dual step, and the gain that it promised."""
    barrier = width / len(weights)
    gradient, hessian = derivatives(weights, width)
    # Steps are relative to each weight, which keeps the system well scaled as weights go to 0.
    slopes = weights * (gradient - gradient @ weights + width) - barrier
    system = hessian * weights * weights[:, None]
    system.flat[:: len(weights) + 1] += weights * duals + 1e-14 * system.diagonal()
    free, balance = np.linalg.solve(system, np.array([-slopes, weights]).T).T
    step = free - balance * (weights @ free) / (weights @ balance)
    duals = np.maximum(barrier / weights - duals * step, duals / 100)
    gain, start = float(-slopes @ step), objective(weights, width)
    length = 0.99 / max(-step.min(), 0.99)
    while length * gain > 1e-15 * abs(start):
        moved = weights * (1 + length * step)
        if objective(moved, width) - start - barrier * np.log1p(length * step).sum() <= -length * gain / 10:
            return moved / moved.sum(), duals, gain
        length /= 3
    return weights, duals, 0.0

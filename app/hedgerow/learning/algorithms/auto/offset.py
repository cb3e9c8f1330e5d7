"""Predicts the blend's error by a ridge regression, and serves as much of that correction as has earned its place.

Experts often share a bias, repeat their last error, or have not yet seen the latest outcome. No weighing mends that.
Everything here is counted in the row's unit, so all series teach one regression. Each horizon has a regression of its
own as well, which is shrunk toward the shared one.
"""

import math
from typing import Any, NamedTuple

from hedgerow.learning.algorithms.auto.scoring import (
    OUTLIER,
    SURPRISE,
    Evidence,
    History,
    add_gain,
    level_of,
    near,
    rarity_of,
    variance_of,
)
from hedgerow.learning.compiled import exact, inline
from hedgerow.learning.fields import EXPERTS, Array, Fields, array, number, part
from hedgerow.learning.losses import is_kinked, loss_of, needs_positive
from hedgerow.learning.numerics import TINY, awake, significant
from hedgerow.learning.rule import Row, Rule
from hedgerow.learning.running import LONG, USUAL, Clock, Mean, average, clip, kept

_SEASON = 24
"""In periods. It is a day of hours, and also holds a whole number of years of months or quarters."""
_FIT_MEMORY, _LOSS_MEMORY = 0.99, 0.9
_DOUBT = 12.0
"""Rounds of evidence for no offset that the shared regression starts with. A horizon's has four times as many."""
_STEP = 0.25
"""How far a tilt moves at first. Under a loss with a kink, also how many units the target lies from the last offset."""
_TRIAL = 0.75
"""The share of the offset that is scored, to learn whether it pays."""
_BAR, _BAR_FOR_VARIANCES = 0.4, 2.0
"""In standard errors. A lower variance or a milder tail quantile gains on most days and loses it all on a rare one."""
_CHANCE_ROUNDS = 3.0
"""A gain must stand out against the whole loss of about this many rounds, however steady it has been."""
_LEAST_LEFT = 0.25
"""The part of the blend that an offset toward 0 must leave, where nothing supports the other sign."""


class Predictors(NamedTuple):
    """What the blend's error is predicted from."""

    usual_bias: float
    recent_bias: float
    latest_error: float
    seasonal_bias: float
    gap_to_latest_outcome: float
    latest_change: float
    gap_to_median: float
    tilt: float
    constant: float
    spread: float


_PREDICTORS = len(Predictors._fields)


class Fit(Fields):
    """A regression that forgets."""

    coefficients: Array = array(_PREDICTORS)
    gram: Array = array(_PREDICTORS, _PREDICTORS)
    cross: Array = array(_PREDICTORS)
    target_squares: float = number()
    residual_squares: float = number()
    """What the coefficients that each row was served with left unexplained."""
    rows: float = number()
    rounds: float = number()


class State(Fields):
    fit: Fit = part(Fit)
    gain: Evidence = part(Evidence)
    blend_loss: Mean = part(Mean)
    round_size: float = number()
    """That of the round last learned. A cutoff that is being served may still be coming in parts."""
    seasons: Any = part(Mean, _SEASON)
    """The blend's errors at each place in the season, over all series."""


class Horizon(Fields):
    fit: Fit = part(Fit)
    tilts: Array = array(EXPERTS)
    """How much of each expert's distance from the blend tends to come true. It may be negative."""
    tilt_squares: Array = array(EXPERTS)


class Memo(Fields):
    predictors: Array = array(_PREDICTORS)
    proposed: float = number()
    """The whole offset, of which only a part may have been served."""


@inline
def propose(rule: Rule[Any], row: Row, centre: float, spread: float) -> float:
    state, horizon, history = rule.state.offset, rule.horizon.offset, rule.series.history
    memo, unit, blend = rule.memo.offset, rule.memo.unit, rule.memo.blend.action[0]
    trusted, tilts, tilt, season = rule.scratch.trusted, horizon.tilts, 0.0, state.seasons[row.period % _SEASON]
    for i in range(len(tilts)):
        tilt += tilts[i] * significant(trusted[i] - blend, blend)
    predictors = Predictors(
        usual_bias=history.usual_bias.value,
        recent_bias=history.recent_bias.value,
        latest_error=history.error,
        seasonal_bias=unit * season.value * season.weight / (season.weight + _DOUBT),
        gap_to_latest_outcome=history.outcome - blend if history.known else 0.0,
        latest_change=history.change,
        gap_to_median=centre - blend,
        tilt=tilt,
        # These two move a point forecast to a quantile. They are halved, so that the penalty holds them harder.
        constant=unit / 2,
        spread=spread / 2,
    )

    fit = horizon.fit if state.round_size > 1 and horizon.fit.rows > 0 else state.fit
    offset, per_unit = 0.0, 1 / unit if unit > 0 else 0.0
    for k in range(_PREDICTORS):
        memo.predictors[k] = predictor = clip(predictors[k] * per_unit, OUTLIER)
        offset += fit.coefficients[k] * predictor
    memo.proposed = _keep_sign(history, level_of(row), blend, unit * clip(offset, SURPRISE))
    # None of it is served until its gain passes the bar, and all of it from half a standard error beyond.
    bar = _BAR_FOR_VARIANCES if needs_positive(row) else _BAR * math.sqrt(math.sqrt(rarity_of(row)))
    return float(min(max(2 * (_standard_errors(state) - bar), 0.0), 1.0) * memo.proposed)


@inline
def _keep_sign(history: History, level: float, blend: float, offset: float) -> float:
    """An offset may cross 0 only toward a sign that outcomes have had. For a tail quantile to cross toward the middle,
    nearly all outcomes must have had it: 98% for the 1% quantile."""
    limit = (_LEAST_LEFT - 1) * blend
    if blend >= 0 and history.negatives <= history.outcomes * max(2 * level - 1, 0.0):
        offset = max(offset, limit)
    if blend <= 0 and history.positives <= history.outcomes * max(1 - 2 * level, 0.0):
        offset = min(offset, limit)
    return offset


@inline
def _standard_errors(state: State) -> float:
    """How clearly the offset has paid so far."""
    by_chance = _CHANCE_ROUNDS * state.round_size * math.sqrt(state.round_size) * state.blend_loss.value**2
    return state.gain.gain / math.sqrt(variance_of(state.gain) + by_chance + TINY)


@inline
def update(rule: Rule[Any], row: Row, scoring_unit: float) -> None:
    state, horizon, memo, clock = rule.state.offset, rule.horizon.offset, rule.memo.offset, rule.state.clock
    blend, unit, outcome = rule.memo.blend.action[0], rule.memo.unit, row.outcome[0] / scoring_unit
    loss = loss_of(row, blend / scoring_unit, outcome)
    add_gain(state.gain, loss - loss_of(row, (blend + _TRIAL * memo.proposed) / scoring_unit, outcome), clock)
    state.gain.gain = max(state.gain.gain, 0.0)  # Old failures must not keep out an offset that has begun to pay.
    least_loss = loss_of(row, near(outcome, blend / scoring_unit), outcome)
    average(state.blend_loss, loss - least_loss, kept(clock, _LOSS_MEMORY))
    state.round_size = row.size

    error, proposed = significant(row.outcome[0] - blend, blend), memo.proposed / unit
    average(state.seasons[row.period % _SEASON], clip(error / unit, OUTLIER), kept(clock, USUAL))
    target, doubt = clip(error / unit, SURPRISE), _DOUBT * math.sqrt(1 + rule.memo.lag)
    weight = 1 / (1 + (target / OUTLIER) ** 2)
    if is_kinked(row):
        # Only the side of the outcome counts. The steps up and down balance where the offset meets the quantile.
        level, miss = level_of(row), significant(error - memo.proposed, blend)
        side = level * (miss > 0) - (1 - level) * (miss < 0)
        target, weight = proposed + _STEP * side / math.sqrt(level * (1 - level)), 1.0
        # Such short steps would stop well before the quantile, if the doubt stayed once they had paid.
        doubt /= 1 + (_standard_errors(state) / 2) ** 4

    _add_row(state.fit, clock, memo.predictors, target, proposed, weight)
    if (
        clock.rows < _PREDICTORS or int(clock.rows) % _PREDICTORS == 0
    ):  # One more row of many hardly moves the solution.
        _solve(state.fit, doubt, state.fit, 0.0)
    if row.size > 1:
        _add_row(horizon.fit, rule.horizon.clock, memo.predictors, target, proposed, weight)
        _solve(horizon.fit, 4 * doubt, state.fit, 1.0)
    _learn_tilts(horizon, rule.scratch.trusted, rule.scratch.spare, blend, unit, target, weight)


@inline
def _add_row(fit: Fit, clock: Clock, predictors: Array, target: float, proposed: float, weight: float) -> None:
    keep, gram, cross = kept(clock, _FIT_MEMORY), fit.gram, fit.cross
    fit.rows = keep * fit.rows + 1
    fit.rounds = max(keep * fit.rounds + (clock.rows == 1), 1.0)
    fit.target_squares = keep * fit.target_squares + weight * target**2
    fit.residual_squares = keep * fit.residual_squares + weight * (target - proposed) ** 2
    for k in range(_PREDICTORS):
        weighted = weight * predictors[k]
        cross[k] = keep * cross[k] + weighted * target
        for other in range(_PREDICTORS):
            gram[k, other] = keep * gram[k, other] + weighted * predictors[other]


@exact
def _solve(fit: Fit, doubt: float, anchor: Fit, trust_in_anchor: float) -> None:
    """One Gauss-Seidel sweep toward the solution, which spares an inversion. The coefficients are shrunk toward
    `trust_in_anchor` times those of the `anchor`, by `doubt` rounds' worth of rows."""
    gram, cross, coefficients = fit.gram, fit.cross, fit.coefficients
    # A round of n rows says less than n rounds would, since they share some of their error. It counts as n^¾ of them.
    share = doubt * math.sqrt(math.sqrt(fit.rows / fit.rounds)) / fit.rows
    # The penalty fades as the fit proves itself, or a part of a large bias would stay for good.
    share *= min(fit.residual_squares / (fit.target_squares + TINY), 1.0)
    for k in range(_PREDICTORS):
        penalty = share * (gram[k, k] + fit.target_squares)
        unexplained = cross[k] + penalty * (trust_in_anchor * anchor.coefficients[k] - coefficients[k])
        # The coefficient that was set last comes last, so that the processor need not wait for it to start the sum.
        for step in range(_PREDICTORS):
            other = (k + step) % _PREDICTORS
            unexplained -= gram[k, other] * coefficients[other]
        coefficients[k] += unexplained * (1 / (gram[k, k] + penalty + TINY))


@inline
def _learn_tilts(
    horizon: Horizon, trusted: Array, distances: Array, blend: float, unit: float, target: float, weight: float
) -> None:
    """One step of AdaGrad, which does for a linear mix of N experts in O(N) what least squares would in O(N²)."""
    tilts, squares = horizon.tilts, horizon.tilt_squares
    residual, count, per_unit = target, 0, 1 / unit
    for i in range(len(tilts)):
        distances[i] = clip(significant(trusted[i] - blend, blend) * per_unit, OUTLIER)
        residual -= tilts[i] * distances[i]
        count += awake(trusted[i])
    rate = _STEP / math.sqrt(count)
    for i in range(len(tilts)):
        gradient = weight * residual * distances[i]
        squares[i] = significant(LONG * squares[i] + gradient**2, 1.0)
        tilts[i] += rate * gradient / math.sqrt(1 + squares[i])

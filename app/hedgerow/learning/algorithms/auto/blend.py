"""Three ways to weigh the trusted experts, blended by their own record.

The prior's mean is hard to beat where the experts are alike. The steady mix weighs an expert by (its loss)⁻¹⁶ over a
long memory, in all series and in the row's own. The quick mix does so over the last few rounds, and so follows change.
Both lean away from a forecast that is far from the median, unless such forecasts of its expert tend to come true.
"""

import math
from typing import Any

from hedgerow.learning.algorithms.auto.scoring import (
    Evidence,
    add_gain,
    fade,
    is_number,
    near,
    outcome_of,
    rarity_of,
    variance_of,
)
from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import EXPERTS, WIDTH, Array, Fields, array, number, part
from hedgerow.learning.losses import gradient_of, loss_of, needs_positive, put_losses
from hedgerow.learning.numerics import TINY, awake, copy, significant
from hedgerow.learning.rule import Row, Rule
from hedgerow.learning.running import LONG, NEGLIGIBLE, Clock, kept

_EVEN, _STEADY, _QUICK, _MIXES = range(4)
_FIRST_SHARES = (1.0, 8.0, 4.0)
_POWER = 16
_QUICK_MEMORY = 0.5
_OWN_SERIES = 0.5
"""The part of the steady mix's record that comes from the row's own series."""
_TIED_ROUNDS = 2.0
"""Every record is read as if it had this many more rounds, all tied, so that a lucky start takes little weight."""
_CROWD = 7.0
"""Among many experts some newcomer is always lucky, so up to (experts / this)² rounds that it missed count as tied."""
_BELIEF = 4.0
"""An expert's distance from the median is not held against it once a quarter of it tends to come true."""
_WIDEST_RECORD = 1e3
"""No expert counts as more than this many times better, or worse, than the mean."""
_LEAST_VARIANCE = 1e-6
"""Keeps differences between mixes that are all but equal from being taken for evidence."""


class Record(Fields):
    """Fading losses. Each expert is compared with the mean in the rows that it took part in."""

    rounds: float = number()
    mean_loss: float = number()
    mean_loss_when_awake: Array = array(EXPERTS)
    excess: Array = array(EXPERTS)
    """Each expert's loss less the mean."""


class State(Fields):
    steady: Record = part(Record)
    quick: Record = part(Record)
    gains: Any = part(Evidence, _MIXES)
    """How much the blend would have gained by leaning toward each mix."""


class Memo(Fields):
    mixes: Array = array(_MIXES, WIDTH)
    action: Array = array(WIDTH)


class Scratch(Fields):
    even: Array = array(EXPERTS)
    steady: Array = array(EXPERTS)
    quick: Array = array(EXPERTS)
    """The weights of each mix, not normalised."""
    scaled: Array = array(EXPERTS)
    """The forecasts in the row's unit."""


@inline
def weigh(rule: Rule[Any], row: Row, centre: float, spread: float) -> None:
    """Writes the blend's weights to the row, and its action to the memo."""
    memo, scratch = rule.memo.blend, rule.scratch.blend
    even, steady, quick, weights = scratch.even, scratch.steady, scratch.quick, row.weights
    even_sum, steady_sum, quick_sum = _weigh_mixes(rule, row, centre, spread)
    of_even, of_steady, of_quick = _shares(rule.state.blend.gains)
    for i in range(len(weights)):
        weights[i] = of_even * (even[i] / even_sum) + of_steady * (steady[i] / steady_sum)
        weights[i] += of_quick * (quick[i] / quick_sum)
    # Summing from the median keeps a round number round. What must not fall below 0 is summed from 0.
    origin = centre if is_number(row) and not needs_positive(row) else 0.0
    for label in range(len(row.action)):
        forecasts, by_even, by_steady, by_quick = row.predictions[label], 0.0, 0.0, 0.0
        for i in range(len(weights)):
            forecast = forecasts[i] - origin if awake(forecasts[i]) else 0.0
            by_even += even[i] * forecast
            by_steady += steady[i] * forecast
            by_quick += quick[i] * forecast
        by_even, by_steady, by_quick = by_even / even_sum, by_steady / steady_sum, by_quick / quick_sum
        memo.mixes[_EVEN, label], memo.mixes[_STEADY, label] = origin + by_even, origin + by_steady
        memo.mixes[_QUICK, label] = origin + by_quick
        memo.action[label] = origin + (of_even * by_even + of_steady * by_steady + of_quick * by_quick)


@inline
def _weigh_mixes(rule: Rule[Any], row: Row, centre: float, spread: float) -> tuple[float, float, float]:
    """Writes the weights to the scratch, and gives their sums."""
    state, own, trusted, count = rule.state.blend, rule.series.record, rule.scratch.trusted, 0
    even, steady, quick = rule.scratch.blend.even, rule.scratch.blend.steady, rule.scratch.blend.quick
    # A forecast is stray if it is far from the median, beside both the others' distances and the usual error. A loss
    # for variances charges most for forecasts that are too low, as the median of skewed ones is, so there none is.
    per_distance = 1 / (1.25 * spread + rule.memo.unit / 3) if spread > 0 and not needs_positive(row) else 0.0
    prior, benched, tilts, even_sum = rule.prior, rule.state.bench.shares, rule.horizon.offset.tilts, 0.0
    for i in range(len(prior)):
        even[i] = prior[i] * (significant(1 - benched[i], 1.0) + NEGLIGIBLE**2) if awake(trusted[i]) else 0.0
        even_sum += even[i]
        count += awake(trusted[i])

    # Late outcomes overlap, and a tail quantile is tested only by the few that breach it. Both need longer records.
    ties, missed_ties = _TIED_ROUNDS * math.sqrt(1 + rule.memo.lag) * rarity_of(row), (count / _CROWD) ** 2
    for i in range(len(prior)):
        steady[i] = 1 + (1 - _OWN_SERIES) * _relative_excess(state.steady, i, ties, missed_ties)
        steady[i] += _OWN_SERIES * _relative_excess(own, i, ties, missed_ties)
        quick[i] = 1 + _relative_excess(state.quick, i, ties, missed_ties)
    steady_sum = quick_sum = 0.0
    for i in range(len(prior)):
        doubt = min(max(1 - _BELIEF * tilts[i], 0.0), 1.0)
        distance = significant(trusted[i] - centre, centre) * per_distance * doubt
        steady_loss = min(max(steady[i], 1 / _WIDEST_RECORD), _WIDEST_RECORD) ** _POWER
        quick_loss = min(max(quick[i], 1 / _WIDEST_RECORD), _WIDEST_RECORD) ** _POWER
        common = even[i] / ((1 + distance**2) ** 2 * steady_loss * quick_loss)  # One division serves both mixes.
        steady[i], quick[i] = common * quick_loss, common * steady_loss
        steady_sum += common * quick_loss
        quick_sum += common * steady_loss
    return even_sum, steady_sum, quick_sum


@inline
def _relative_excess(record: Record, expert: int, ties: float, missed_ties: float) -> float:
    """An expert's excess, over the mean loss of its own rounds and of some tied ones."""
    per_round = record.mean_loss / max(record.rounds, 1.0) + TINY
    counted = min(record.mean_loss_when_awake[expert] + missed_ties * per_round, record.mean_loss)
    return float(record.excess[expert] / (counted + ties * per_round))


@inline
def _shares(gains: Any) -> tuple[float, float, float]:
    """Exponential weights on the mixes, with their gains counted in standard errors."""
    rate = 1 / math.sqrt(variance_of(gains[0]) + variance_of(gains[1]) + variance_of(gains[2]) + _LEAST_VARIANCE)
    top = max(gains[0].gain, gains[1].gain, gains[2].gain)
    even = _FIRST_SHARES[_EVEN] * math.exp(rate * (gains[_EVEN].gain - top))
    steady = _FIRST_SHARES[_STEADY] * math.exp(rate * (gains[_STEADY].gain - top))
    quick = _FIRST_SHARES[_QUICK] * math.exp(rate * (gains[_QUICK].gain - top))
    total = even + steady + quick
    return even / total, steady / total, quick / total


@inline
def update(rule: Rule[Any], row: Row, unit: float) -> None:
    state, memo, clock, per_unit = rule.state.blend, rule.memo.blend, rule.state.clock, 1 / unit
    # The gains are linearised, so a mix is credited for pulling the blend the right way, even if it overshoots.
    for which in range(_MIXES):
        gain = 0.0
        for label in range(len(row.action)):
            slope = gradient_of(row, memo.action[label] * per_unit, outcome_of(row, label) * per_unit)
            gain += slope * (memo.action[label] - memo.mixes[which, label]) * per_unit
        add_gain(state.gains[which], gain, clock)

    losses, least_loss = rule.scratch.spare, 0.0
    if is_number(row):
        scaled, outcome = rule.scratch.blend.scaled, row.outcome[0] * per_unit
        for i in range(len(scaled)):
            scaled[i] = rule.scratch.trusted[i] * per_unit
        put_losses(row, scaled, outcome, losses, False)
        least_loss = loss_of(row, near(outcome, memo.action[0] * per_unit), outcome)
    else:
        copy(row.losses, losses)

    total, count, newcomers, seen = 0.0, 0, 0, state.steady.mean_loss_when_awake
    for i in range(len(losses)):
        total += losses[i] if awake(losses[i]) else 0.0
        count += awake(losses[i])
        newcomers += awake(losses[i]) & (seen[i] == 0)
    if newcomers:  # The mixes were judged without them, which matters less in a crowd.
        for which in range(_MIXES):
            fade(state.gains[which], max(1 - (2 * _CROWD / count) ** 2, 0.0))
    mean_loss = total / max(count, 1)
    _add(state.steady, losses, mean_loss, least_loss, clock, LONG)
    _add(state.quick, losses, mean_loss, least_loss, clock, _QUICK_MEMORY)
    _add(rule.series.record, losses, mean_loss, least_loss, rule.series.clock, LONG)


@inline
def _add(record: Record, losses: Array, mean_loss: float, least_loss: float, clock: Clock, memory: float) -> None:
    """Losses are counted from `least_loss`, since not every loss is 0 for a perfect forecast."""
    keep, counted = kept(clock, memory), max(mean_loss - least_loss, 0.0)
    record.rounds = max(keep * record.rounds + (clock.rows == 1), 1.0)
    record.mean_loss = total = keep * record.mean_loss + counted
    when_awake, excess = record.mean_loss_when_awake, record.excess
    for i in range(len(losses)):
        when_awake[i] = significant(keep * when_awake[i] + (counted if awake(losses[i]) else 0.0), total)
        excess[i] = significant(keep * excess[i] + significant(losses[i] - mean_loss, mean_loss), total)

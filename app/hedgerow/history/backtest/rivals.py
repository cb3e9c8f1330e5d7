"""What the algorithms are ranked beside: plain rules, and the oracles of hindsight.

Totals compare only over the same rows. So an oracle that follows a sleeper gets the mean of those awake.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgerow import limits
from hedgerow.history.backtest.trial import losses_after_fees
from hedgerow.history.course import Course
from hedgerow.history.tables.table import Ints, Mask
from hedgerow.learning import ledger, oracles
from hedgerow.learning.jit import Array
from hedgerow.learning.kernel import KINDS, SETTLE
from hedgerow.learning.losses import FLOOR
from hedgerow.learning.task import Task

_SMALLEST_SHOWN = 1e-6


@dataclass(frozen=True)
class Rival:
    loss: float
    """The total over the rows that were scored."""
    details: dict[str, Any]


def rivals(course: Course, task: Task, switches: int | None) -> dict[str, Rival]:
    """By name. The series has at least one settled round."""
    table, rows, names = course.table, scored_rows(course), course.table.experts
    predictions, outcomes = (values if rows.all() else values[rows] for values in (table.predictions, table.outcomes))
    if task.keeps_ledger:
        relatives = oracles.priced(outcomes)
        losses, found = -np.log(relatives), _portfolios(course, rows, relatives, task.fields["fee"])
    elif task.takes_blocks:
        losses, found = _mixes(task, predictions, outcomes, names)
    else:
        losses, found = _picks(task, predictions[:, 0], outcomes)
    totals = losses.sum(axis=0)
    best = int(totals.argmin())
    found["best_asset" if task.keeps_ledger else "best_expert"] = Rival(totals[best], {"expert": names[best]})
    # One expert alone is a mix too. It can be the better by the search's tolerance, or by paying no fees.
    for name in found.keys() & {"best_mix", "best_rebalanced"}:
        if totals[best] <= found[name].loss:
            found[name] = Rival(totals[best], {"weights": {names[best]: 1.0}})
    if switches is not None:
        firsts = np.unique(np.searchsorted(np.flatnonzero(rows), table.starts))[:-1]
        cost = -math.log1p(-2 * task.fields.get("fee", 0.0))  # All is sold, and as much is bought.
        found["best_switching"] = Rival(oracles.best_switching(np.add.reduceat(losses, firsts), switches, cost), {})
    return found


def scored_rows(course: Course) -> Mask:
    settled = np.zeros(len(course.starts) - 1, np.bool_)
    settled[course.events[course.events % KINDS == SETTLE] // KINDS] = True
    return np.asarray(np.repeat(settled, np.diff(course.starts)) & ~np.isnan(course.table.outcomes).all(axis=1))


def row_losses(task: Task, forecasts: Array, outcomes: Array) -> Array:
    """The losses `[row, forecaster]` of `forecasts[row, label or level, forecaster]`, as the kernel scores them."""
    loss = task.fields["loss"]
    if loss == "log":
        return -np.log(_chances(forecasts, outcomes))
    errors = _errors(task, forecasts, outcomes)
    if loss in ("square", "brier"):
        return np.asarray(np.einsum("tli,tli->ti", errors, errors))
    if loss == "pinball":
        return np.asarray((errors * ((errors > 0) - task.levels[:, None])).mean(axis=1))
    return np.abs(errors[:, 0])


def _mixes(task: Task, predictions: Array, outcomes: Array, names: list[str]) -> tuple[Array, dict[str, Rival]]:
    def total(forecasts: Array) -> float:
        return float(row_losses(task, forecasts, outcomes).sum())

    mean, median = np.nanmean(predictions, axis=2, keepdims=True), _median(predictions)
    if task.name == "probability":
        sums = median.sum(axis=1, keepdims=True)
        median = np.divide(median, sums, out=mean.copy(), where=sums > 0)
    found = {"mean": Rival(total(mean), {}), "median": Rival(total(median), {})}
    filled = np.where(np.isnan(predictions), mean, predictions)
    if len(names) <= limits.MIXED_EXPERTS:
        weights = _best_weights(task, filled, outcomes)
        mixed = np.einsum("tli,li->tl", filled, weights)[:, :, None]
        found["best_mix"] = Rival(total(mixed), _shown(names, weights.mean(axis=0)))
    return row_losses(task, filled, outcomes), found


def _best_weights(task: Task, forecasts: Array, outcomes: Array) -> Array:
    """`[lane, expert]`: each level has its own mix, as it has its own learner."""
    loss = task.fields["loss"]
    if loss == "log":
        return oracles.best_log_mix(_chances(forecasts, outcomes))[None]
    errors = _errors(task, forecasts, outcomes)
    if loss in ("square", "brier"):
        return oracles.best_square_mix(errors.reshape(-1, errors.shape[2]))[None]
    levels = task.levels.tolist() if loss == "pinball" else [0.5]
    return np.array([oracles.best_pinball_mix(errors[:, lane], level) for lane, level in enumerate(levels)])


def _errors(task: Task, forecasts: Array, outcomes: Array) -> Array:
    truth = outcomes == np.arange(task.width) if task.name == "probability" else outcomes
    errors: Array = forecasts - truth[:, :, None]
    return errors / np.abs(outcomes[:, :, None]) if task.fields["loss"] == "percentage" else errors


def _chances(forecasts: Array, outcomes: Array) -> Array:
    return np.maximum(forecasts[np.arange(len(forecasts)), outcomes[:, 0].astype(np.int64)], FLOOR)


def _median(predictions: Array) -> Array:
    """np.nanmedian is many times slower over a short axis."""
    ordered = np.sort(predictions, axis=2)
    awake = np.count_nonzero(~np.isnan(ordered), axis=2, keepdims=True)
    return (np.take_along_axis(ordered, (awake - 1) // 2, 2) + np.take_along_axis(ordered, awake // 2, 2)) / 2


def _picks(task: Task, votes: Array, outcomes: Array) -> tuple[Array, dict[str, Rival]]:
    found, losses = {}, outcomes
    if task.name == "vote":
        losses = np.where(np.isnan(votes), np.nan, votes != outcomes)
        found["majority"] = Rival(float(np.sum(_majority(votes) != outcomes[:, 0])), {})
    mean = np.nanmean(losses, axis=1, keepdims=True)
    return np.where(np.isnan(losses), mean, losses), {**found, "average_expert": Rival(float(mean.sum()), {})}


def _majority(votes: Array) -> Ints:
    """A tie goes to the earliest label."""
    leaders, most = np.zeros((2, len(votes)), np.int64)
    for label in range(int(np.nanmax(votes)) + 1):
        count = np.count_nonzero(votes == label, axis=1)
        leaders[count > most], most = label, np.maximum(most, count)
    return np.asarray(leaders)


def _portfolios(course: Course, rows: Mask, relatives: Array, fee: float) -> dict[str, Rival]:
    weights = oracles.best_log_mix(relatives)
    book = np.zeros(ledger.size(len(weights)))
    totals = losses_after_fees(course, rows, fee, book, np.tile(weights, (rows.sum(), 1))).sum(axis=0)
    return {
        "even_rebalancing": Rival(totals[ledger.EVEN], {}),
        "buy_and_hold": Rival(totals[ledger.BOUGHT], {}),
        "best_rebalanced": Rival(totals[ledger.LEARNER], _shown(course.table.experts, weights)),
    }


def _shown(names: list[str], weights: Array) -> dict[str, Any]:
    return {"weights": {names[i]: float(weights[i]) for i in np.flatnonzero(weights >= _SMALLEST_SHOWN)}}

"""The field's measures, from the sums of errors that a panel's engine keeps."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from hedgerow.contract.arrays import round_level
from hedgerow.contract.panels import Grouping
from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array, Indexes
from hedgerow.learning.panel import Errors
from hedgerow.tasks.base import nullable
from hedgerow.tasks.blocks import Blocks
from hedgerow.tasks.evidence import counted_breaches


def overall(engine: Engine, task: Blocks) -> dict[str, Any] | None:
    """In the shape of `Overall`. None until some row has an outcome."""
    by_horizon = engine.errors("horizon")
    found = _measures(Errors(by_horizon.data.sum(axis=0, keepdims=True), by_horizon.sizes), task, task.coverages)
    return found.get(0) and found[0] | {"over_series": _over_series(engine.errors("series"), task)}


def groups(engine: Engine, task: Blocks, by: Grouping, names: Sequence[Any] = ()) -> list[dict[str, Any]]:
    """In the shape of `Group`, for those that have an outcome.

    `names` are the engine's series or experts, or the cutoffs that it was given in place of horizons.
    """
    errors = engine.errors("horizon" if by == "cutoff" else by)
    found = _measures(errors, task, () if by == "expert" else task.coverages)  # Only the learner has intervals.
    if by == "series":
        counts = np.concatenate([errors.below, errors.at_or_below, errors.rows], axis=2).astype(int)
        for place, measures in found.items():
            measures |= task.quantile_metrics(partial(_breaches, counts[place], engine.horizons))
    if by != "horizon":
        return [{by: names[place], **measures} for place, measures in found.items()]
    # The engine numbers the horizons as they come, so each is told by the periods that its rows looked ahead.
    horizons = 1 + _ratio(errors.steps[:, 0, 0], errors.rows[:, 0, 0])
    return sorted(({by: round(horizons[place]), **its} for place, its in found.items()), key=itemgetter(by))


def _breaches(counts: Indexes, horizons: int, place: int, level: float) -> dict[str, Any]:
    """A series' outcome is shared by a row of each horizon."""
    below, up_to, rows = counts[place].tolist()
    return counted_breaches(below, up_to, rows, level, together=horizons)


def _over_series(errors: Any, task: Blocks) -> dict[str, Any] | None:
    """In the shape of `OverSeries`. A series in which either loss is 0 has no ratio, and is left out of that mean."""
    errors, levels = errors[np.flatnonzero(errors.rows[:, 0, 0])], [round_level(level) for level in task.keys] or [0.5]
    loss, mean, median = (sums.sum(axis=(1, 2)) for sums in (errors.loss, errors.mean_loss, errors.median_loss))
    if not len(loss):
        return None

    def geometric_mean(ratios: Array) -> float | None:
        return float(np.exp(np.log(ratios[ratios > 0]).mean())) if (ratios > 0).any() else None

    middle = errors[:, levels.index(0.5)] if 0.5 in levels else errors[:0, 0]
    wapes = _ratio(middle.absolute_error[:, 0], middle.absolute_outcome[:, 0])
    return {
        "series": len(loss),
        "relative_to_mean": geometric_mean(_ratio(loss, mean)),
        "relative_to_median": geometric_mean(_ratio(loss, median)),
        "wape": float(np.median(wapes[wapes >= 0])) if (wapes >= 0).any() else None,
        "ahead_of_median": float((loss < median).mean()),
    }


def _measures(errors: Any, task: Blocks, coverages: Sequence[float]) -> dict[int, dict[str, Any]]:
    """By place in `errors`, which is a stack `[group, level]`."""
    places = np.flatnonzero(errors.rows[:, :, 0].any(axis=1))
    errors, levels = errors[places], [round_level(level) for level in task.keys]
    rows, loss = errors.rows[:, :, 0], errors.loss.sum(axis=(1, 2))
    absent = np.full(len(places), np.nan)

    def of_point(sums: Array) -> Array:
        """A mean over the point forecasts, which for quantiles are the medians."""
        if levels and 0.5 not in levels:
            return absent
        level = levels.index(0.5) if levels else 0
        return _ratio(sums[:, level, 0], rows[:, level])

    mean_loss = loss / rows.sum(axis=1)
    columns = {
        "mean_loss": mean_loss,
        "relative_to_mean": _ratio(loss, errors.mean_loss.sum(axis=(1, 2))),
        "relative_to_median": _ratio(loss, errors.median_loss.sum(axis=(1, 2))),
        "mae": of_point(errors.absolute_error),
        "rmse": np.sqrt(of_point(errors.squared_error)),
        "bias": of_point(errors.error),
        "wape": _ratio(of_point(errors.absolute_error), of_point(errors.absolute_outcome)),
        "wis": 2 * mean_loss if levels else absent,
    }
    shares = {str(coverage): _ratio(errors.covered[:, 0, at], rows[:, 0]) for at, coverage in enumerate(coverages)}
    for low, level in reversed(list(enumerate(levels))):
        if level < 0.5 and (opposite := round_level(1 - level)) in levels:
            high = levels.index(opposite)
            inside = _ratio(errors.at_or_below[:, high, 0] - errors.below[:, low, 0], rows[:, low])
            # An expert who left out one bound in some rows has no share that these sums could give.
            shares[str(round_level(1 - 2 * level))] = np.where(rows[:, low] == rows[:, high], inside, np.nan)

    values = {name: nullable(column.tolist()) for name, column in columns.items()}
    held = {name: nullable(column.tolist()) for name, column in shares.items()}
    return {
        place: {
            "rows": int(count),
            **{name: column[at] for name, column in values.items()},
            "coverage": {name: column[at] for name, column in held.items() if column[at] is not None},
        }
        for at, (place, count) in enumerate(zip(places.tolist(), rows.max(axis=1).tolist(), strict=True))
    }


def _ratio(above: Array, below: Array) -> Array:
    return np.asarray(np.divide(above, below, out=np.full(len(above), np.nan), where=below > 0))

"""A panel's whole history, played in memory by the calls that a live job would have made, and its measures.

Live panels order, answer and measure their rows with the same functions, and so agree with backtests.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from hedgerow.contract.arrays import round_level
from hedgerow.contract.panels import Grouping
from hedgerow.errors import InvalidError
from hedgerow.history.tables import Answers, Calendar, Forecasts, Outcomes, with_series_of
from hedgerow.history.tables.table import Floats, Ints, lasts, number_keys
from hedgerow.learning.compiled import nothing
from hedgerow.learning.engine import Engine, RangeError
from hedgerow.learning.fields import Array, Indexes
from hedgerow.learning.panel import Errors
from hedgerow.learning.results import KEYS, OFFSET, Keys, Rounds, Served
from hedgerow.learning.schedule import LEARN, RECALL, SERVE, each
from hedgerow.tasks.base import RowError, nullable
from hedgerow.tasks.blocks import Blocks
from hedgerow.tasks.evidence import counted_breaches
from hedgerow.tasks.setup import Setup


@dataclass(frozen=True)
class Step:
    """First the outcomes are told, in one call, and then the forecasts are served, in another."""

    cutoff: int | None  # None in the last step, which tells what became known after the last cutoff.
    told: Ints  # Rows of the outcomes: for each series and time, the newest value that has just become known.
    served: Ints  # Rows of the forecasts, in the order sent.


def schedule(forecasts: Forecasts, outcomes: Outcomes, delay: int = 0) -> Iterator[Step]:
    """An outcome is known at a cutoff if its time, `delay` periods later, and its `as_of` are not after it."""
    cutoffs, steps = np.unique(forecasts.cutoffs, return_inverse=True)
    known = forecasts.calendar.shift(outcomes.times, delay) if delay else outcomes.times
    due = np.searchsorted(cutoffs, known if outcomes.as_of is None else np.maximum(known, outcomes.as_of))
    newest = lasts(outcomes.series, outcomes.times, due)
    told, served = _split(newest, due[newest], len(cutoffs) + 1), _split(np.arange(len(steps)), steps, len(cutoffs) + 1)
    return map(Step, [*cutoffs.tolist(), None], told, served)


def _split(rows: Ints, steps: Ints, count: int) -> list[Ints]:
    return np.split(rows[np.argsort(steps, kind="stable")], np.cumsum(np.bincount(steps, minlength=count))[:-1])


def learning_order(times: Ints, cutoffs: Ints, name_ranks: Ints) -> Ints:
    """For the rows that one call's outcomes score, so that the order in which they were sent changes nothing.

    `name_ranks` sort them by the names of their series. Serving needs no order, since it changes no state.
    """
    return np.lexsort((name_ranks, cutoffs, times))


def cutoff_numbers(calendar: Calendar, first_cutoff: int, cutoffs: Ints) -> Ints:
    """The periods since the panel's first cutoff."""
    distinct = np.unique(cutoffs)
    return np.maximum(calendar.count(np.array([first_cutoff]), distinct)[0], 0)[np.searchsorted(distinct, cutoffs)]


@dataclass(frozen=True)
class Turn:
    """What happens at one cutoff, in rows of the forecasts."""

    told: Ints  # The rows that get an outcome, or another one.
    values: Floats
    replay_from: int | None  # The turn that first taught the oldest of the revised rows.
    learned: Ints
    served: Ints


def turns_of(forecasts: Forecasts, outcomes: Outcomes, delay: int) -> list[Turn]:
    """They are the same for every algorithm."""
    outcomes = with_series_of(forecasts, outcomes)
    both = (np.concatenate(pair) for pair in ((forecasts.series, outcomes.series), (forecasts.times, outcomes.times)))
    row_keys, outcome_keys = np.split(number_keys(*both)[1], [len(forecasts)])
    by_key = np.argsort(row_keys, kind="stable")
    starts, stops = (np.searchsorted(row_keys[by_key], outcome_keys, side) for side in ("left", "right"))

    turns, known, taught = [], np.full(len(forecasts), np.nan), np.full(len(forecasts), -1)
    for number, step in enumerate(schedule(forecasts, outcomes, delay)):
        counts = stops[step.told] - starts[step.told]
        rows = by_key[np.arange(counts.sum()) + np.repeat(stops[step.told] - np.cumsum(counts), counts)]
        values = np.repeat(outcomes.values[step.told], counts)
        changed = values != known[rows]
        rows, values = rows[changed], values[changed]
        new, revised = rows[taught[rows] < 0], rows[taught[rows] >= 0]
        known[rows], taught[new] = values, number
        learned = new[learning_order(forecasts.times[new], forecasts.cutoffs[new], forecasts.series[new])]
        replay_from = int(taught[revised].min()) if len(revised) else None
        turns.append(Turn(rows, values, replay_from, learned, step.served))
    return turns


def play(
    forecasts: Forecasts, turns: list[Turn], setup: Setup, check: Callable[[], None] = nothing
) -> tuple[Engine, Rounds]:
    """The engine after the last turn, and the rows with what they were served with and what they scored.

    `check` is called at each turn.

    A revision is replayed from the turn that taught the old value. What was served since then stays as it is.
    Raises a `RowError` at a loss outside the range that the algorithm needs.
    """
    engine, count = setup.start(), len(forecasts)
    keys = _engine_keys(forecasts)
    rounds = engine.new_rounds(np.arange(count + 1), forecasts.predictions, np.full((count, 1), np.nan), keys=keys)
    # A copy of the engine is kept only while some later replay starts from it.
    last_replays = {turn.replay_from: number for number, turn in enumerate(turns)}
    checkpoints: dict[int, Engine] = {}
    for number, turn in enumerate(turns):
        check()
        rounds.outcomes[turn.told, 0] = turn.values
        first = number
        if turn.replay_from is not None:
            first, engine = turn.replay_from, checkpoints.pop(turn.replay_from)
        for at in range(first, number + 1):
            if last_replays.get(at, -1) > number:
                checkpoints[at] = engine.copy()
            try:
                engine.play(each(LEARN, turns[at].learned), rounds)
            except RangeError as error:
                raise setup.task.out_of_range(error, setup.algorithm.name) from None
            engine.play(each(SERVE if at == number else RECALL, turns[at].served), rounds)
    return engine, rounds


def _engine_keys(forecasts: Forecasts) -> Keys:
    cutoffs, places, counts = np.unique(forecasts.cutoffs, return_inverse=True, return_counts=True)
    keys = np.zeros(len(forecasts), KEYS)
    keys["series"], keys["cutoff_rows"] = forecasts.series, counts[places]
    keys["cutoff"] = cutoff_numbers(forecasts.calendar, cutoffs[0], forecasts.cutoffs)
    keys["period"] = keys["cutoff"] + forecasts.horizons - 1
    # The horizons are numbered as a live panel would meet them, so that a far one costs no more than a near one.
    horizons, which = np.unique(forecasts.horizons, return_inverse=True)
    first_met = np.full(len(horizons), len(cutoffs))
    np.minimum.at(first_met, which, places)
    keys["horizon"] = np.argsort(np.argsort(first_met, kind="stable"))[which]
    return keys


def located(error: RowError, forecasts: Forecasts) -> InvalidError:
    return error.worded(forecasts.experts, f"Row {forecasts.lines[error.row]} ({forecasts.describe(error.row)})")


def answers_of(setup: Setup, experts: list[str], predictions: Floats, served: Served, with_weights: bool) -> Answers:
    """What was served, as it is written beside the keys."""
    task, actions = setup.task, served.actions[:, :, 0]
    assert isinstance(task, Blocks)
    offsets = None
    if with_weights and setup.design.flags & OFFSET:
        offsets = actions - np.einsum("rle,rle->rl", np.nan_to_num(predictions), served.weights)
    return Answers(
        actions=actions,
        levels=task.keys or None,
        numbers=task.interval_columns(served),
        offsets=offsets,
        weights=served.weights.mean(axis=1) if with_weights else None,
        experts=experts,
    )


# The measures, from the sums of errors that the engine keeps


def overall_measures(engine: Engine, task: Blocks) -> dict[str, Any] | None:
    """In the shape of `Overall`. None until some row has an outcome."""
    by_horizon = engine.errors("horizon")
    found = _measures(Errors(by_horizon.data.sum(axis=0, keepdims=True), by_horizon.sizes), task, task.coverages)
    return found.get(0) and found[0] | {"over_series": _over_series(engine.errors("series"), task)}


def measures_by(engine: Engine, task: Blocks, by: Grouping, names: Sequence[Any] = ()) -> list[dict[str, Any]]:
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

"""Play a panel's whole history in memory, with the calls that a live job would have made."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hedgerow.errors import InvalidError
from hedgerow.history.panels.order import cutoff_numbers, learning_order
from hedgerow.history.panels.schedule import schedule
from hedgerow.history.tables import Answers, Forecasts, Outcomes, with_series_of
from hedgerow.history.tables.table import Floats, Ints, number_keys
from hedgerow.learning.compiled import nothing
from hedgerow.learning.engine import Engine, RangeError
from hedgerow.learning.results import KEYS, OFFSET, Keys, Rounds, Served
from hedgerow.learning.schedule import LEARN, RECALL, SERVE, each
from hedgerow.tasks.base import RowError
from hedgerow.tasks.blocks import Blocks
from hedgerow.tasks.setup import Setup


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

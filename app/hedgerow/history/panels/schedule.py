"""The calls that a live job would have made, cutoff by cutoff. Backtests and uploads both play them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hedgerow.history.tables import Forecasts, Outcomes
from hedgerow.history.tables.table import Ints, lasts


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

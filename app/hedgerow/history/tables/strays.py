"""Columns of numbers that are no forecasts. Read as an expert, one wrecks the mean that a learner is compared with."""

import re
from collections.abc import Sequence

import numpy as np

from hedgerow.errors import InvalidError
from hedgerow.history.tables.grid import quoted
from hedgerow.history.tables.table import Floats, Mask, changes, is_whole

KEY_NAME = re.compile(
    r"t|time|timestamp|date|round|step|period|year|quarter|month|week|weekday|day|hour|minute|arm|.*[ _]id",
    re.IGNORECASE,
)
FEWEST_ROWS = 4
MOST_ROWS = 20_000  # More would change no verdict.
FAR = 3
"""How many times its own size, or the outcome's if that is less, a column may lie to one side of the outcome."""
BEHIND = 1.5
"""A column that lies so far is still an expert if its error is within so many times the least."""


def no_forecast(names: Sequence[str], reason: str, cells: Floats | None = None) -> InvalidError:
    """The refusal of these columns. If the first one's `cells` look like folds or horizons, the advice says so.

    Just leaving such a column out would look ahead.
    """
    advice = "List"
    if cells is not None and is_whole(cells) and len(np.unique(cells)) < len(cells):
        if 1 < changes(cells).sum() <= len(cells) / 2:
            advice = "If it numbers sets of rows that were forecast together, name it as `window`. If not, list"
        elif np.mean(np.diff(cells) == 1) >= 0.5:
            advice = "If it counts steps ahead, rename it 'horizon'. If not, list"
    also = f" The same goes for {quoted(names[1:])}." * (len(names) > 1)
    return InvalidError(
        f"The column {quoted(names[:1])} {reason}.{also} {advice} the experts in `experts`.", column=names[0]
    )


def refuse_keys(columns: Floats, names: Sequence[str], judged: Mask, is_timed: bool) -> None:
    """Whole numbers under a name such as `year` are out of place in every task."""
    for name, cells, is_judged in zip(names, columns, judged, strict=True):
        if is_judged and KEY_NAME.fullmatch(name) and is_whole(cells):
            # Sorted by an hour or a month that comes round again, early rows would learn from late ones.
            as_time = ", which `time` may name" if not is_timed and (np.diff(cells) >= 0).all() else ""
            raise no_forecast([name], f"looks like a time or an id{as_time}", cells)


def refuse_strays(predictions: Floats, outcomes: Floats | None, names: Sequence[str], judged: Mask) -> None:
    """Judges point forecasts, as [rows, experts]. Without outcomes, the trusted experts' median stands in."""
    rows = np.flatnonzero(np.isfinite(predictions[:, ~judged] if outcomes is None else outcomes[:, None]).any(axis=1))
    if len(rows) < FEWEST_ROWS or len(names) < 2:
        return
    rows = rows[np.arange(len(rows)) // 500 % (len(rows) // MOST_ROWS + 1) == 0]  # In runs, to keep their order.
    # A column that is mostly empty is an expert that sleeps.
    dense = np.flatnonzero(np.isfinite(predictions[rows]).sum(axis=0) >= max(len(rows) / 2, FEWEST_ROWS))
    if not judged[dense].any():
        return
    cells, what = predictions[rows][:, dense], "the known experts' forecasts" if outcomes is None else "the outcomes"
    truth = np.nanmedian(predictions[rows][:, ~judged], axis=1) if outcomes is None else outcomes[rows]
    if outcomes is not None and (leaks := [names[leak] for leak in dense[_give_away(cells, truth) & judged[dense]]]):
        raise no_forecast(leaks, "gives the outcome away, being a copy of it or an expert's error")
    if len(strays := dense[_lie_far(cells, truth) & judged[dense]]):
        first = predictions[rows, strays[0]]
        reason = f"is no forecast: its values lie {_span(first)}, and {what} {_span(truth)}"
        raise no_forecast([names[stray] for stray in strays], reason, first)


def _lie_far(cells: Floats, outcomes: Floats) -> Mask:
    """Whether each column lies far off in three rows of four. An expert that goes wild now and then passes."""
    errors = cells - outcomes[:, None]
    low, high = np.nanquantile(errors, [0.25, 0.75], axis=0)
    size = np.minimum(np.nanmedian(np.abs(cells), axis=0), np.abs(outcomes).mean())
    mean_errors = np.nanmean(np.abs(errors), axis=0)
    is_zero = np.nanmax(np.abs(cells), axis=0) == 0  # That is a common benchmark.
    return np.asarray((np.maximum(low, -high) > FAR * size) & ~is_zero & (mean_errors > BEHIND * mean_errors.min()))


def _give_away(cells: Floats, outcomes: Floats) -> Mask:
    """Whether each column is the outcome itself, or its difference from another column, with or without the sign."""
    errors = np.abs(cells - outcomes[:, None])
    mean_errors = np.nanmean(errors, axis=0)
    found = mean_errors == 0
    # An error has the same mean size as the column that holds it, so only the nearest few need comparing.
    ranked = np.argsort(mean_errors)
    sizes: Floats = np.nanmean(np.abs(cells), axis=0)
    for column, rank in enumerate(np.searchsorted(mean_errors[ranked], sizes)):
        nearest = ranked[max(rank - 2, 0) : rank + 2]
        for other in nearest[mean_errors[nearest] < mean_errors[column]]:
            rounding = np.abs(np.abs(cells[:, column]) - errors[:, other])
            found[column] |= np.isfinite(rounding).any() and np.nanmean(rounding) < mean_errors[other] / 50
    return np.asarray(found & (len(np.unique(outcomes)) > 2 * FEWEST_ROWS))


def _span(cells: Floats) -> str:
    low, high = np.nanquantile(cells, [0.05, 0.95])
    return f"about {low:.4g} to {high:.4g}"

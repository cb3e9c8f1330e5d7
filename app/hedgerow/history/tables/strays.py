"""Columns of numbers that are no forecasts: indexes, years, folds, flags, and quantities of another kind.

Read as an expert, such a column wrecks the mean, and any learner then looks good beside it. A poor expert must still
pass, so a column is refused only if it is out of place, does not move with the outcome, and is far behind the others.
"""

import re
from collections.abc import Sequence

import numpy as np

from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.grid import quoted
from hedgerow.history.tables.table import Floats, is_whole

COUNTER_NAME = re.compile(
    r"t|time|timestamp|date|round|step|period|year|quarter|month|week|weekday|day|hour|minute|fold|arm|.*[ _]id",
    re.IGNORECASE,
)
FEWEST_ROWS = 5
FEWEST_ROWS_FOR_CODES = 20
MOST_ROWS = 20_000  # More would change no verdict.
FAR_BEHIND = 5
BEHIND = 1.5
"""How many times the others' error a column may have: one that is out of place, and one that plainly is."""


def no_forecast(names: Sequence[str], reason: str, cells: Floats | None = None) -> InvalidError:
    """`cells` are those of the first column."""
    also = f" The same goes for {quoted(names[1:])}." * (len(names) > 1)
    horizon = " If it counts steps ahead, rename it 'horizon'." if cells is not None and _restarts(cells) else ""
    return InvalidError(
        f"The column {quoted(names[:1])} {reason}.{also}{horizon} If it is no expert's, list it in `ignore`. "
        "If it is one, list it with the other experts in `experts`.",
        column=names[0],
    )


def refuse_counters(columns: Floats, outcomes: Floats | None, names: Sequence[str], is_timed: bool) -> None:
    """Whole numbers under a name such as `year`, and a count of the rows. They are out of place in every task."""
    for name, cells in zip(names, columns, strict=True):
        counts = _counts(cells) and (outcomes is None or not _follows(cells, outcomes))
        if counts or (COUNTER_NAME.fullmatch(name) and is_whole(cells)):
            # Sorted by an hour or a month that comes round again, early rows would learn from late ones.
            may_be_time = not is_timed and (np.diff(cells) >= 0).all()
            options = "`time` or `series`" if may_be_time else "`series`"
            raise no_forecast([name], f"looks like a time or an id, which {options} may name", cells)


def refuse_strangers(predictions: Floats, outcomes: Floats, names: Sequence[str], options: TableOptions) -> None:
    """Judges point forecasts, given as [rows, experts], against the outcomes and each other."""
    rows = np.flatnonzero(np.isfinite(outcomes))
    if options.experts or len(names) < 2 or len(rows) < FEWEST_ROWS:
        return
    if len(rows) > MOST_ROWS:
        rows = rows[np.arange(len(rows)) // 500 % (len(rows) // MOST_ROWS + 1) == 0]  # Runs, to keep their order.
    predictions, outcomes = predictions[rows], outcomes[rows]
    # A column that is mostly empty is an expert that sleeps.
    dense = np.flatnonzero(np.isfinite(predictions).sum(axis=0) >= max(len(rows) / 2, FEWEST_ROWS)).tolist()
    margins = {expert: _margin(*_together(predictions[:, expert], outcomes)) for expert in dense}
    suspects = [expert for expert in dense if margins[expert]]
    if not suspects:
        return
    trusted = np.setdiff1d(np.flatnonzero(np.isfinite(predictions).any(axis=0)), suspects).tolist()
    trusted = trusted or [min(suspects, key=lambda expert: _error(predictions[:, expert], outcomes))]
    awake = np.isfinite(predictions[:, trusted]).any(axis=1)
    predictions, outcomes = predictions[awake], outcomes[awake]
    peers = np.nanmedian(predictions[:, trusted], axis=1)
    strangers = []
    for expert in suspects:
        shared = np.where(np.isfinite(predictions[:, expert]), outcomes, np.nan)
        if margins[expert] == FAR_BEHIND:
            # Among dozens of experts, some are always far behind, and one of them barely moves the mean.
            allowed = max(FAR_BEHIND, len(dense) / 2) * _error(peers, shared)
        else:  # A bias that the experts share is no excuse for a column of codes.
            allowed = BEHIND * _error(peers - np.nanmedian(peers - outcomes), shared)
        if _error(predictions[:, expert], shared) > allowed:
            strangers.append(expert)
    if strangers:
        cells = predictions[:, strangers[0]]
        reason = f"is no forecast of the outcome: its values lie {_span(cells)}, and the outcomes {_span(outcomes)}"
        raise no_forecast([names[expert] for expert in strangers], reason, cells)


def refuse_flags(probabilities: Floats, outcomes: Floats, names: Sequence[str]) -> None:
    """Among probabilities, a column of only 0 and 1 is an expert if it tells something of the outcome."""
    sure = [is_whole(cells) for cells in probabilities.T]
    for expert in np.flatnonzero(sure).tolist() if not all(sure) else ():
        cells, known = _together(probabilities[:, expert], outcomes)
        is_judged = len(cells) >= FEWEST_ROWS_FOR_CODES and np.ptp(cells) > 0 and np.ptp(known) > 0
        if is_judged and _correlation(cells, known) < 2 / np.sqrt(len(cells)):
            raise no_forecast([names[expert]], "looks like a flag: it is only 0 or 1, whatever the outcome")


def _margin(cells: Floats, outcomes: Floats) -> float:
    """How many times the others' error it may have. It is 0 for a column that is not out of place."""
    size, usual = _size(cells), _size(outcomes)
    if np.ptp(outcomes) == 0:
        return 0
    if np.ptp(cells) == 0:  # A constant near the outcomes, or zero, is a common benchmark.
        return FAR_BEHIND * bool(size > 100 * usual or 0 < 100 * size < usual)
    errors = cells - outcomes
    is_one_sided = max((errors > 0).mean(), (errors < 0).mean()) >= 0.9
    is_small = 8 * size < usual
    if not (is_one_sided or is_small or is_whole(cells)):
        return 0
    distance = np.median(np.abs(errors))
    if _follows(cells, outcomes) and distance < 25 * outcomes.std():
        return 0
    if len(cells) >= FEWEST_ROWS_FOR_CODES:
        is_unrelated = not is_whole(outcomes) and _correlation(cells, outcomes) < 0.5
        is_code = is_whole(cells) and (is_unrelated or (_ticks(cells) and not _ticks(outcomes)))
        if is_code or (is_one_sided and 30 * size < usual):
            return BEHIND
    is_far = distance >= np.median(np.maximum(np.abs(cells), np.abs(outcomes))) / 2
    return FAR_BEHIND * bool((is_one_sided and is_far) or is_small)


def _size(cells: Floats) -> float:
    """The upper quartile of the magnitudes, which neither a night of zeros nor a few wild values move."""
    place = 3 * (len(cells) - 1) // 4
    return float(np.partition(np.abs(cells), place)[place])


def _follows(cells: Floats, outcomes: Floats) -> bool:
    """Whether it rises and falls with the outcome, by about as much. A biased expert does."""
    cells, outcomes = _together(cells, outcomes)
    if len(cells) < 2 or not 0 < outcomes.std() / 4 < cells.std() < 4 * outcomes.std():
        return False
    return _correlation(cells, outcomes) > 0.7


def _correlation(first: Floats, second: Floats) -> float:
    return float(np.corrcoef(first, second)[0, 1])


def _together(cells: Floats, outcomes: Floats) -> tuple[Floats, Floats]:
    both = np.isfinite(cells) & np.isfinite(outcomes)
    return cells[both], outcomes[both]


def _error(cells: Floats, outcomes: Floats) -> float:
    errors = np.abs(np.subtract(*_together(cells, outcomes)))
    return float(errors.mean()) if len(errors) else np.inf


def _counts(cells: Floats) -> bool:
    return len(cells) >= 10 and is_whole(cells[:2]) and bool(np.isfinite(cells).all() and (np.diff(cells) == 1).all())


def _ticks(cells: Floats) -> bool:
    """Whether it rises by one fixed step and falls only to start again, as a year, a month or a fold does."""
    steps = np.diff(cells)
    rises = steps[steps > 0]
    return bool(len(rises) > 2 and np.ptp(rises) == 0 and (cells[1:][steps < 0] == cells.min()).all())


def _restarts(cells: Floats) -> bool:
    """Whether it holds 1, 2, 3 and so on, several times over."""
    distinct = np.unique(cells[np.isfinite(cells)])
    is_run = distinct[0] in (0, 1) and distinct[-1] > 1 and (np.diff(distinct) == 1).all()
    return bool(is_run and len(distinct) < len(cells))


def _span(cells: Floats) -> str:
    low, high = np.nanquantile(cells, [0.05, 0.95])
    return f"about {low:.4g} to {high:.4g}"

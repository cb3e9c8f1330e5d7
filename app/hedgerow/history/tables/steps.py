"""Settle a panel's period from its first forecasts, and hold later ones to it.

A period that is too long would give two horizons one number. So the first time is kept as the calendar's origin,
and a later time that lies between two periods is refused.
"""

import numpy as np

from hedgerow.errors import ConflictError, InvalidError
from hedgerow.history.tables.calendar import KINDS, Calendar
from hedgerow.history.tables.table import Ints
from hedgerow.history.tables.times import DAY, HOUR

USUAL_PERIODS = ("1y", "1q", "1mo", "1w", "1b", "1d", "1h", "30min", "15min", "10min", "5min", "1min", "1s")
SET_PERIOD = "Set `period`, such as `1h`, `1d`, `1b` for business days, `1w`, `1mo`, or `1` for whole numbers."


def with_period(calendar: Calendar, period: str | None) -> Calendar:
    """The calendar with the period that the caller states, if any."""
    if period is None:
        return calendar
    if period.isdigit() != (calendar.kind == "number"):
        raise InvalidError(f"`period` is {period}, but the times are {KINDS[calendar.kind]}. {SET_PERIOD}")
    if calendar.period not in (None, period):
        raise ConflictError(
            f"`period` is {period}, but this panel counts its horizons in periods of {calendar.period}. "
            "Leave `period` out, or send the forecasts to a new session."
        )
    stated = calendar.model_copy(update={"period": period, "origin": None})
    stated.check_span(1)
    return stated


def infer_period(calendar: Calendar, series: Ints, cutoffs: Ints | None, times: Ints) -> Calendar:
    """The longest usual period that the times follow. A multiple of it must show in three times in a row."""
    order = np.lexsort((times, series))
    follows = (np.diff(series[order]) == 0) & (np.diff(times[order]) > 0)
    earlier, later = times[order][:-1][follows], times[order][1:][follows]
    steps = _distinct(earlier, later)
    leads = steps if cutoffs is None else _distinct(cutoffs, times)
    usual = ("1",) if calendar.kind == "number" else USUAL_PERIODS
    trials = (calendar.model_copy(update={"period": period}) for period in usual)
    found = next((trial for trial in trials if leads.size and _fits(trial, steps, leads)), None)
    if found is None:
        raise InvalidError(f"The times do not show how long a period is. {SET_PERIOD}")

    counts, (horizons, whole) = found.count(earlier, later)[0], found.count(*leads)
    multiple = int(np.gcd.reduce(np.concatenate([counts, horizons])))
    in_a_row = (counts[:-1] == multiple) & (counts[1:] == multiple) & (later[:-1] == earlier[1:])
    if whole.all() and in_a_row.any():
        size, unit = found.step
        found = found.model_copy(update={"period": f"{size * multiple}{unit}"})
    distinct = np.unique(times)
    in_step = found.count(distinct[:1], distinct)[1].all()  # Not so where weekly series end on different days.
    return found.model_copy(update={"origin": int(distinct[0]) if in_step else None})


def refuse_between_periods(calendar: Calendar, times: Ints, lines: Ints) -> None:
    if calendar.origin is None:
        return
    distinct = np.unique(times)
    between = distinct[~calendar.count(np.array([calendar.origin]), distinct)[1]]
    if len(between):
        row = np.isin(times, between).argmax()
        raise InvalidError(
            f"Row {lines[row]}: the time {calendar.spell_one(times[row])} lies between two periods. The first "
            f"forecasts showed a period of {calendar.period}, from {calendar.spell_one(calendar.origin)}. If that "
            f"is right, set `period` to {calendar.period}. If not, start a new session and set `period` there.",
            row=int(lines[row]),
        )


def _distinct(starts: Ints, ends: Ints) -> Ints:
    """The distinct pairs, as [2, pairs]."""
    firsts, lasts = np.unique(starts), np.unique(ends)
    pairs = np.unique(np.searchsorted(firsts, starts) * len(lasts) + np.searchsorted(lasts, ends))
    return np.array([firsts[pairs // max(len(lasts), 1)], lasts[pairs % max(len(lasts), 1)]])


def _fits(calendar: Calendar, steps: Ints, leads: Ints) -> bool:
    """`steps` run from each time of a series to its next, and `leads` from cutoffs to times."""
    (counts, whole), (horizons, on_time) = calendar.count(*steps), calendar.count(*leads)
    if not (whole & (counts > 0)).all():
        return False
    # Cutoffs may lie between periods, as when days are forecast at 11:00, but then the times must show the period.
    if not ((on_time & (horizons > 0)).all() or (counts == 1).any()):
        return False
    unit = calendar.step[1]
    starts, ends = np.concatenate([steps, leads], axis=1)
    elapsed = calendar.clock(ends) - calendar.clock(starts)
    if unit == "d" and (elapsed % DAY).all():
        raise InvalidError(f"The times may count hours, or days across a clock change. {SET_PERIOD}")
    if unit == "b":
        # Business days show in a step over a weekend, beside a step of one day.
        days = ((elapsed + HOUR) // DAY)[np.concatenate([counts, horizons]) == 1]
        return bool(calendar.count(ends, ends)[1].all() and 3 in days and 1 in days)
    # A lone time 23 minutes after its cutoff does not show a period of one minute.
    return bool(len(counts) or unit not in ("min", "s") or horizons.min() <= 4)

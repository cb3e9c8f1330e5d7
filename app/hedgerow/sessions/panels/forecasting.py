"""Serving a call's forecasts. A row that was sent before gets its first answer."""

import time
from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np

from hedgerow.errors import ConflictError
from hedgerow.history.panels.order import cutoff_numbers
from hedgerow.history.panels.playing import answers_of, located
from hedgerow.history.table_rounds import columns_for
from hedgerow.history.tables import Answers, Forecasts
from hedgerow.history.tables.table import Ints
from hedgerow.learning.fields import Array
from hedgerow.learning.results import Served
from hedgerow.sessions.changes import Change
from hedgerow.sessions.opening import refuse_retired
from hedgerow.sessions.panels.expiry import expire, wait_for
from hedgerow.sessions.panels.log import GROUP, Log, Rows, forecast_type, groups_of, piece_order
from hedgerow.sessions.panels.matching import key_of, look_up
from hedgerow.sessions.panels.pieces import Kind
from hedgerow.sessions.panels.player import Player
from hedgerow.sessions.session import Session
from hedgerow.tasks.base import RowError
from hedgerow.tasks.bounds import check_awake

_NUMBERS_AT_ONCE = 200_000
"""Predictions that are served at a time. Small arrays are reused, where large ones cost a page fault for every page."""


def serve(log: Log, forecasts: Forecasts, with_weights: bool = False, flags: int = 0) -> Answers:
    """The answers are in the order of the rows. `flags` are added to those of the new rows."""
    session = log.session
    try:
        session.task.check_predictions(forecasts.predictions)
    except RowError as error:
        raise located(error, forecasts) from None
    newcomers = _newcomers(session, forecasts)
    names = session.roster.names + newcomers
    predictions = columns_for(forecasts.predictions, forecasts.experts, names)
    series = log.numbers_of(forecasts.series_names, adds=True)[forecasts.series]
    groups, times = groups_of(series), np.unique(forecasts.times).tolist()

    pieces = log.pieces.find(Kind.FORECASTS, groups, times, np.unique(forecasts.cutoffs).tolist())
    stored = log.rows_in(pieces, session.engine.design.sizes(len(names)))
    earlier = look_up((series, forecasts.times, forecasts.cutoffs), (stored.records["series"], *stored[1:]))
    again, new = np.flatnonzero(earlier >= 0), np.flatnonzero(earlier < 0)
    repeated = stored.take(earlier[again])
    _refuse_changed(forecasts, again, predictions[again], repeated, names)
    told, _ = log.outcomes(groups, times)
    for row in new[look_up((series[new], forecasts.times[new]), key_of(told)) >= 0][:1].tolist():
        raise ConflictError(
            f"Row {forecasts.lines[row]} ({forecasts.describe(row)}) forecasts an outcome that the session has "
            "already been told. Leave the row out."
        )

    parts = chain([(again, repeated.served)], _serve_new(log, forecasts, new, series, predictions, newcomers, flags))
    served = _in_order(len(series), parts, with_weights)
    return answers_of(session.spec.setup, names, predictions, served, with_weights)


def _serve_new(
    log: Log, forecasts: Forecasts, new: Ints, series: Ints, predictions: Array, newcomers: list[str], flags: int
) -> Iterator[tuple[Ints, Served]]:
    """Gives the places and the answers of some rows at a time, so that these are stored while the next are served."""
    if not len(new):
        return
    session, head = log.session, log.head
    _refuse_unfit(session, forecasts, new, predictions, newcomers)
    if session.engine.is_bounded:
        try:
            check_awake(session.task, session.roster.names + newcomers, session.bounds, predictions[new])
        except RowError as error:
            error.row = new[error.row]
            raise located(error, forecasts) from None
    if newcomers:
        session.change(Change(session.position, "join", newcomers))
    new = new[piece_order(series[new], forecasts.times[new], forecasts.cutoffs[new])]
    series, times, cutoffs, horizons = (
        series[new],
        forecasts.times[new],
        forecasts.cutoffs[new],
        forecasts.horizons[new] - 1,
    )
    head.layout = forecasts.layout.model_dump(mode="json")
    head.first_cutoff = int(cutoffs.min()) if head.first_cutoff is None else head.first_cutoff
    player, numbers = Player.now(log), cutoff_numbers(forecasts.calendar, head.first_cutoff, cutoffs)
    player.engine.reach(1, int(horizons.max()) + 1)
    count_forecasts(log, cutoffs, numbers, horizons)
    for part in _whole_groups(series, _NUMBERS_AT_ONCE // predictions[0].size):
        records = np.empty(part.stop - part.start, forecast_type(player.engine.sizes))
        records["series"], records["horizon"], records["number"] = series[part], horizons[part], numbers[part]
        records["flags"], records["predictions"] = flags | player.engine.design.flags, predictions[new[part]]
        rows = Rows(records, times[part], cutoffs[part])
        records["actions"], records["weights"], records["intervals"] = served = player.serve(rows)
        log.add_forecasts(rows)
        yield new[part], served
    player.end(log.end_call("forecasts", time.time(), series, times, cutoffs, len(session.roster.names)))
    player.finish()


def count_forecasts(log: Log, cutoffs: Ints, numbers: Ints, horizons: Ints) -> None:
    log.count_cutoffs(cutoffs)
    log.session.opened += len(cutoffs)
    wait_for(log, numbers + horizons, 1)
    expire(log, int(numbers.max()))


def _whole_groups(series: Ints, rows: int) -> Iterator[slice]:
    """Slices of about so many rows, each with all the rows of its groups."""
    groups = series // GROUP
    starts = np.unique(np.searchsorted(groups, groups[:: max(rows, 1)])).tolist()
    return (slice(*span) for span in pairwise([*starts, len(series)]))


def _refuse_unfit(session: Session, forecasts: Forecasts, new: Ints, predictions: Array, newcomers: list[str]) -> None:
    predictions = predictions if len(new) == len(predictions) else predictions[new]
    refuse_retired(session.roster, predictions)


def _newcomers(session: Session, forecasts: Forecasts) -> list[str]:
    """Those who join by being awake in the table."""
    strangers = [place for place, name in enumerate(forecasts.experts) if name not in session.roster.places]
    if strangers and not session.spec.adds_experts:
        raise session.roster.unknown(forecasts.experts[strangers[0]])
    return [forecasts.experts[place] for place in strangers if not np.isnan(forecasts.predictions[:, :, place]).all()]


def _refuse_changed(forecasts: Forecasts, rows: Ints, predictions: Array, first: Rows, names: list[str]) -> None:
    stored = first.records["predictions"]
    for place, _, expert in np.argwhere((predictions != stored) & ~(np.isnan(predictions) & np.isnan(stored)))[:1]:
        raise ConflictError(
            f"Row {forecasts.lines[rows[place]]} ({forecasts.describe(rows[place])}) was already sent with other "
            f"predictions: what was sent for expert {names[expert]!r} differs. Send the same ones to retry, or leave "
            "the row out."
        )


def _in_order(count: int, parts: Iterator[tuple[Ints, Served]], with_weights: bool) -> Served:
    """Each part has the places of its rows. Weights are most of the bytes, and are left out unless wanted."""
    first = next(parts)
    whole = Served(*(np.empty((count, *values.shape[1:])) for values in first[1]))
    for places, served in chain([first], parts):
        whole.actions[places], whole.intervals[places] = served.actions, served.intervals
        if with_weights:
            whole.weights[places] = served.weights
    return whole

"""Serving a call's forecasts. A row that was sent before gets the answer that it got then."""

import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hedgerow.contract.panels import ForecastsQuery
from hedgerow.errors import ConflictError
from hedgerow.history import tables
from hedgerow.history.panels import answers_of, located
from hedgerow.history.table_rounds import columns_for
from hedgerow.history.tables import Answers, Forecasts
from hedgerow.history.tables.table import Ints, Mask
from hedgerow.learning.fields import Array
from hedgerow.learning.results import UPLOADED, Served
from hedgerow.learning.schedule import SERVE
from hedgerow.sessions.changes import Change, of_kind
from hedgerow.sessions.panels.log import Log
from hedgerow.sessions.panels.outcomes import describe
from hedgerow.sessions.panels.pieces import Kind
from hedgerow.sessions.panels.player import Player
from hedgerow.sessions.panels.rows import (
    AMENDS,
    REPLACED,
    VOID,
    Rows,
    Run,
    groups_of,
    look_up,
    piece_order,
    row_type,
    runs_of,
)
from hedgerow.sessions.session import Session
from hedgerow.storage.tables import Piece
from hedgerow.tasks.base import RowError
from hedgerow.tasks.setup import check_awake

RESULTS = np.array(["served", "amended", "repeated", "kept", "outcome_known"], object)
SERVED, AMENDED, REPEATED, KEPT, OUTCOME_KNOWN = range(5)
ROUNDING = 2.0**-22
"""Predictions that differ by no more than this share are the same. It allows for a pass through 32-bit floats."""
_NUMBERS_AT_ONCE = 200_000
"""Predictions that are served at a time. Small arrays are reused, where large ones cost a page fault for every page."""


class Sent(NamedTuple):
    """A call's rows, in the session's terms."""

    table: Forecasts
    series: Ints
    names: list[str]
    """The session's experts, and then those who join with these rows."""
    predictions: Array

    @property
    def key(self) -> tuple[Ints, Ints, Ints]:
        return self.series, self.table.times, self.table.cutoffs


def forecast(log: Log, table: bytes | Path, query: ForecastsQuery, new_file: Callable[[], Path]) -> tuple[Path, Any]:
    """Gives the file with the answer, and what is said beside its rows."""
    task, experts = log.session.task, log.session.roster.names
    forecasts = tables.read_forecasts(table, query, task.name, task.fields.get("levels"), log.layout, experts=experts)
    tables.check_format(forecasts, query.format)
    answers, notes = serve(log, forecasts, query)
    tables.write_answer(forecasts, answers, answer := new_file(), query.format, notes)
    return answer, notes


def forecast_briefly(log: Log, body: bytes, query: ForecastsQuery) -> tuple[bytes, dict[str, Any]] | None:
    session = log.session
    forecasts = tables.short_forecasts(body, query, session.task.fields.get("levels"), log.layout, session.roster.names)
    if forecasts is None:
        return None
    answers, notes = serve(log, forecasts, query)
    return tables.answer_bytes(forecasts, answers, notes), notes


def serve(log: Log, table: Forecasts, query: ForecastsQuery, flags: int = 0) -> tuple[Answers, dict[str, Any]]:
    """Gives the answers in the order of the rows, and what is said beside them. `flags` are those of the new rows."""
    session, start = log.session, log.session.position
    sent, left_out = _read(log, table)
    digest = _digest(sent, query) if query.request_id else ""
    first_try = log.receipt(query.request_id, digest)
    results, served = np.zeros(len(table), np.int8), _unserved(session, sent, query.weights)
    pieces, predictions = pieces_of(log, sent), sent.predictions
    is_known = look_up(sent.key[:2], log.told(*sent.key[:2]).key) >= 0
    if pieces:
        stored = log.rows_in(pieces, session.engine.design.sizes(len(sent.names)))
        versions = _match(log, sent, stored, query, first_try, results, flags, is_known)
    if is_known.any() and query.on_conflict == "refuse" and not first_try:
        _refuse_late_rows(log, sent, is_known & (results == SERVED), flags)
    results[is_known] = OUTCOME_KNOWN
    is_new = results <= AMENDED
    if pieces:
        if first_try:
            is_its_own = (versions >= 0) & (stored.positions[versions] >= first_try[0])
            results[is_its_own], is_new[:] = stored.marked(AMENDS)[versions[is_its_own]], False
        repeated = stored.take(versions[again := np.flatnonzero((versions >= 0) & ~is_new)])
        _put(served, again, repeated.served)
        predictions = predictions.copy()
        predictions[again] = repeated.records["predictions"]
        if len(amended := np.flatnonzero(is_new & (results == AMENDED))):
            sent = _replace_rows(log, sent, pieces, stored, amended, versions[amended], query.reason)
    if not first_try and is_new.any():
        for places, part in _serve_new(log, sent, np.flatnonzero(is_new), results == AMENDED, flags):
            _put(served, places, part)
    if not first_try:
        log.keep_receipt(query.request_id, digest, [start, session.position])

    answers = answers_of(session.spec.setup, sent.names, predictions, served, query.weights)
    said = {"left_out": left_out, "skipped": table.reading.skipped, "warnings": table.reading.warnings}
    notes: dict[str, Any] = {name: note for name, note in said.items() if note}
    if query.on_conflict != "refuse":
        answers = replace(answers, columns={"result": RESULTS[results]})
        notes["counts"] = dict(zip(RESULTS, np.bincount(results, minlength=len(RESULTS)).tolist(), strict=True))
    return answers, notes


def pieces_of(log: Log, sent: Sent) -> list[Piece]:
    """Those that may have one of the keys."""
    _, times, cutoffs = sent.key
    earliest, latest, wanted = int(times.min()), int(times.max()), set(np.unique(cutoffs).tolist())
    found = log.pieces.find(Kind.FORECASTS, "cutoff", min(wanted), max(wanted), groups_of(sent.series), latest)
    return [piece for piece in found if piece.cutoff in wanted and piece.time >= earliest]


def differ(sent: Array, stored: Array) -> Mask:
    """By cell. A number near 0 may be off by the rounding of its row's largest, as a difference of two would be."""
    sizes = np.fmax(np.abs(sent), np.abs(stored))
    allowed = ROUNDING * sizes + ROUNDING**2 * np.fmax.reduce(sizes, axis=(1, 2), keepdims=True)
    return np.asarray((np.abs(sent - stored) > allowed) | (np.isnan(sent) != np.isnan(stored)))


def _read(log: Log, table: Forecasts) -> tuple[Sent, list[str]]:
    """Also gives the retired experts that the table has predictions of."""
    session, roster = log.session, log.session.roster
    try:
        session.task.check_predictions(table.predictions)
    except RowError as error:
        raise located(error, table) from None
    others = [name for name in table.experts if name not in roster.places or name in roster.retired]
    if not session.spec.adds_experts and (strangers := [name for name in others if name not in roster.places]):
        raise roster.unknown(strangers[0])
    awake = [name for name in others if not np.isnan(table.predictions[:, :, table.experts.index(name)]).all()]
    names = roster.names + [name for name in awake if name not in roster.places]
    series = log.numbers_of(table.series_names, adds=True)[table.series]
    sent = Sent(table, series, names, columns_for(table.predictions, table.experts, names))
    return sent, [name for name in awake if name in roster.retired]


def _digest(sent: Sent, query: ForecastsQuery) -> str:
    checksum = zlib.crc32(repr((query.on_conflict, sent.table.experts)).encode())
    for column in (*sent.key, sent.table.predictions):
        checksum = zlib.crc32(np.ascontiguousarray(column).data, checksum)
    return f"{checksum:x}"


def _match(
    log: Log, sent: Sent, stored: Rows, query: ForecastsQuery, first_try: list[int] | None, results: Any, flags: int,
    is_known: Mask,
) -> Ints:  # fmt: skip
    """For each row, the stored one that answers it or that it amends, or -1. Fills in the results of those it finds."""
    if first_try:  # What it met then may have been voided or replaced since.
        visible = np.flatnonzero(stored.positions < first_try[1])
    else:  # A file that has grown must not bring back rows that were voided.
        visible = np.flatnonzero(~stored.marked(REPLACED if flags & UPLOADED else REPLACED | VOID))
    versions = np.append(visible, -1)[look_up(sent.key, tuple(column[visible] for column in stored.key))]
    known = np.flatnonzero(versions >= 0)
    cells = _differing_cells(log.session, sent, known, stored.take(versions[known]))
    differs, is_void = cells.any(axis=(1, 2)), stored.marked(VOID)[versions[known]]
    results[known] = np.where(differs & ~is_void, KEPT, REPEATED)
    if flags & UPLOADED:  # A voided row that the file has mended is new, unless it is too late to serve it.
        results[known[differs & is_void & ~is_known[known]]] = SERVED
    amends = query.on_conflict == "amend" and not first_try
    # Predictions that have been replaced are taken for a late retry, unless a new id shows that they are meant.
    if (results == KEPT).any() and not (amends and query.request_id):
        earlier = np.flatnonzero(stored.marked(REPLACED) & ~stored.marked(VOID))
        rows = look_up(stored.take(earlier).key, sent.key)
        earlier, rows = earlier[is_asked := (rows >= 0) & (results[rows] == KEPT)], rows[is_asked]
        is_same = ~_differing_cells(log.session, sent, rows, stored.take(earlier)).any(axis=(1, 2))
        versions[rows[is_same]], results[rows[is_same]] = earlier[is_same], REPEATED
    differing = np.flatnonzero(results == KEPT)
    if len(differing) and query.on_conflict == "refuse" and not first_try:
        expert = sent.names[cells[np.searchsorted(known, differing[0])].any(axis=0).argmax()]
        raise ConflictError(
            f"{describe(sent.table, differing[0])} was already sent with other predictions: what was sent for expert "
            f"{expert!r} differs. Send the same ones to retry. In a live call, on_conflict=keep gives such rows their "
            "first answer, and on_conflict=amend replaces their predictions.",
            kind="other-predictions",
        )
    if amends:
        results[(results == KEPT) & log.are_awaited(sent.table.times)] = AMENDED
    return versions


def were_retired(session: Session, rows: Rows, names: list[str]) -> Mask:
    """`[row, level, expert]`: who was retired when the row was served."""
    retired = np.zeros(rows.records["predictions"].shape, bool)
    for position in np.unique(rows.positions).tolist() if of_kind(session.changes, "retire") else ():
        for name in session.roster_at(position).retired:
            retired[rows.positions == position, :, names.index(name)] = True
    return retired


def _differing_cells(session: Session, sent: Sent, rows: Ints, stored: Rows) -> Mask:
    """Those that a table need not repeat do not count: a retired expert's, and those that were backfilled."""
    predictions = sent.predictions[rows]
    cells = differ(predictions, stored.records["predictions"])
    cells &= ~(np.isnan(stored.records["weights"]) & np.isnan(predictions))
    cells[:, :, [session.roster.places[name] for name in session.roster.retired]] = False
    return cells & ~were_retired(session, stored, sent.names)


def _refuse_late_rows(log: Log, sent: Sent, is_late: Mask, flags: int) -> None:
    if flags & UPLOADED:  # A file that has grown still has the rows that have been pruned.
        is_late &= sent.table.times >= log.head.pruned_before
    if is_late.any():
        row = int(is_late.argmax())
        raise ConflictError(
            f"{describe(sent.table, row)} forecasts an outcome that the session has already been told. Leave the "
            "row out. In a live call, on_conflict=keep or on_conflict=amend marks such rows and serves the rest. If "
            f"the outcome was sent by mistake, retract it with DELETE …/outcomes.{sent.table.advice_on_known(row)}",
            kind="known-outcome",
        )


def _replace_rows(
    log: Log, sent: Sent, pieces: list[Piece], stored: Rows, rows: Ints, versions: Ints, reason: str | None
) -> Sent:
    """Marks the rows that are amended. The new ones take their horizons, since they take their place in the counts."""
    stored.records["marks"][versions] |= REPLACED
    log.rewrite(pieces, stored, np.isin(np.arange(len(stored.series)), versions))
    log.session.note(Change(log.session.position, "amend", [], reason=reason, after={"rows": len(rows)}))
    horizons = sent.table.horizons.copy()
    horizons[rows] = stored.records["horizon"][versions] + 1
    return sent._replace(table=replace(sent.table, horizons=horizons))


def _serve_new(log: Log, sent: Sent, new: Ints, amends: Mask, flags: int) -> Iterator[tuple[Ints, Served]]:
    """Gives the places and the answers of some rows at a time, so that these are stored while the next are served."""
    session, table, now = log.session, sent.table, time.time()
    predictions = _servable(session, sent, new)
    if newcomers := sent.names[len(session.roster.names) :]:
        session.engine = session.engine.copy()  # A refusal goes back to the old one.
        session.change(Change(session.position, "join", newcomers))
    log.keep_layout(table.layout)
    if len(new) > 1:
        new = new[piece_order(sent.series[new], table.times[new], table.cutoffs[new])]
    series, times, cutoffs, horizons = sent.series[new], table.times[new], table.cutoffs[new], table.horizons[new] - 1
    columns, amends = (series, cutoffs, times, horizons, _numbers(log, cutoffs)), amends[new]
    runs = runs_of(*columns)
    _count(log, runs_of(*(column[~amends] for column in columns)) if amends.any() else runs)
    player = Player.now(log)
    for part, its_runs in _whole_groups(runs, _NUMBERS_AT_ONCE // predictions[0].size):
        records = np.empty(part.stop - part.start, row_type(player.engine.sizes))
        records["flags"], records["marks"] = flags | player.engine.design.flags, amends[part] * AMENDS
        records["horizon"], records["predictions"] = horizons[part], predictions[new[part]]
        rows = Rows(series[part], times[part], cutoffs[part], new, new, new, records)
        served = player.open(SERVE, rows, its_runs, session.position)
        records["actions"], records["weights"], records["intervals"] = served
        log.add_rows(rows, its_runs, now)
        yield new[part], served
    session.position, session.updated_at = session.position + 1, now
    player.finish()


def _servable(session: Session, sent: Sent, new: Ints) -> Array:
    """The predictions without the retired experts'. Refuses a new row that cannot be served from the others'."""
    predictions = sent.predictions
    try:
        if retired := [session.roster.places[name] for name in session.roster.retired]:
            predictions = predictions.copy()
            predictions[:, :, retired] = np.nan
            if (is_empty := np.isnan(np.fmax.reduce(predictions[new], axis=2)).any(axis=1)).any():
                raise RowError("only retired experts have a prediction. Leave the row out", int(is_empty.argmax()))
        if session.engine.is_bounded:
            check_awake(session.task, sent.names, session.bounds, predictions[new])
    except RowError as error:
        error.row = new[error.row]
        raise located(error, sent.table) from None
    return predictions


def _numbers(log: Log, cutoffs: Ints) -> Ints:
    """The periods from the panel's first cutoff. A cutoff that comes in several calls keeps its number."""
    head, distinct = log.head, np.unique(cutoffs)
    head.first_cutoff = int(distinct[0]) if head.first_cutoff is None else head.first_cutoff
    known = [head.progress.cutoffs.get(str(cutoff)) for cutoff in distinct.tolist()]
    counted = distinct if all(known) else log.calendar.count(np.array([head.first_cutoff]), distinct)[0]
    numbers = np.array([counts[2] if counts else number for counts, number in zip(known, counted, strict=True)])
    return numbers[distinct.searchsorted(cutoffs)]


def _count(log: Log, runs: list[Run]) -> None:
    log.head.progress.open(runs)
    log.session.opened += sum([run.rows for run in runs])
    if not log.session.settled:  # The very first call may have had a wrong date.
        log.head.origin = min([log.head.origin, *(run.number for run in runs)])


def _whole_groups(runs: list[Run], rows: int) -> Iterator[tuple[slice, list[Run]]]:
    """Slices of about so many rows, each with all the runs of its groups."""
    first = start = stop = 0
    for place, (run, following) in enumerate(pairwise([*runs, None]), 1):
        stop += run.rows if run else 0
        if following is None or (run and following.group != run.group and stop - start >= rows):
            yield slice(start, stop), runs[first:place]
            first, start = place, stop


def _unserved(session: Session, sent: Sent, with_weights: bool) -> Served:
    """Weights are most of the bytes, and are left out unless wanted."""
    (rows, levels, experts), coverages = sent.predictions.shape, session.engine.sizes.coverages
    shapes = (rows, levels, 1), (rows, levels, experts * with_weights), (rows, coverages, 2)
    return Served(*[np.full(shape, np.nan) for shape in shapes])


def _put(whole: Served, places: Ints, part: Served) -> None:
    for target, values in zip(whole, part, strict=True):
        if target.size:
            target[places] = values

"""A panel in an export: one entry for each piece of forecasts or outcomes, in the order of the calls."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
from pydantic import ValidationError

from hedgerow.contract.export import ExportedForecasts, ExportedOutcomes, ExportedSession
from hedgerow.history.tables import Layout
from hedgerow.learning.results import OFFSET, UPLOADED
from hedgerow.sessions.changes import roster_after
from hedgerow.sessions.panels.forecasting import count_forecasts
from hedgerow.sessions.panels.log import NO_VINTAGE, OUTCOME, Call, Log, Records, Rows, forecast_type, piece_order
from hedgerow.sessions.panels.player import OutOfRangeError, Player
from hedgerow.sessions.session import Session
from hedgerow.tasks.base import RowError

_ROLES = "teaches", "revises", "unmatched"


class DamageError(Exception):
    """What is wrong with an export."""


def exported_head(session: Session) -> dict[str, Any]:
    head = Log(session).head
    return {"layout": head.layout, "first_cutoff": head.first_cutoff, "open": session.pending, "waiting": head.waiting}


def exported_entries(session: Session) -> Iterator[dict[str, Any]]:
    log = Log(session)
    names = np.array(log.names(), object)
    for call in log.calls():
        for group in call.groups:
            entries = _forecasts(log, call, group) if call.kind == "forecasts" else _outcomes(log, call, group)
            for series, entry in entries:
                yield {"position": call.position, "at": call.at, "series": names[series].tolist(), **entry}


def _forecasts(log: Log, call: Call, group: int) -> Iterator[tuple[Any, dict[str, Any]]]:
    for piece in log.forecast_pieces(call, [group]):
        records = log.rows_in([piece], log.session.engine.design.sizes(call.experts)).records
        _, horizon, number, flags, *_ = records[0].item()
        arrays = {name: records[name].ravel().tolist() for name in ("predictions", "actions", "weights", "intervals")}
        keys = {"time": piece.time, "cutoff": piece.cutoff, "horizon": horizon + 1, "cutoff_number": number}
        yield records["series"], {**keys, "uploaded": bool(flags & UPLOADED), "offset": bool(flags & OFFSET), **arrays}


def _outcomes(log: Log, call: Call, group: int) -> Iterator[tuple[Any, dict[str, Any]]]:
    told, positions = log.outcomes([group], call.times)
    told = told[positions == call.position]
    vintages = [None if vintage == NO_VINTAGE else vintage for vintage in told["as_of"].tolist()]
    roles = [_ROLES[role] for role in told["role"].tolist()]
    entry = {"times": told["time"].tolist(), "outcomes": told["value"].tolist(), "as_of": vintages, "roles": roles}
    yield told["series"], entry


def restore(session: Session, header: ExportedSession, entries: Iterable[ExportedForecasts | ExportedOutcomes]) -> None:
    """Writes the log of a session whose changes are known, and learns it."""
    log, session.position = Log(session), 0
    try:
        _write_log(log, header, entries)
        if (session.position, session.opened) != (header.position, header.rounds):
            raise DamageError("rows are missing")
        Player.replayed(log, 0).finish()
    except (RowError, OutOfRangeError):
        raise DamageError("it holds numbers that the session would have refused") from None
    session.updated_at = header.updated_at


def _write_log(log: Log, header: ExportedSession, entries: Iterable[ExportedForecasts | ExportedOutcomes]) -> None:
    session, head = log.session, header.panel
    try:
        log.head.layout = head.layout and Layout.model_validate(head.layout).model_dump(mode="json")
    except ValidationError:
        raise DamageError("its layout is not a panel's") from None
    log.head.first_cutoff = head.first_cutoff
    for position, same in groupby(entries, lambda entry: entry.position):
        call = list(same)
        forecasts = [entry for entry in call if isinstance(entry, ExportedForecasts)]
        if position != session.position or len(forecasts) not in (0, len(call)) or not log.head.layout:
            raise DamageError("its calls are out of order")
        names = [name for entry in call for name in entry.series]
        distinct, places = np.unique(np.array(names, object), return_inverse=True)
        series = log.numbers_of(distinct.tolist(), adds=True)[places]
        experts = len(roster_after(session.spec.roster, (c for c in session.changes if c.position <= position)).names)
        if forecasts:
            rows = _rows(session, forecasts, series, experts)
            count_forecasts(log, rows.cutoffs, rows.records["number"], rows.records["horizon"])
            log.add_forecasts(rows)
            log.end_call("forecasts", call[0].at, series, rows.times, rows.cutoffs, experts)
        else:
            told = _told(session, [entry for entry in call if isinstance(entry, ExportedOutcomes)], series, places)
            log.add_outcomes(told)
            log.end_call("outcomes", call[0].at, series, told["time"], told["time"][:0], experts)
    session.pending, log.head.waiting = head.open, head.waiting


def _rows(session: Session, entries: list[ExportedForecasts], series: Any, experts: int) -> Rows:
    records, counts = (
        np.zeros(len(series), forecast_type(session.engine.design.sizes(experts))),
        [len(e.series) for e in entries],
    )
    for name in ("predictions", "actions", "weights", "intervals"):
        each = records[name][0].size
        if any(len(getattr(entry, name)) != count * each for entry, count in zip(entries, counts, strict=True)):
            raise DamageError(f"its {name} have the wrong length")
        values = np.concatenate([np.array(getattr(entry, name), np.float64) for entry in entries])
        records[name] = values.reshape(records[name].shape)
    keys = [
        (e.time, e.cutoff, e.horizon - 1, e.cutoff_number, UPLOADED * e.uploaded | OFFSET * e.offset) for e in entries
    ]
    times, cutoffs, records["horizon"], records["number"], records["flags"] = np.array(keys).repeat(counts, axis=0).T
    records["series"] = series
    session.task.check_predictions(records["predictions"])
    return Rows(records, times, cutoffs).take(piece_order(series, times, cutoffs))


def _told(session: Session, entries: list[ExportedOutcomes], series: Any, ranks: Any) -> Records:
    if any(
        {len(entry.times), len(entry.outcomes), len(entry.as_of), len(entry.roles)} != {len(entry.series)}
        for entry in entries
    ):
        raise DamageError("its outcomes have the wrong length")
    told = np.zeros(len(series), OUTCOME)
    told["series"], told["rank"] = series, ranks
    told["time"] = [time for entry in entries for time in entry.times]
    told["value"] = [value for entry in entries for value in entry.outcomes]
    told["as_of"] = [NO_VINTAGE if vintage is None else vintage for entry in entries for vintage in entry.as_of]
    told["role"] = [_ROLES.index(role) for entry in entries for role in entry.roles]
    session.task.check_outcomes(told["value"][:, None], True)
    return told

"""A panel in an export: its series, then its forecasts and outcomes in the order of the calls, then what is left."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import groupby
from operator import attrgetter
from typing import Annotated, Any, Literal
from zipfile import BadZipFile

import numpy as np
from pydantic import Field, TypeAdapter

from hedgerow import limits
from hedgerow.contract.base import ListOf, Number, Request
from hedgerow.contract.export import Count, ExportedSession, Finite, Moment
from hedgerow.errors import InvalidError, parse
from hedgerow.history.tables import Layout
from hedgerow.history.tables.table import Ints
from hedgerow.learning.results import OFFSET, UPLOADED
from hedgerow.sessions.panels.log import Head, Log
from hedgerow.sessions.panels.pieces import FIRST, Kind
from hedgerow.sessions.panels.player import OutOfRangeError
from hedgerow.sessions.panels.replay import Replay
from hedgerow.sessions.panels.reports import weigh_all_series
from hedgerow.sessions.panels.rows import (
    AMENDS,
    BACKFILLED,
    NO_VINTAGE,
    REPLACED,
    VOID,
    Rows,
    Told,
    piece_order,
    row_type,
)
from hedgerow.sessions.session import Session
from hedgerow.storage.tables import Piece
from hedgerow.tasks.base import RowError

Time = Annotated[int, Field(ge=FIRST, lt=2**63)]
"""A whole number, or microseconds since 1970."""
_ROLES = "teaches", "revises", "unmatched", "retracted"
_MARKS = {"void": VOID, "replaced": REPLACED, "amends": AMENDS}
_ARRAYS = "predictions", "actions", "weights", "intervals"
_WORKED_OUT = "series", "span", "progress", "checkpoints"
"""The fields of the head that an import finds for itself."""
_NAMES_A_LINE = 10_000


class DamageError(Exception):
    """What is wrong with an export."""


class _Names(Request):
    names: ListOf[str]


class _Call(Request):
    position: Count
    at: Moment
    series: ListOf[str] = Field(min_length=1)


class _Forecasts(_Call):
    time: Time
    cutoff: Time
    horizon: int = Field(ge=1, le=limits.PANEL_HORIZON)
    cutoff_number: int = Field(gt=-(2**62), lt=2**62)
    uploaded: bool
    offset: bool
    predictions: ListOf[Number | None]
    actions: ListOf[Finite]
    weights: ListOf[Finite | None]
    intervals: ListOf[Finite]
    void: ListOf[Count] = Field([])
    replaced: ListOf[Count] = Field([])
    amends: ListOf[Count] = Field([])


class _Outcomes(_Call):
    times: ListOf[Time]
    outcomes: ListOf[Number]
    as_of: ListOf[Time | None]
    roles: ListOf[Literal["teaches", "revises", "unmatched", "retracted"]]


class _Piece(Request):
    """One that is kept as it is stored: a receipt, or what stands in for the rows that were pruned."""

    kind: Literal["RECEIPT", "PRUNED", "MEMOS", "SERIES", "CHECKPOINT"]
    heading: Annotated[ListOf[Time], Field(min_length=7, max_length=7)]
    data: str


def exported_head(session: Session) -> dict[str, Any]:
    return _facts_of(vars(Log(session).head))


def _facts_of(head: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in head.items() if name not in _WORKED_OUT}


def exported_entries(session: Session) -> Iterator[dict[str, Any]]:
    log = Log(session)
    names = np.array(log.names(), object)
    yield from (
        {"names": names[start : start + _NAMES_A_LINE].tolist()} for start in range(0, len(names), _NAMES_A_LINE)
    )
    for position, pieces in merge(log.calls(Kind.FORECASTS), log.calls(Kind.OUTCOMES), key=lambda call: call[0]):
        pieces.sort(key=attrgetter("group", "cutoff", "time"))
        for series, entry in (_forecasts if pieces[0].kind == Kind.FORECASTS else _outcomes)(log, pieces):
            yield {"position": position, "at": pieces[0].at, "series": names[series].tolist(), **entry}
    kept = [*log.pieces.find(Kind.RECEIPT), *log.pieces.find(Kind.PRUNED)]
    if log.head.cut:
        caches = (piece for kind in (Kind.MEMOS, Kind.SERIES, Kind.CHECKPOINT) for piece in log.pieces.find(kind))
        kept += sorted(piece for piece in caches if piece.key <= log.head.checkpoints[0][1])
    for piece in kept:
        yield {
            "kind": Kind(piece.kind).name,
            "heading": piece[2:9],
            "data": b64encode(*log.pieces.load([piece])).decode(),
        }


def _forecasts(log: Log, pieces: list[Piece]) -> Iterator[tuple[Ints, dict[str, Any]]]:
    for piece in pieces:
        rows, stop = log.rows_in([piece], log.session.engine.design.sizes(piece.experts)), 0
        for run in rows.runs():
            some = rows.take(slice(stop, stop := stop + run.rows))
            flags, marks = some.records["flags"][0], {name: some.marked(mark) for name, mark in _MARKS.items()}
            entry = {"time": run.time, "cutoff": run.cutoff, "horizon": run.horizon + 1, "cutoff_number": run.number}
            entry |= {"uploaded": bool(flags & UPLOADED), "offset": bool(flags & OFFSET)}
            entry |= {name: some.records[name].ravel().tolist() for name in _ARRAYS}
            yield some.series, entry | {name: np.flatnonzero(has).tolist() for name, has in marks.items() if has.any()}


def _outcomes(log: Log, pieces: list[Piece]) -> Iterator[tuple[Ints, dict[str, Any]]]:
    for _, of_group in groupby(pieces, attrgetter("group")):
        told = log.told_in(list(of_group))
        vintages = [None if vintage == NO_VINTAGE else vintage for vintage in told.vintages.tolist()]
        entry = {"times": told.times.tolist(), "outcomes": told.values.tolist(), "as_of": vintages}
        yield told.series, entry | {"roles": [_ROLES[role] for role in told.roles.tolist()]}


def restore(session: Session, header: ExportedSession, entries: Iterable[Any]) -> None:
    """Writes the log of a session whose changes are known, and learns it."""
    log = Log(session)
    try:
        head = log.head = TypeAdapter(Head).validate_python(_facts_of(header.panel))
        if head.layout is not None:
            log.keep_layout(Layout.model_validate(head.layout))
        calls = _write_log(log, (_entry(entry, f"rounds.{place}") for place, entry in enumerate(entries)))
        session.opened += head.pruned + head.erased
        if session.opened != header.rounds or session.position > header.position or calls + head.cut < header.position:
            raise DamageError("rows are missing")
        session.position = header.position
        Replay.before(log, 0).run_to().finish()
        if session.engine.sizes.experts != len(session.roster.names):
            raise DamageError("its state is for other experts")
        weigh_all_series(session)
    except (RowError, OutOfRangeError):
        raise DamageError("it holds numbers that the session would have refused") from None
    except (ValueError, LookupError, TypeError, OverflowError, BadZipFile):
        raise DamageError("its parts do not fit together") from None
    session.updated_at = header.updated_at


def _entry(given: Any, where: str) -> Any:
    models: dict[str, type[Request]] = {"names": _Names, "kind": _Piece, "outcomes": _Outcomes}
    try:
        return parse(
            next((models[name] for name in models if type(given) is dict and name in given), _Forecasts), given
        )
    except InvalidError as error:
        raise InvalidError(f"{where}: {error.detail}") from None


def _write_log(log: Log, entries: Iterable[Any]) -> int:
    """Gives the number of calls."""
    session, session.position, calls = log.session, 0, 0
    for (model, position), same in groupby(entries, lambda entry: (type(entry), getattr(entry, "position", None))):
        if model is _Names:
            log.numbers_of(list(dict.fromkeys(name for entry in same for name in entry.names)), adds=True)
        elif model is _Piece:
            for entry in same:
                _add_piece(log, entry)
        else:
            call: list[Any] = list(same)
            if position is None or position < session.position or not log.layout:
                raise DamageError("its calls are out of order")
            distinct, places = np.unique(
                np.array([n for entry in call for n in entry.series], object), return_inverse=True
            )
            series, session.position = log.numbers_of(distinct.tolist(), adds=True)[places], position
            if model is _Forecasts:
                rows = _rows(session, call, series)
                session.opened += int(np.count_nonzero(~rows.marked(AMENDS)))
                log.add_rows(rows, rows.runs(), call[0].at)
            else:
                log.add_told(_told(session, call, series), call[0].at)
            session.position, calls = position + 1, calls + 1
    return calls


def _add_piece(log: Log, entry: _Piece) -> None:
    kind, (group, first_time, time, cutoff, position, number, experts) = Kind[entry.kind], entry.heading
    if not (0 <= group < limits.PANEL_SERIES and 0 <= experts <= len(log.session.roster.names)):
        raise DamageError("its state is for other series or experts")
    data = b64decode(entry.data, validate=True)
    piece = log.pieces.add(kind, data, group, (first_time, time), cutoff, position, number, experts)
    log.head.widen((first_time, time))
    log.head.checkpoints += [[position, piece.key, piece.size]] * (kind == Kind.CHECKPOINT)


def _rows(session: Session, entries: list[_Forecasts], series: Ints) -> Rows:
    """Entries may differ in width, since a repair stores its rows with every expert that has joined."""
    counts, levels = [len(entry.series) for entry in entries], session.engine.sizes.levels
    widths = [len(entry.predictions) // (count * levels) for entry, count in zip(entries, counts, strict=True)]
    if not len(session.spec.roster.names) <= min(widths) <= max(widths) <= len(session.roster.names):
        raise DamageError("its predictions have the wrong length")
    records, stop = np.zeros(len(series), row_type(session.engine.design.sizes(max(widths)))), 0
    records["predictions"] = np.nan
    for entry, count, experts in zip(entries, counts, widths, strict=True):
        some = records[stop : (stop := stop + count)]
        for name in _ARRAYS:
            target = some[name][..., :experts] if name in ("predictions", "weights") else some[name]
            if len(getattr(entry, name)) != target.size:
                raise DamageError(f"its {name} have the wrong length")
            target[...] = np.array(getattr(entry, name), np.float64).reshape(target.shape)
        some["horizon"], some["flags"] = entry.horizon - 1, UPLOADED * entry.uploaded | OFFSET * entry.offset
        for name, mark in _MARKS.items():
            some["marks"][getattr(entry, name)] |= mark
    records["marks"][np.isnan(records["weights"]).any(axis=(1, 2))] |= BACKFILLED
    session.task.check_predictions(records["predictions"])
    times, cutoffs, numbers = np.array([(e.time, e.cutoff, e.cutoff_number) for e in entries]).repeat(counts, axis=0).T
    return Rows(series, times, cutoffs, numbers, series, series, records).take(piece_order(series, times, cutoffs))


def _told(session: Session, entries: list[_Outcomes], series: Ints) -> Told:
    if any({len(e.times), len(e.outcomes), len(e.as_of), len(e.roles)} != {len(e.series)} for e in entries):
        raise DamageError("its outcomes have the wrong length")
    times = np.array([time for entry in entries for time in entry.times], np.int64)
    values = np.array([value for entry in entries for value in entry.outcomes], np.float64)
    vintages = np.array([NO_VINTAGE if vintage is None else vintage for entry in entries for vintage in entry.as_of])
    roles = np.array([_ROLES.index(role) for entry in entries for role in entry.roles])
    session.task.check_outcomes(values[:, None], True)
    return Told(series, times, vintages, values, roles, series, series)

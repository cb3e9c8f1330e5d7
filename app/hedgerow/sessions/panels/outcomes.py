"""Taking a call's outcomes: new ones are learned at once, and revised ones by one replay."""

import time
import zlib
from pathlib import Path

import numpy as np

from hedgerow.contract.panels import OutcomesQuery
from hedgerow.history import tables
from hedgerow.history.tables import Forecasts, Outcomes
from hedgerow.history.tables.table import Ints, Mask, lasts
from hedgerow.sessions.changes import Change
from hedgerow.sessions.panels.log import Log
from hedgerow.sessions.panels.pieces import LAST
from hedgerow.sessions.panels.player import OutOfRangeError, Player
from hedgerow.sessions.panels.replay import Replay
from hedgerow.sessions.panels.rows import NO_VINTAGE, REVISES, TEACHES, UNMATCHED, Told, look_up
from hedgerow.tasks.base import RowError


def tell(log: Log, table: bytes | Path, query: OutcomesQuery) -> dict[str, int]:
    return observe(log, tables.read_outcomes(table, query, log.layout), query)


def tell_briefly(log: Log, body: bytes, query: OutcomesQuery) -> dict[str, int] | None:
    outcomes = tables.short_outcomes(body, query, log.layout)
    return None if outcomes is None else observe(log, outcomes, query)


def observe(log: Log, outcomes: Outcomes, query: OutcomesQuery) -> dict[str, int]:
    session = log.session
    as_of = NO_VINTAGE if query.as_of is None else outcomes.calendar.parse(query.as_of, "as_of", any_zone=True)
    sent = as_told(log, outcomes, as_of)
    digest = f"{zlib.crc32(b''.join([column.tobytes() for column in sent[:4]])):x}" if query.request_id else ""
    if first := log.receipt(query.request_id, digest):
        return dict(first)
    try:
        session.task.check_outcomes(outcomes.values[:, None], False)
        counts = _observe(log, outcomes, sent)
    except RowError as error:
        raise error.worded(session.roster.names, describe(outcomes, error.row)) from None
    except OutOfRangeError as error:
        row = int(((sent.series == error.series) & (sent.times == error.time)).argmax())
        fault = session.task.out_of_range(error.cause, session.engine.design.algorithm.name)
        raise fault.worded(session.roster.names, describe(outcomes, row)) from None
    if query.reason and counts["revised"]:
        session.note(
            Change(session.position, "correct", [], reason=query.reason, after={"outcomes": counts["revised"]})
        )
    log.keep_receipt(query.request_id, digest, counts)
    return counts


def describe(table: Forecasts | Outcomes, row: int) -> str:
    return f"Row {table.lines[row]} ({table.describe(row)})"


def as_told(log: Log, outcomes: Outcomes, as_of: int = NO_VINTAGE) -> Told:
    """`as_of` is the vintage of rows that have none of their own."""
    series, count = log.numbers_of(outcomes.series_names, adds=True)[outcomes.series], len(outcomes)
    vintages = np.full(count, as_of) if outcomes.as_of is None else outcomes.as_of.copy()
    return Told(series, outcomes.times, vintages, outcomes.values, np.full(count, UNMATCHED), series, series)


def newest_of(sent: Told, standing: Told) -> Mask:
    """Which values would be in force once they are told. One that has no vintage replaces any other, and takes its."""
    is_newest = np.zeros(len(sent.series), bool)
    is_newest[lasts(*sent.key) if len(is_newest) > 1 else ...] = True
    if len(standing.series):
        old_vintages = standing.at("vintages", sent.key, NO_VINTAGE)
        np.copyto(sent.vintages, old_vintages, where=sent.vintages == NO_VINTAGE)
        is_newest &= sent.vintages >= old_vintages
    return is_newest


def _observe(log: Log, outcomes: Outcomes, sent: Told) -> dict[str, int]:
    session, told, now = log.session, log.told(*sent.key), time.time()
    standing, pieces_before = told.in_force(), log.pieces.count
    is_newest, is_kept = newest_of(sent, standing), np.ones(len(outcomes), bool)
    is_matched, is_revised = ~is_kept, ~is_kept
    if len(told.series):
        taught_at = told.taught_at(sent.key)
        is_matched, differs = taught_at < LAST, sent.values != standing.at("values", sent.key, np.nan)
        is_revised, is_later = is_newest & is_matched & differs, sent.vintages > standing.at("vintages", sent.key, 0)
        is_kept = np.where(is_newest, differs | is_later, look_up(_whole(sent), _whole(told)) < 0)
        sent.roles[is_matched] = REVISES
        if (is_pruned := is_revised & (taught_at < log.head.cut)).any():
            raise log.refuse_before_cut(f"{describe(outcomes, int(is_pruned.argmax()))} revises an outcome")
    # An outcome that is known may still teach, if its rows had expired when it first came and are open again.
    is_due = is_newest & ~is_matched & log.are_awaited(sent.times)
    if (is_certain := is_kept & ~is_due).any():
        log.add_told(sent.take(is_certain), now)
    revised = int(np.count_nonzero(is_revised))
    player = Replay.before(log, int(taught_at[is_revised].min())).run_to() if revised else Player.now(log)
    due = is_due.nonzero()[0]
    learned = due[player.learn(sent.take(due), outcomes.series[due], session.position)] if len(due) else due
    sent.roles[learned], is_kept[learned], is_matched[learned] = TEACHES, True, True
    if is_kept.any():
        log.keep_layout(outcomes.layout)
        log.add_told(sent.take(is_kept & is_due), now)
        session.position, session.updated_at = session.position + 1, now
        session.corrections += revised
    if log.pieces.count != pieces_before:
        player.finish()
    if outcomes.as_of is not None:  # The earlier vintages of a key that has just taught.
        is_matched |= look_up(sent.key, sent.take(learned).key) >= 0
    new, unmatched = len(learned), len(is_matched) - int(np.count_nonzero(is_matched))
    return {
        "new": new,
        "revised": revised,
        "unchanged": len(outcomes) - new - revised - unmatched,
        "unmatched": unmatched,
    }


def _whole(told: Told) -> tuple[Ints, ...]:
    return *told.key, told.vintages, told.values.view(np.int64)

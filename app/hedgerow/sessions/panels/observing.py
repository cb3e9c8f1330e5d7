"""Taking a call's outcomes: new ones are learned at once, and revised ones by one replay."""

import time

import numpy as np

from hedgerow.history.tables import Outcomes
from hedgerow.history.tables.table import Ints, Mask, changes
from hedgerow.sessions.panels.expiry import have_expired, wait_for
from hedgerow.sessions.panels.log import NO_VINTAGE, OUTCOME, REVISES, TEACHES, UNMATCHED, Log, Records, groups_of
from hedgerow.sessions.panels.matching import in_force, key_of, look_up
from hedgerow.sessions.panels.player import OutOfRangeError, Player
from hedgerow.tasks.base import RowError


def observe(log: Log, outcomes: Outcomes, as_of: int | None = None) -> dict[str, int]:
    """`as_of` is the vintage of the rows that have none of their own."""
    session = log.session
    sent = np.zeros(len(outcomes), OUTCOME)
    sent["series"], sent["rank"] = log.numbers_of(outcomes.series_names, adds=True)[outcomes.series], outcomes.series
    sent["time"], sent["value"] = outcomes.times, outcomes.values
    sent["as_of"] = outcomes.as_of if outcomes.as_of is not None else NO_VINTAGE if as_of is None else as_of
    try:
        session.task.check_outcomes(outcomes.values[:, None], False)
        return _observe(log, outcomes, sent)
    except RowError as error:
        row, fault = error.row, error
    except OutOfRangeError as error:
        row = int(((sent["series"] == error.series) & (sent["time"] == error.time)).argmax())
        fault = session.task.out_of_range(error.cause, session.engine.design.algorithm.name)
    raise fault.worded(session.roster.names, f"Row {outcomes.lines[row]} ({outcomes.describe(row)})")


def _observe(log: Log, outcomes: Outcomes, sent: Records) -> dict[str, int]:
    session = log.session
    told, positions = log.outcomes(groups_of(sent["series"]), np.unique(sent["time"]).tolist())
    taught, standing = told["role"] == TEACHES, in_force(told)
    taught_at = _values_at(positions[taught], look_up(key_of(sent), key_of(told[taught])), -1)
    before = look_up(key_of(sent), key_of(standing))
    old_value, old_vintage = (
        _values_at(standing["value"], before, np.nan),
        _values_at(standing["as_of"], before, NO_VINTAGE),
    )
    # A value that comes with no vintage replaces any other.
    sent["as_of"] = np.where(sent["as_of"] == NO_VINTAGE, old_vintage, sent["as_of"])

    is_newest = np.roll(changes(*key_of(sent)), -1) & (sent["as_of"] >= old_vintage)
    is_new, is_revised = is_newest & (before < 0), is_newest & (taught_at >= 0) & (sent["value"] != old_value)
    is_kept = np.where(
        is_newest, (sent["value"] != old_value) | (sent["as_of"] > old_vintage), look_up(_whole(sent), _whole(told)) < 0
    )
    sent["role"] = np.where(taught_at >= 0, REVISES, UNMATCHED)
    is_matched = taught_at >= 0
    if is_kept.any():
        log.head.layout = outcomes.layout.model_dump(mode="json")
        # Where a key has several vintages in this call, the newest is added last, and so is the one in force.
        log.add_outcomes(sent[is_kept & ~is_new])
        player = Player.replayed(log, int(taught_at[is_revised].min())) if is_revised.any() else Player.now(log)
        session.corrections += int(is_revised.sum())
        learned = _learn(log, player, sent, is_new)
        is_matched |= look_up(key_of(sent), key_of(sent[learned])) >= 0
        log.add_outcomes(sent[is_new])
        kept = sent[is_kept]
        player.end(
            log.end_call(
                "outcomes", time.time(), kept["series"], kept["time"], kept["time"][:0], len(session.roster.names)
            )
        )
        player.finish()
    new, revised, unmatched = (int(mask.sum()) for mask in (is_new & is_matched, is_revised, ~is_matched))
    return {"new": new, "revised": revised, "unchanged": len(sent) - new - revised - unmatched, "unmatched": unmatched}


def _learn(log: Log, player: Player, sent: Records, is_new: Mask) -> Ints:
    """Gives the outcomes that taught a forecast, and marks them so."""
    due = np.flatnonzero(is_new & ~have_expired(log, sent["time"]))
    is_matched, periods = player.learn(sent[due], log.session.position)
    sent["role"][due[is_matched]] = TEACHES
    wait_for(log, periods, -1)
    return due[is_matched]


def _values_at(values: Ints, rows: Ints, absent: float) -> Ints:
    return np.append(values, absent)[rows]


def _whole(outcomes: Records) -> tuple[Ints, ...]:
    return *key_of(outcomes), outcomes["as_of"], outcomes["value"].view(np.int64)

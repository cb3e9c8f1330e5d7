"""Learning from a table of past rounds, exactly as if they had been played live: all of it or none."""

import hashlib
import re
import time
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from itertools import pairwise, repeat
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from hedgerow import limits
from hedgerow.contract.tables import HistoryOptions, Reading
from hedgerow.errors import ConflictError, InvalidError, TooLargeError
from hedgerow.history.course import Course, columns_for, locate, with_accounts
from hedgerow.history.tables import read_tables
from hedgerow.learning import kernel
from hedgerow.learning.jit import Array, Indexes
from hedgerow.learning.kernel import KINDS
from hedgerow.learning.learner import Learner, resize_served
from hedgerow.learning.tape import Tape, resize
from hedgerow.learning.task import GAINS, RowError, Task
from hedgerow.sessions import stored, views
from hedgerow.sessions.lease import STAGE_BYTES, Lease
from hedgerow.sessions.opening import refuse_retired
from hedgerow.sessions.round import CHECKPOINT_EVERY, OPEN, SETTLED, VOID, Checkpoint
from hedgerow.sessions.session import Change, Reply, Session
from hedgerow.storage.store import Row
from hedgerow.storage.tables import SPAN

_NEVER = np.iinfo(np.int64).max


class Upload:
    """A table, read and checked for a task."""

    def __init__(self, path: Path, options: HistoryOptions, task: Task) -> None:
        tables, reading = read_tables(path, options, task.name, task.fields.get("labels"), task.fields.get("levels"))
        if len(tables) > 1:
            raise InvalidError(f"The table has {len(tables)} series, and a session learns one. Upload each to its own.")
        if options.gains and "gains" not in task.settled_with:
            raise InvalidError(f"gains: a {task.name} session is not settled with gains.")
        if task.fields.get("gain_range") and not options.gains:
            raise InvalidError("gains: the session has a gain_range, but the table would be read as losses. Set gains.")
        table = replace(tables[0], outcomes=0 - tables[0].outcomes) if options.gains else tables[0]
        self.task, self.course = task, Course.of(table, task, options.confirm)
        self.reading: Reading = reading
        self.form = self.course.form(task) | GAINS * options.gains
        digest = hashlib.sha256(orjson.dumps([table.experts, table.ids, table.delay]))
        for values in (table.starts, table.predictions, table.outcomes):
            digest.update(np.ascontiguousarray(values).data)
        self.digest = digest.hexdigest()

    def learn(self, session: Session, lease: Lease) -> Reply:
        record = stored.record_of(session)
        if first := record.store.uploads(record.key).get(self.digest):
            return 200, orjson.loads(first)
        if session.learner.task.fields != self.task.fields or session.learner.task.name != self.task.name:
            raise ConflictError("The session was replaced while the table was being read. Upload it again.")
        ids, log = _ids(session, self.course), _Log(session, self.course)
        tape, checkpoints = _play(session, self.course, log)
        for rows in _rows(session, tape, log, ids, self.form):
            lease.stage(rows, [])
        step = STAGE_BYTES // len(session.learner.snapshot()) + 1
        for start in range(0, len(checkpoints), step):
            lease.stage([], stored.checkpoint_rows(record.key, checkpoints[start : start + step]))
        settled, pending = int((log.status == SETTLED).sum()), int((log.status == OPEN).sum())
        session.opened += len(ids)
        session.pending += pending
        session.position += len(self.course.events)
        session.updated_at = time.time()
        answer: dict[str, Any] = {
            "id": session.id,
            "rounds_settled": settled,
            "rounds_open": pending,
            "weights": views.standing(session.learner, session.roster),
            "table": self.reading.model_dump(),
        }
        lease.publish(session, {self.digest: orjson.dumps(answer)})
        return 200, answer


class _Log:
    """Where each of a course's rounds falls in a session's log, how it ends, and who joins on the way."""

    def __init__(self, session: Session, course: Course) -> None:
        events, expire_after = course.events, session.spec.expire_after
        if session.pending and (expire_after or session.learner.task.keeps_ledger):
            raise ConflictError("The order of this session's rounds matters, so settle or void its open ones first.")
        settling = events % KINDS == kernel.SETTLE
        self.opening = session.position + np.flatnonzero(~settling)
        self.closing = np.full(len(self.opening), _NEVER)
        self.closing[events[settling] // KINDS] = session.position + np.flatnonzero(settling)
        self.status = np.where(self.closing == _NEVER, OPEN, SETTLED)
        self.newcomers = _newcomers(session, course, self.opening)
        if expire_after:
            expired = np.flatnonzero(self.opening[expire_after:] < self.closing[:-expire_after])
            if (self.status[expired] == SETTLED).any():
                raise InvalidError(
                    f"With this block and delay, rounds would expire (expire_after is {expire_after}) before their "
                    "outcomes came. Use a session with a larger expire_after."
                )
            self.status[expired], self.closing[expired] = VOID, self.opening[expired + expire_after]
        if session.pending + (self.status == OPEN).sum() > limits.OPEN_ROUNDS:
            raise InvalidError(f"Over {limits.OPEN_ROUNDS:,} rounds would be left open. Check the outcome column.")


def _ids(session: Session, course: Course) -> list[str]:
    record = stored.record_of(session)
    count = len(course.starts) - 1
    ids = course.ids() if course.table.timed else [f"row-{session.opened + row + 1}" for row in range(count)]
    if ids is not course.table.ids and len(set(ids)) < count:
        raise InvalidError("Two of the table's times give the same round id. Rename one.")
    if not session.opened:
        return ids
    for start in range(0, count, 10_000):
        for row in record.store.rounds_by_id([(record.key, name) for name in ids[start : start + 10_000]]):
            raise ConflictError(f"The session already has a round {row[2]!r}. Upload only the rows that are new.")
    latest = record.at(session.opened - 1).id
    if _is_before(ids[0], latest):
        raise ConflictError(
            f"The table starts at {ids[0]}, before the session's latest round, {latest}, so it would be learned out "
            "of order. Upload it to a new session."
        )
    return ids


def _is_before(round_id: str, other: str) -> bool:
    """False unless both ids are times that can be compared."""
    try:
        return bool(_time(round_id) < _time(other))
    except (TypeError, ValueError):
        return False


def _time(round_id: str) -> Any:
    """A number or a moment, from the ids that tables give: 17, 2020Q2, 2020-05, a day, or a time of day."""
    text = re.sub(r"[+@]\d+$", "", round_id)
    text = re.sub(r"^(\d{4})Q([1-4])$", lambda quarter: f"{quarter[1]}-{3 * int(quarter[2]) - 2:02}", text)
    return datetime.fromisoformat(text + "-01" * (len(text) == 7)) if text[4:5] == "-" else float(text)


def _newcomers(session: Session, course: Course, opening: Indexes) -> list[Change]:
    """Each joins at the first round that it is awake in, as it would have live."""
    table, changes = course.table, []
    for place, name in enumerate(table.experts):
        if name in session.roster.places:
            continue
        if not session.spec.adds_experts:
            raise session.roster.unknown(name)
        if len(rows := np.flatnonzero(~np.isnan(table.predictions[:, :, place]).all(axis=1))):
            first = np.searchsorted(course.starts, rows[0], side="right") - 1
            changes.append(Change(int(opening[first]), name, True))
    return sorted(changes)


def _play(session: Session, course: Course, log: _Log) -> tuple[Tape, list[Checkpoint]]:
    """Teaches the session's learner, and gives the rounds as they were served."""
    table, learner, task, origin = course.table, session.learner, session.learner.task, session.position
    joining: dict[int, list[Change]] = {}
    for change in log.newcomers:
        joining.setdefault(change.position, []).append(change)
    names = session.roster.names + [change.name for changes in joining.values() for change in changes]
    if np.diff(course.starts).max() * table.predictions.shape[1] * len(names) > limits.ROUND_CELLS:
        raise TooLargeError(f"A round has at most {limits.ROUND_CELLS:,} numbers. Use a shorter block.")
    predictions = columns_for(table.predictions, table.experts, names)
    refuse_retired(session.roster, predictions)
    outcomes = columns_for(table.outcomes, table.experts, names) if task.outcome_per_expert else table.outcomes
    width = learner.setup.head + task.action_size(len(names)) + len(names)
    served = np.zeros((len(predictions), task.lanes, width))
    tape, checkpoints = Tape(course.starts, predictions, outcomes, served, served), []
    end = origin + len(course.events)
    due = range(origin - origin % CHECKPOINT_EVERY + CHECKPOINT_EVERY, end + 1, CHECKPOINT_EVERY)
    for start, stop in pairwise(sorted({origin, *due, *joining, end})):
        if start in joining:
            session.change_roster(joining[start])
        events = course.events[start - origin : stop - origin]
        _play_some(learner, with_accounts(events, task), tape, course, names)
        session.booked += int((events % KINDS == kernel.SETTLE).sum()) if task.keeps_ledger else 0
        if stop in due:
            checkpoints.append(Checkpoint(stop, session.booked, learner.snapshot()))
    return tape._replace(outcomes=task.revealed(outcomes, served[:, 0, learner.setup.head])), checkpoints


def _play_some(learner: Learner, events: Indexes, tape: Tape, course: Course, names: list[str]) -> None:
    part, rows = tape, slice(0, None)
    if learner.experts < len(names):  # Some are still to join, so the rounds in play are cut to those who have.
        first, last = events.min() // KINDS, events.max() // KINDS
        rows, events = slice(tape.starts[first], tape.starts[last + 1]), events - first * KINDS
        served = learner.fit(tape.served[rows], len(names))
        given = resize(tape.predictions[rows], learner.experts), views.fit_outcomes(learner, tape.outcomes[rows])
        part = Tape(tape.starts[first : last + 2] - rows.start, *given, served, served)
    try:
        learner.play(events, part, uploaded=True)
    except RowError as error:
        raise locate(error, course.table, names, rows.start) from None
    if part is not tape:
        tape.served[rows] = resize_served(learner.setup, part.served, learner.experts, len(names))


def _rows(session: Session, tape: Tape, log: _Log, ids: list[str], form: int) -> Iterator[list[Row]]:
    """The rounds as rows of their table, a commit's worth at a time, built by column for speed."""
    key, now, learner = stored.record_of(session).key, time.time(), session.learner
    step = max(STAGE_BYTES * len(ids) // (tape.predictions.nbytes + tape.served.nbytes + 100 * len(ids)), 1)
    joins = np.searchsorted(log.opening, [change.position for change in log.newcomers]).tolist()
    for first, stop in pairwise(sorted({*range(0, len(ids), step), *joins, len(ids)})):
        # Each round is as wide as the roster was when it opened.
        experts = learner.experts - len(joins) + bisect_right(joins, first)
        some, rows = slice(first, stop), slice(tape.starts[first], tape.starts[stop])
        starts = tape.starts[first : stop + 1] - rows.start
        predictions, told = resize(tape.predictions[rows], experts), tape.outcomes[rows]
        served = resize_served(learner.setup, tape.served[rows], learner.experts, experts)
        base, status = key * SPAN + session.opened + first, log.status[some].tolist()
        closing = log.closing[some].tolist()
        outcomes: list[bytes | None] = [*_blobs(told, starts)]
        notes: list[bytes | None] = [None] * len(status)
        times: list[float | None] = [now] * len(status)
        for place in np.flatnonzero(log.status[some] != SETTLED).tolist():
            if np.isnan(told[starts[place] : starts[place + 1]]).all():
                outcomes[place] = None
            if status[place] == OPEN:
                closing[place] = times[place] = None
            else:
                notes[place] = b'{"expired":true}'
        yield list(
            zip(
                range(base, base + step), repeat(key), ids[some], np.diff(starts).tolist(), repeat(experts),
                log.opening[some].tolist(), repeat(now), status, repeat(form), closing, times, outcomes,
                repeat(None), notes, repeat(None), _blobs(predictions, starts), _blobs(served, starts),
                strict=False,
            )
        )  # fmt: skip


def _blobs(values: Array, starts: Indexes) -> list[bytes]:
    whole, offsets = values.tobytes(), starts * values[0].nbytes
    return [whole[start:stop] for start, stop in pairwise(offsets.tolist())]

"""A batch's openings and settlements of one session, played as one list of events in one call of its kernel.

Only the plain ones join a list: single rows that are new, valid and change no expert. Any other is applied alone, once
the list before it has been played. So the results are those of applying each alone.
"""

import time
from typing import Any

import numpy as np

from hedgerow import limits
from hedgerow.errors import HedgerowError
from hedgerow.learning.engine import RangeError
from hedgerow.learning.results import Result, Rounds, Served
from hedgerow.learning.schedule import KINDS, LEARN, OPEN, SERVE, SETTLED, WEIGH
from hedgerow.sessions import views
from hedgerow.sessions.changes import was_pruned
from hedgerow.sessions.commands import Command, Open, Settle
from hedgerow.sessions.openings import without_retired
from hedgerow.sessions.round import CHECKPOINT_EVERY, Revision, Round, needs_memo
from hedgerow.sessions.session import Reply, Session
from hedgerow.tasks.base import BLOCK, GAINS

FEWEST_COMMANDS = 6
"""Fewer are quicker to apply one by one."""
_LARGEST_ENGINE = 2**16
"""In bytes. A list is not timed while it is gathered, so each of its events must be cheap."""
_NOT_YET: Any = None
_NO_OUTCOME = np.full((1, 1), np.nan)


class Events:
    def __init__(self, session: Session, results: list[Any]) -> None:
        """Each command's result is put in its place in `results` when the list is played."""
        self._session, self._results = session, results
        self._clear()

    def add(self, command: Any) -> bool:
        """Takes the command, and reserves the next place among the results, unless it must be applied alone."""
        if not self._room:
            self._begin()
        if not self._is_suited or type(command) not in (Open, Settle):
            return False
        try:
            index = self._open(command) if type(command) is Open else self._settle(command)
        except HedgerowError:
            return False
        if index is None:
            return False
        self._taken.append((len(self._results), command, index))
        self._results.append(None)
        if len(self._taken) == self._room:
            self.play()
        return True

    def play(self) -> None:
        if self._taken:
            try:
                self._finish(self._played())
            except RangeError:  # Nothing was learned, and only some of the commands are at fault.
                for place, command, _ in self._taken:
                    self._results[place] = _alone(command, self._session)
        self._clear()

    def _clear(self) -> None:
        self._taken: list[tuple[int, Command, int]] = []
        """Each command, between its place among the results and the index of its round."""
        self._rounds: list[Round] = []
        self._indexes: dict[str, int] = {}
        self._revisions: dict[int, Revision] = {}
        self._events: list[int] = []
        self._earlier: list[int] = []
        """The indexes of the rounds that were opened before this list."""
        self._room = 0

    def _begin(self) -> None:
        """The session may have changed since the last list. A list ends where a checkpoint is due."""
        session = self._session
        self._task, self._roster, self._flags = session.task, session.roster, session.engine.design.flags
        self._room = CHECKPOINT_EVERY - session.position % CHECKPOINT_EVERY
        self._is_suited = _suits_lists(session) and session.pending + self._room < limits.OPEN_ROUNDS

    def _open(self, command: Open) -> int | None:
        session, round_id, index = self._session, command.round, len(self._rounds)
        if round_id is None or round_id in self._indexes or session.record.find(round_id):
            return None
        if session.cut and was_pruned(session.changes, round_id):
            return None
        predictions, form = self._task.read_predictions(command.request, self._roster)
        if form & BLOCK or (self._roster.retired and without_retired(self._task, self._roster, predictions)[1]):
            return None
        number, position = session.opened + index - len(self._earlier), session.position + len(self._taken)
        self._rounds.append(Round(number, round_id, position, 0.0, self._flags, form, predictions, _NOT_YET, None))
        self._indexes[round_id] = index
        self._events.append(index * KINDS + SERVE)
        return index

    def _settle(self, command: Settle) -> int | None:
        task, index = self._task, self._indexes.get(command.round, len(self._rounds))
        is_earlier = index == len(self._rounds)
        round = self._session.record.find(command.round) if is_earlier else self._rounds[index]
        if round is None or index in self._revisions or (is_earlier and not self._fits(round)):
            return None
        given, form = task.given(command.request)
        if form & GAINS and not task.of_gains:
            return None
        form |= round.form & ~GAINS
        outcomes = task.read_outcome(given, round.predictions, round.served, form, self._roster)
        task.check_outcomes(outcomes, command.request.confirm)
        if is_earlier:
            self._rounds.append(round)
            self._earlier.append(index)
            self._indexes[round.id] = index
        self._revisions[index] = Revision(outcomes, form)
        self._events += index * KINDS + LEARN, index * KINDS + WEIGH
        return index

    def _fits(self, round: Round) -> bool:
        sizes = self._session.engine.sizes
        is_alike = round.predictions.shape[2] == sizes.experts and round.served.actions.shape[2] == sizes.action
        return round.status == OPEN and not round.form & BLOCK and is_alike

    def _played(self) -> Rounds:
        engine, count, revisions = self._session.engine, len(self._rounds), self._revisions
        outcomes = np.concatenate([revision.outcomes for revision in revisions.values()] or [_NO_OUTCOME])
        if revisions and list(revisions) != list(range(count)):
            told, outcomes = outcomes, np.full((count, outcomes.shape[1]), np.nan)
            outcomes[list(revisions)] = told
        predictions = np.concatenate([round.predictions for round in self._rounds])
        rounds = engine.new_rounds(np.arange(count + 1), predictions, outcomes, self._session.opened)
        if self._earlier:
            earlier = [self._rounds[index] for index in self._earlier]
            rounds.numbers[:] = [round.number for round in self._rounds]
            rounds.flags[self._earlier] = [round.flags for round in earlier]
            for target, parts in zip(
                rounds.served, zip(*[round.served for round in earlier], strict=True), strict=True
            ):
                target[self._earlier] = np.concatenate(parts)
            memos = np.frombuffer(b"".join([round.memo or b"" for round in earlier]))
            rounds.memos[self._earlier] = memos.reshape(len(earlier), *rounds.memos.shape[1:])
        rounds = Rounds(*rounds[:-2], np.zeros((count, predictions.shape[2])))
        engine.play_fitting(np.array(self._events), rounds)
        return rounds

    def _finish(self, played: Rounds) -> None:
        """Does to the session and its rounds what single openings and settlements do, and gives the answers."""
        session, task, names, results, now = self._session, self._task, self._roster.names, self._results, time.time()
        if self._roster.retired:
            played.standings[:, session.engine.prior == 0] = np.nan
        scores, standings, keep = played.scores.tolist(), played.standings.tolist(), session.record.keep
        # With an axis for its one row, each round's part of an array takes one index.
        actions, weights, intervals = [values[:, None] for values in played.served]
        for position, (place, command, index) in enumerate(self._taken, session.position):
            round = self._rounds[index]
            if type(command) is Open:
                round.opened_at, round.served = now, Served(actions[index], weights[index], intervals[index])
                if index not in self._revisions:  # It may stay in memory for long, and must not hold on to the others.
                    round.served = Served(*[values.copy() for values in round.served])
                    round.memo = played.memos[index].tobytes()
                answer = task.write_served(round.predictions, round.served, round.form, round.flags, names)
                results[place] = Reply({"id": round.id, **answer}, True)
            else:
                _, _, loss, expected_loss, _ = scores[index]
                revision, session.weights = self._revisions[index], standings[index]
                revision.result = result = Result(loss, expected_loss, session.weights, {})
                round.revisions = [revision]
                round.status, round.closing, round.closed_at = SETTLED, position, now
                if round.memo is not None and not needs_memo(round.opening, position):
                    round.memo = None
                results[place] = Reply(views.settled_view(session, round, result))
        for round in self._rounds:
            keep(round)
        opened = len(self._rounds) - len(self._earlier)
        session.opened, session.updated_at = session.opened + opened, now
        session.pending += opened - len(self._revisions)
        session.advance(len(self._taken))


def _suits_lists(session: Session) -> bool:
    """Whether no opening or settlement in this session needs to know what the one before it led to."""
    engine = session.engine
    is_plain = session.task.game.sees_every_loss and not (session.is_panel or engine.keeps_books)
    has_extras = session.spec.expire_after or session.bounds or engine.design.algorithm.notices
    return is_plain and not has_extras and engine.kernel.is_compiled and engine.footprint < _LARGEST_ENGINE


def _alone(command: Command, session: Session) -> Any:
    try:
        return command.apply(session)
    except HedgerowError as error:
        return error.with_traceback(None)

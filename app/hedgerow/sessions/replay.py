"""Plays a session's log. Corrections, imports, upgrades and uploads all go through here."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise, takewhile

import numpy as np

from hedgerow.learning.engine import Engine
from hedgerow.learning.results import Rounds
from hedgerow.learning.schedule import NEVER, RECALL, Schedule, Timeline
from hedgerow.sessions.changes import apply_change, roster_after
from hedgerow.sessions.round import CHECKPOINT_EVERY, Checkpoint, Round, needs_memo
from hedgerow.sessions.session import Session, checkpoint_of
from hedgerow.sessions.transfer.runs import Run


class Replay:
    """An engine on its way through a session's log. It makes the changes, and takes the checkpoints, that it passes."""

    def __init__(self, session: Session, engine: Engine, position: int, changes_made: int) -> None:
        self.session, self.engine, self.position, self._changes_made = session, engine, position, changes_made
        self.roster = roster_after(session.spec.roster, session.changes[:changes_made])
        self.checkpoints: list[Checkpoint] = []
        self.carried: dict[int, tuple[Round, bytes]] = {}
        """The rounds that it has opened and not yet closed, with their new memos."""

    @classmethod
    def before(cls, session: Session, position: int) -> "Replay":
        """Starts at the last checkpoint that is not past `position`."""
        setup, seed, position = session.spec.setup, session.engine.seed, position - position % CHECKPOINT_EVERY
        if not position:
            return cls(session, setup.start(seed), 0, 0)
        _, totals, state = session.record.checkpoint(position)
        changes_made = bisect_left(session.changes, position, key=lambda change: change.position)
        return cls(session, Engine.restore(setup.design, seed, totals, state), position, changes_made)

    @classmethod
    def at(cls, session: Session, position: int) -> "Replay":
        """Stands just before the event at `position`."""
        replay = cls.before(session, position)
        replay.run_to(position)
        replay._make_changes(position)
        return replay

    def play(self, rounds: Rounds | None, plan: Schedule | None, stop: int) -> None:
        """Plays the events of `plan` that come before the position `stop`."""
        session, start = self.session, self.position
        coming = takewhile(lambda change: change.position < stop, session.changes[self._changes_made :])
        first_checkpoint = start - start % CHECKPOINT_EVERY + CHECKPOINT_EVERY
        checkpoints = range(first_checkpoint, min(stop, session.position) + 1, CHECKPOINT_EVERY)
        for first, last in pairwise(sorted({start, *(change.position for change in coming), *checkpoints, stop})):
            self._make_changes(first)
            if rounds and plan:
                self.engine.play(plan.between(first, last), rounds)
            if last in checkpoints:
                self.checkpoints.append(checkpoint_of(self.engine, last))
        self.position = stop

    def run_to(self, stop: int) -> None:
        """Plays the stored rounds up to the position `stop`, a few at a time."""
        while self.position < stop:
            self._play_stored(min(stop, self.position + CHECKPOINT_EVERY))

    def _play_stored(self, stop: int) -> None:
        record, engine, start = self.session.record, self.engine, self.position
        opened = list(takewhile(lambda round: round.opening < stop, self._unopened((stop - start) // 2 + 2)))
        closed = list(record.closed(start, stop, start))
        memos = {round.number: self.carried.pop(round.number, (round, round.memo))[1] for round in closed}
        by_number = {round.number: round for round in (*closed, *opened)}
        bookable = {round.number: round for round in self._bookable(by_number, stop)}
        played = sorted((by_number | bookable).values(), key=lambda round: round.number)
        if not played:
            return self.play(None, None, stop)
        rounds = engine.gather(played, [memos.get(round.number) for round in played])
        first_unbooked = int(np.searchsorted(rounds.numbers, engine.booked))
        unbooked = slice(first_unbooked, first_unbooked + len(bookable))
        self.play(rounds, engine.schedule(timeline_of(played), start, stop, RECALL, unbooked), stop)
        for index, round in enumerate(played):
            if start <= round.opening and not _closes_before(round, stop):
                self.carried[round.number] = round, engine.memo_of(rounds, index, round.predictions)
        return None

    def _unopened(self, page: int) -> Iterator[Round]:
        """The rounds that the engine has yet to open, read a page at a time."""
        for first in range(self.engine.opened, self.session.opened, page):
            yield from self.session.record.opened(first, min(first + page, self.session.opened))

    def relearn_to(self, stop: int) -> None:
        """Plays the stored rounds up to the position `stop`, and saves the memos that a later replay will need."""
        while (start := self.position) < stop:
            self.run_to(min(start - start % CHECKPOINT_EVERY + CHECKPOINT_EVERY, stop))
            for round, memo in self.carried.values():
                if round.opening >= start and memo != round.memo:
                    round.memo = memo
                    self.session.record.keep(round)

    def play_run(self, run: Run) -> dict[int, bytes]:
        """Plays up to the last opening of a run that is not stored yet. Gives the memos to store, by place in it."""
        engine, (opening, closing, _), count = self.engine, run.timeline, len(run.ids)
        stop = int(opening[-1]) + 1
        closed = {number: round for number, (round, _) in self.carried.items() if _closes_before(round, stop)}
        memos = {number: self.carried.pop(number)[1] for number in closed}
        bookable = {round.number: round for round in self._bookable(closed, stop)}
        earlier = sorted((closed | bookable).values(), key=lambda round: round.number)
        gathered = engine.gather([*earlier, run], [*(memos.get(round.number) for round in earlier), None])
        rounds = gathered._replace(
            starts=np.concatenate([gathered.starts[:-2], gathered.starts[-2] + run.starts]),
            numbers=np.concatenate([gathered.numbers[:-1], run.number + np.arange(count)]),
            flags=np.concatenate([gathered.flags[:-1], np.full(count, run.flags)]),
            scores=np.zeros(len(earlier) + count, gathered.scores.dtype),
        )
        timeline = Timeline(*map(np.concatenate, zip(timeline_of(earlier), run.timeline, strict=True)))
        first_unbooked = int(np.searchsorted(rounds.numbers, engine.booked))
        books_reach_run = engine.booked + len(bookable) == run.number
        unbooked = slice(first_unbooked, first_unbooked + len(bookable) + count * books_reach_run)
        self.play(rounds, engine.schedule(timeline, self.position, stop, RECALL, unbooked), stop)
        wanted = np.flatnonzero(needs_memo(opening, closing) | (closing >= stop)).tolist()
        new = {place: engine.memo_of(rounds, len(earlier) + place, run.predictions) for place in wanted}
        for place in np.flatnonzero(closing >= stop).tolist():
            self.carried[run.number + place] = run.round(place), new[place]
        return new

    def _bookable(self, at_hand: dict[int, Round], stop: int) -> Iterator[Round]:
        """The rounds that a task's books can have by the position `stop`, some of which may have closed long before."""
        if self.engine.keeps_books and self.engine.booked in at_hand:
            for number in range(self.engine.booked, self.session.opened):
                if not _closes_before(round := at_hand.get(number) or self.session.record.at(number), stop):
                    return
                yield round

    def _make_changes(self, position: int) -> None:
        changes = self.session.changes
        while self._changes_made < len(changes) and changes[self._changes_made].position <= position:
            change = changes[self._changes_made]
            self.roster = apply_change(self.session.spec.setup, self.engine, self.roster, change, changes)
            self._changes_made += 1

    def finish(self) -> None:
        """Leaves the session as the replay has made it."""
        session = self.session
        session.engine, session.roster, session.weights = self.engine, self.roster, self.engine.weights()
        session.is_stale = False


def rebuild(session: Session, position: int = 0) -> None:
    """Learns the log again from `position` on."""
    if session.is_panel:
        from hedgerow.sessions.panels.log import Log
        from hedgerow.sessions.panels.player import OutOfRangeError, Player

        try:
            Player.replayed(Log(session), 0 if session.is_stale else position).finish()
        except OutOfRangeError as error:
            raise error.cause from None
        return
    replay = Replay.before(session, 0 if session.is_stale else position)
    replay.relearn_to(session.position + 1)
    for checkpoint in replay.checkpoints:
        session.record.keep_checkpoint(checkpoint)
    replay.finish()


def timeline_of(rounds: list[Round]) -> Timeline:
    places = [(round.opening, NEVER if round.closing is None else round.closing, round.status) for round in rounds]
    return Timeline(*np.array(places, np.int64).reshape(-1, 3).T)


def _closes_before(round: Round, position: int) -> bool:
    return round.closing is not None and round.closing < position

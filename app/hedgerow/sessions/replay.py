"""Plays a session's log. Uploads, imports, backfills, corrections, switches and upgrades all go through here."""

from base64 import b64decode, b64encode
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise, takewhile

import numpy as np

from hedgerow.contract.export import ExportedCut
from hedgerow.learning.engine import Engine
from hedgerow.learning.results import TOTALS, Rounds
from hedgerow.learning.schedule import OPEN, RECALL, Schedule, each
from hedgerow.sessions.batch import Batch, batches_of, gather, next_page
from hedgerow.sessions.changes import apply_change, roster_after
from hedgerow.sessions.round import CHECKPOINT_EVERY, Checkpoint, Round, needs_memo
from hedgerow.sessions.session import Session, checkpoint_of


class Replay:
    """An engine on its way through a session's log. It makes the changes, and takes the checkpoints, that it passes."""

    def __init__(self, session: Session, engine: Engine, position: int, changes_made: int) -> None:
        self.session, self.engine, self.position, self._changes_made = session, engine, position, changes_made
        self.roster = roster_after(session.spec.roster, session.changes[:changes_made])
        self.checkpoints: list[Checkpoint] = []
        self.carried: dict[int, bytes] = {}
        """The memos of the rounds that it has opened and not yet closed, by number."""
        self._new_memos: dict[int, bytes] = {}
        """The memos that a later replay will need, where they differ from the stored ones."""
        self._page = CHECKPOINT_EVERY // 8

    @classmethod
    def before(cls, session: Session, position: int) -> "Replay":
        """Starts at the last checkpoint that is not past `position`, or where the session's history starts."""
        setup, seed, position = session.spec.setup, session.engine.seed, position - position % CHECKPOINT_EVERY
        if position > session.cut:
            return cls._restored(session, session.record.checkpoint(position))
        return cls._at_cut(session) if session.cut else cls(session, setup.start(seed), 0, 0)

    @classmethod
    def at(cls, session: Session, position: int) -> "Replay":
        """Stands just before the event at `position`."""
        replay = cls.before(session, position)
        replay.run_to(position)
        replay._make_changes(position)
        return replay

    def play(self, rounds: Rounds, plan: Schedule, stop: int) -> None:
        """Plays the events of `plan` that come before the position `stop`."""
        session, start = self.session, self.position
        coming = takewhile(lambda change: change.position < stop, session.changes[self._changes_made :])
        first_checkpoint = start - start % CHECKPOINT_EVERY + CHECKPOINT_EVERY
        checkpoints = range(first_checkpoint, min(stop, session.position) + 1, CHECKPOINT_EVERY)
        for first, last in pairwise(sorted({start, *(change.position for change in coming), *checkpoints, stop})):
            self._make_changes(first)
            self.engine.play(plan.between(first, last), rounds)
            if last in checkpoints:
                self.checkpoints.append(checkpoint_of(self.engine, last))
        self.position = stop

    def run_to(self, stop: int) -> None:
        """Plays the stored rounds up to the position `stop`."""
        while self.position < stop:
            self.step(stop)

    def step(self, limit: int) -> None:
        """Plays a page of the stored rounds, which ends no later than the position `limit`."""
        record, engine, start = self.session.record, self.engine, self.position
        stop, first = min(start + 2 * self._page, limit), engine.opened
        rows = record.rows(first, min(first + stop - start, self.session.opened), opened_before=stop)
        closed = {round.number: round for round in record.closed(start, stop, start)}
        bookable = list(self._bookable(closed, stop))
        earlier = [round for _, round in sorted((closed | {round.number: round for round in bookable}).items())]
        memos = [self.carried.pop(round.number, round.memo) if round.number in closed else None for round in earlier]
        rounds, timeline = gather(engine, earlier, memos, batches := batches_of(rows))
        # The books take rounds in order, so they get to this page's only if no earlier round holds them up.
        first_unbooked = int(np.searchsorted(rounds.numbers, engine.booked))
        books_reach_page = engine.booked + len(bookable) == first
        unbooked = slice(first_unbooked, first_unbooked + len(bookable) + len(rows) * books_reach_page)
        self.play(rounds, engine.schedule(timeline, start, stop, RECALL, unbooked), stop)
        index = len(earlier)
        for batch in batches:
            self._note_memos(batch, rounds, index)
            index += len(batch.ids)
        self._page = next_page(self._page, rows) if rows else self._page

    def finish(self) -> None:
        """Leaves the session as the replay has made it."""
        session = self.session
        self.save_checkpoints()
        session.record.keep_memos(self._new_memos)
        session.engine, session.roster, session.weights = self.engine, self.roster, self.engine.weights()
        session.is_stale = False

    def save_checkpoints(self) -> None:
        for checkpoint in self.checkpoints:
            self.session.record.keep_checkpoint(checkpoint)
        self.checkpoints = []

    def as_cut(self) -> ExportedCut:
        """All that a replay needs to start from here, once the rounds that are closed by now have gone."""
        engine, session = self.engine, self.session
        waiting = session.record.closed(self.position, session.position + 1, self.position)
        still_open = (number for number, _, _, status in session.record.headings(0, engine.opened) if status == OPEN)
        memos = {round.number: round.memo for round in (*waiting, *map(session.record.at, still_open))}
        return ExportedCut(
            position=self.position,
            rule=session.spec.rule,
            tag=engine.design.tag,
            is_relearned=has_missed_rounds(session),
            totals=_text(engine.totals.tobytes()),
            state=_text(engine.snapshot()),
            sums={name: _text(np.array(values).tobytes()) for name, values in engine.sums().items()},
            memos={str(number): _text(self.carried.get(number, memo) or b"") for number, memo in memos.items()},
        )

    @classmethod
    def _restored(cls, session: Session, checkpoint: Checkpoint) -> "Replay":
        position, totals, state = checkpoint
        engine = Engine.restore(session.spec.setup.design, session.engine.seed, totals, state)
        return cls(session, engine, position, bisect_left(session.changes, position, key=lambda each: each.position))

    @classmethod
    def _at_cut(cls, session: Session) -> "Replay":
        """Restores the state at the cut. A rule that cannot use it starts afresh: it opens again the rounds that were
        open there, and takes over the sums."""
        cut, setup = cut_of(session), session.spec.setup
        if not starts_afresh(session, cut):
            replay = cls._restored(session, Checkpoint(cut.position, b64decode(cut.totals), b64decode(cut.state)))
            replay.carried = {int(number): b64decode(memo) for number, memo in cut.memos.items()}
        else:
            replay = cls(session, engine := setup.start(session.engine.seed), cut.position, 0)
            replay._make_changes(cut.position - 1)
            for round in map(session.record.at, sorted(map(int, cut.memos))):
                engine.play(each(RECALL, np.arange(1)), rounds := engine.gather([round]))
                replay.carried[round.number] = engine.memo_of(rounds, 0, round.predictions)
            engine.totals[:] = np.frombuffer(b64decode(cut.totals), TOTALS)
            engine.take_sums({name: np.frombuffer(b64decode(values)).tolist() for name, values in cut.sums.items()})
        replay._new_memos = dict(replay.carried)
        return replay

    def _note_memos(self, batch: Batch, rounds: Rounds, index: int) -> None:
        """Keeps the memos that are still needed of a batch, which has just been played as `rounds` from `index` on."""
        opening, closing, _ = batch.timeline
        is_needed, is_carried = needs_memo(opening, closing), closing >= self.position
        for place in np.flatnonzero(is_needed | is_carried).tolist():
            number, memo = batch.numbers.item(place), self.engine.memo_of(rounds, index + place, batch.predictions)
            if is_carried[place]:
                self.carried[number] = memo
            if is_needed[place] and memo != batch.memos.get(number):
                self._new_memos[number] = memo

    def _bookable(self, closed: dict[int, Round], stop: int) -> Iterator[Round]:
        """The rounds opened so far that a task's books can have by `stop`. Some may have closed long before."""
        if self.engine.keeps_books and self.engine.booked in closed:
            for number in range(self.engine.booked, self.engine.opened):
                round = closed.get(number) or self.session.record.at(number)
                if round.closing is None or round.closing >= stop:
                    return
                yield round

    def _make_changes(self, position: int) -> None:
        changes = self.session.changes
        while self._changes_made < len(changes) and changes[self._changes_made].position <= position:
            change = changes[self._changes_made]
            self.roster = apply_change(self.session.spec.setup, self.engine, self.roster, change, changes)
            self._changes_made += 1


def rebuild(session: Session, position: int = 0) -> None:
    """Learns the log again from `position` on."""
    if session.is_panel:
        from hedgerow.sessions.panels import replay as panels

        panels.rebuild(session)
        return
    replay = Replay.before(session, 0 if session.is_stale else position)
    while replay.position <= session.position:
        replay.step(session.position + 1)
        replay.save_checkpoints()
    replay.finish()


def cut_of(session: Session) -> ExportedCut:
    """The cut is stored as the checkpoint of position 0, where no real one is ever taken."""
    return ExportedCut.model_validate_json(session.record.checkpoint(0).state)


def starts_afresh(session: Session, cut: ExportedCut) -> bool:
    """The state at the cut serves only the rule that made it, in the layout that it had then."""
    return (cut.rule, cut.tag) != (session.spec.rule, session.spec.setup.design.tag)


def has_missed_rounds(session: Session) -> bool:
    """Whether the totals count rounds that were pruned before the session's rule could learn them."""
    return bool(session.cut) and ((cut := cut_of(session)).is_relearned or starts_afresh(session, cut))


def keep_cut(session: Session, cut: ExportedCut) -> None:
    session.cut = cut.position
    session.record.keep_checkpoint(Checkpoint(0, b"", cut.model_dump_json().encode()))


def _text(data: bytes) -> str:
    return b64encode(data).decode()

"""Rebuilds a learner from its session's log, starting at a checkpoint."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from hedgerow.learning import kernel
from hedgerow.learning.jit import Array
from hedgerow.learning.kernel import KINDS
from hedgerow.learning.learner import Learner, resize_served
from hedgerow.learning.tape import Tape
from hedgerow.sessions.round import CHECKPOINT_EVERY, SETTLED, VOID, Checkpoint, Round
from hedgerow.sessions.session import Session, apply_changes, roster_after
from hedgerow.sessions.settling import learned_outcomes
from hedgerow.sessions.views import arrays

_VOID = KINDS - 1


class Replay:
    def __init__(self, session: Session, position: int) -> None:
        """Starts at the last checkpoint that is not past `position`."""
        self.session, self.position = session, position - position % CHECKPOINT_EVERY
        self._changed = bisect_left(session.changes, (self.position,))
        self.roster = roster_after(session.spec.roster, session.changes[: self._changed])
        setup = session.learner.setup
        if self.position:
            _, self.booked, snapshot = session.record.checkpoint(self.position)
            self.learner = Learner(setup, len(self.roster.names), snapshot)
        else:
            self.learner, self.booked = Learner.start(setup), 0
        self.unsettled: dict[int, tuple[Round, Array]] = {}
        """The rounds that the replay has opened and not closed, with what it served them."""

    def run_to(self, stop: int) -> None:
        """Plays all that comes before the position `stop`."""
        changes = self.session.changes
        while self.position < stop:
            due = bisect_left(changes, (self.position + 1,))
            self.roster = apply_changes(self.learner, self.roster, changes[self._changed : due])
            self._changed = due
            end = min(stop, self.position + CHECKPOINT_EVERY, changes[due].position if due < len(changes) else stop)
            self._play(end)
            self.position = end

    def _play(self, stop: int) -> None:
        record, learner = self.session.record, self.learner
        first = int(learner.memory.clock[kernel.OPENED])
        numbers = first, min(first + stop - self.position, self.session.opened)
        opened = [round for round in record.opened(*numbers) if round.opening < stop]
        rounds = [*opened, *record.closed(self.position, stop, self.position)]
        log = [(round.opening, 1, place, kernel.OPEN) for place, round in enumerate(opened)]
        for place, round in enumerate(rounds):
            if round.closing is not None and round.closing < stop:
                log.append(
                    (round.closing, 0, place, _VOID)
                    if round.status == VOID
                    else (round.closing, 1, place, kernel.SETTLE)
                )
        events = np.array(list(self._events(sorted(log), rounds)), np.int64)
        if not rounds:
            return
        tape = tape_of(learner, rounds)
        tape = tape._replace(replayed=tape.served.copy())
        for place, round in enumerate(rounds[len(opened) :], len(opened)):
            _, replayed = self.unsettled.pop(round.number, (round, round.replayed))
            if replayed is not None:
                tape.replayed[tape.starts[place] : tape.starts[place + 1]] = learner.fit(replayed, round.experts)
        learner.play(events, tape)
        for place, round in enumerate(opened):
            if round.closing is None or round.closing >= stop:
                replayed = tape.replayed[tape.starts[place] : tape.starts[place + 1]].copy()
                self.unsettled[round.number] = (
                    round,
                    resize_served(learner.setup, replayed, learner.experts, round.experts),
                )

    def _events(self, log: Sequence[tuple[int, int, int, int]], rounds: list[Round]) -> Iterator[int]:
        """The kernel's events. Rounds that only the ledger needs are added to `rounds`."""
        places = {round.number: place for place, round in enumerate(rounds)}
        for position, phase, place, kind in log:
            if kind != _VOID:
                yield place * KINDS + kind
            while kind != kernel.OPEN and self.learner.task.keeps_ledger and self.booked < self.session.opened:
                waiting = rounds[places[self.booked]] if self.booked in places else self.session.record.at(self.booked)
                if waiting.closing is None or (waiting.closing, waiting.status == SETTLED) > (position, phase):
                    break
                if self.booked not in places:
                    places[self.booked] = len(rounds)
                    rounds.append(waiting)
                yield places[self.booked] * KINDS + kernel.ACCOUNT
                self.booked += 1


def rebuild(session: Session, position: int) -> None:
    """Learns the log again from `position` on, and leaves the session as that makes it."""
    replay, kept = Replay(session, position), set[int]()
    for stop in [*range(replay.position + CHECKPOINT_EVERY, session.position + 1, CHECKPOINT_EVERY), None]:
        replay.run_to(stop or session.position + 1)
        if stop:
            session.record.keep_checkpoint(Checkpoint(stop, replay.booked, replay.learner.snapshot()))
        # Only a round that is open here can be settled later without being served again first.
        for number in replay.unsettled.keys() - kept:
            round, replayed = replay.unsettled[number]
            kept.add(number)
            if not np.array_equal(replayed, round.served if round.replayed is None else round.replayed):
                round.replayed = replayed
                session.record.keep(round)
    session.learner, session.booked = replay.learner, replay.booked


def tape_of(learner: Learner, rounds: Iterable[Round]) -> Tape:
    given = [(*arrays(learner, round), learned_outcomes(learner, round)) for round in rounds]
    predictions, served, outcomes = (np.concatenate(part) for part in zip(*given, strict=True))
    return Tape(np.cumsum([0, *(len(round[0]) for round in given)]), predictions, outcomes, served, served)

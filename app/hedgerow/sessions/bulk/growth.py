"""A table that has grown since it was last uploaded. What is new in it is played as live rounds are."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from hedgerow import limits
from hedgerow.errors import ConflictError, InvalidError, TooLargeError
from hedgerow.history.table_rounds import TableRounds, columns_for
from hedgerow.learning.fields import Array
from hedgerow.learning.results import UPLOADED, pad
from hedgerow.learning.schedule import KINDS, OPEN, SERVE, SETTLED, VOID, schedule
from hedgerow.sessions import corrections, openings, settlements
from hedgerow.sessions.replay import rebuild
from hedgerow.sessions.round import Round
from hedgerow.sessions.session import Session
from hedgerow.tasks.base import BLOCK, GAINS

MOST_NEW_ROUNDS, MOST_NEW_BYTES = 20_000, 64 * 2**20
"""They are stored in one commit, which other sessions wait for."""
_IDS_AT_ONCE, _MOST_NAMED = 512, 10


def round_ids(past: TableRounds, rows_before: int = 0) -> list[str]:
    """A table without times has its rounds numbered, after so many."""
    count = len(past)
    ids = past.ids() if past.table.timed else [f"row-{rows_before + row + 1}" for row in range(count)]
    if ids is not past.table.ids and len(set(ids)) < count:
        raise InvalidError("Two of the table's times give the same round id. Rename one.")
    return ids


def known_rounds(session: Session, ids: list[str]) -> Iterator[tuple[int, Round]]:
    """The rounds that the session has under these ids, each with its place among them."""
    for start in range(0, len(ids) if session.opened else 0, _IDS_AT_ONCE):
        places = {name: place for place, name in enumerate(ids[start : start + _IDS_AT_ONCE], start)}
        yield from sorted((places[round.id], round) for round in session.record.find_all(list(places)))


@dataclass(eq=False)
class Growth:
    """How a table differs from the rounds that a session has."""

    session: Session
    past: TableRounds
    ids: list[str]
    form: int
    known: int = 0
    """The table's rounds before this one are in the session."""
    waiting: set[int] = field(default_factory=set)
    """The places of those that are open."""
    other_outcomes: dict[Round, Array] = field(default_factory=dict)
    """The settled rounds for which the table has other outcomes, with those."""
    other_predictions: dict[int, Round] = field(default_factory=dict)
    """The rounds for which it has other predictions, by their places."""

    def compare(self) -> "Growth":
        for place, round in known_rounds(self.session, self.ids):
            if place != self.known:
                raise ConflictError(
                    f"The session already has a round {round.id!r} but not {self.ids[self.known]!r}, which would be "
                    "learned out of order. Leave that row out, or upload the table to a new session."
                )
            self.known += 1
            if round.status == OPEN:
                self.waiting.add(place)
            if round.status == VOID:
                continue
            if not self._has_its_predictions(place, round):
                self.other_predictions[place] = round
            elif round.status == SETTLED and (outcomes := self._changed_outcomes(place, round)) is not None:
                self.other_outcomes[round] = outcomes
        return self

    def _has_its_predictions(self, place: int, round: Round) -> bool:
        session, given = self.session, self._predictions(place)
        if any(_are_same(version.predictions, given) for version in round.versions()):
            return True
        given, _ = openings.without_retired(session.task, session.roster_at(round.opening), given)
        if any(_are_same(version.predictions, given) for version in round.versions()):
            return True
        return round.status == SETTLED and session.task.differ_in_halts(round.predictions, given)

    def repeats_session(self) -> bool:
        """Whether the table starts with all of the session's rounds, as they are."""
        return self.known == self.session.opened and not (self.other_outcomes or self.other_predictions)

    def learn(self, corrects: bool) -> dict[str, int]:
        session = self.session
        self._check(corrects)
        pending, settled = session.pending, session.settled
        self._correct()
        timeline = self.past.timeline()
        for event in schedule(timeline, 0, self.past.positions).events.tolist():
            place, opens = event // KINDS, event % KINDS == SERVE
            if place >= self.known or (place in self.waiting and not opens):
                self._play(self._open if opens else self._settle, place)
        for place in np.flatnonzero(~self.past.settles).tolist():
            if self.form & BLOCK and (place >= self.known or place in self.waiting):
                self._play(self._patch, place)
        return {
            "rounds_settled": session.settled - settled,
            "rounds_open": max(session.pending - pending + len(self.waiting), 0),
            "rounds_known": self.known,
            "rounds_corrected": len(self.other_outcomes) + len(self.other_predictions),
        }

    def _check(self, corrects: bool) -> None:
        new = self.past.table.predictions[self.past.starts[self.known] :]
        if len(self.ids) - self.known > MOST_NEW_ROUNDS or new.nbytes > MOST_NEW_BYTES:
            raise TooLargeError(
                f"A table that repeats known rounds may add {MOST_NEW_ROUNDS:,} rounds, or {MOST_NEW_BYTES // 8:,} "
                f"numbers. Upload the rows before {self.ids[self.known]!r} first, and then the rest by themselves."
            )
        if settled := [round for round in self.other_predictions.values() if round.status == SETTLED]:
            advice = "A settled round's predictions stand. Restore them, void the round, or start the table after it."
            raise _conflict("predictions", settled, advice)
        advice = "If the table is right, upload it with correct=true (--correct)."
        if self.other_outcomes and not corrects:
            raise _conflict("outcomes", list(self.other_outcomes), advice, "known-outcome")
        if self.other_predictions and not corrects:
            raise _conflict("predictions", list(self.other_predictions.values()), advice)

    def _correct(self) -> None:
        """Makes all the corrections, and then replays the log once."""
        session, names = self.session, self.session.roster.names
        for place, round in self.other_predictions.items():
            predictions, _ = openings.without_retired(session.task, session.roster, self._predictions(place))
            corrections.replace_predictions(session, round, predictions, self.form & ~GAINS, names, None)
        for round, outcomes in self.other_outcomes.items():
            corrections.add_revision(session, round, outcomes, self._form_of(round))
        positions = [round.opening for round in self.other_predictions.values()]
        if positions := positions + [round.closing or 0 for round in self.other_outcomes]:
            rebuild(session, min(positions))
            session.corrections += len(self.other_outcomes)

    def _play(self, step: Callable[[int], None], place: int) -> None:
        try:
            step(place)
        except InvalidError as error:
            raise InvalidError(f"Round {self.ids[place]!r}: {error.detail}") from None

    def _open(self, place: int) -> None:
        session, table = self.session, self.past.table
        given = table.predictions[self._rows(place)]
        is_awake = ~np.isnan(np.fmax.reduce(given, axis=(0, 1)))
        awake = [name for name, present in zip(table.experts, is_awake.tolist(), strict=True) if present]
        newcomers = [name for name in awake if name not in session.roster.places]
        predictions = np.array(columns_for(given, table.experts, session.roster.names + newcomers), order="C")
        predictions, _ = openings.without_retired(session.task, session.roster, predictions)
        assets = table.assets[len(session.task.assets) :]
        openings.serve(session, self.ids[place], predictions, self.form & ~GAINS, newcomers, assets, UPLOADED)

    def _settle(self, place: int) -> None:
        round = self.session.round(self.ids[place])
        if round.status != OPEN:
            raise InvalidError("it would expire before its outcome came. Use a session with a larger expire_after.")
        outcomes = settlements.fill(self._outcomes(place, round), round.patched())
        settlements.learn(self.session, round, outcomes, self._form_of(round))

    def _patch(self, place: int) -> None:
        round = self.session.round(self.ids[place])
        outcomes = self._outcomes(place, round)
        if round.status == OPEN and ((outcomes == outcomes) & (outcomes != round.patched())).any():
            settlements.add_patch(self.session, round, outcomes)

    def _rows(self, place: int) -> slice:
        return slice(*self.past.starts[place : place + 2])

    def _form_of(self, round: Round) -> int:
        return round.form & ~GAINS | self.form & GAINS

    def _predictions(self, place: int) -> Array:
        table = self.past.table
        return columns_for(table.predictions[self._rows(place)], table.experts, self.session.roster.names)

    def _outcomes(self, place: int, round: Round) -> Array:
        task, table = self.session.task, self.past.table
        arrange = partial(columns_for, experts=table.experts, names=self.session.roster.names)
        outcomes = task.arrange_outcomes(table.outcomes[self._rows(place)], arrange)
        unlisted = len(table.assets) - len(task.assets)
        return np.array(task.revealed(outcomes[:, : outcomes.shape[1] - unlisted], round.served), order="C")

    def _changed_outcomes(self, place: int, round: Round) -> Array | None:
        """A settled round's outcomes as the table has them, if they differ. An empty cell changes nothing."""
        task, told, stored = self.session.task, self._outcomes(place, round), round.revisions[-1].outcomes
        own, stored = np.hsplit(stored, [task.first_told(stored)])
        stored = pad(stored, told.shape[1])
        outcomes = settlements.fill(told, stored)
        if not round.form & BLOCK:  # A round that was settled live may have been told nothing of those asleep.
            outcomes[np.isnan(stored) & (pad(task.at_stake(round), told.shape[1], 0.0) == 0)] = np.nan
        return None if _are_same(stored, outcomes) else np.hstack([own, outcomes])


def _are_same(stored: Array, given: Array) -> bool:
    """Experts and assets that came after a round was opened are not compared, and neither is rounding."""
    given = given[(slice(None), *map(slice, stored.shape[1:]))]
    if stored.shape != given.shape:
        return False
    return stored.tobytes() == given.tobytes() or np.allclose(stored, given, rtol=1e-14, atol=0, equal_nan=True)


def _conflict(what: str, rounds: list[Round], advice: str, kind: str = "other-predictions") -> ConflictError:
    ids = [round.id for round in rounds]
    more = f" and {len(ids) - _MOST_NAMED:,} more" if len(ids) > _MOST_NAMED else ""
    return ConflictError(
        f"The table has other {what} than the session for {', '.join(map(repr, ids[:_MOST_NAMED]))}{more}. {advice}",
        kind=kind,
        rounds=ids[: limits.PAGE],
    )

"""What needs attention in a session. This is the one definition of each notice that all tasks have.

Notices are brought up to date whenever a session is saved, and kept in its summary. Most are read from the engine's
scoreboard. Those about late outcomes depend on the clock too, so they are looked at again once the summary is due.
"""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from hedgerow import limits
from hedgerow.learning import scoreboard
from hedgerow.learning.fields import Array
from hedgerow.learning.results import UPLOADED
from hedgerow.learning.schedule import OPEN, SETTLED
from hedgerow.sessions.round import Round, read_round
from hedgerow.sessions.session import Session
from hedgerow.storage.session_index import IndexChanges, keys_of
from hedgerow.tasks.evidence import coverage_off, is_behind
from hedgerow.tasks.report import Standing, listed, rival_places

if TYPE_CHECKING:
    from hedgerow.sessions.persistence import StoredRecord

PATIENCE, SPARE_POSITIONS, SPARE_SECONDS = 3, 2, 300
"""A round is overdue after this many times the usual wait and a little more, counted in the log or on the clock."""
FIRST_WAIT = 20, 7 * 24 * 3600
"""The positions and the seconds that a round may wait, until an outcome has shown what is usual."""
WAIT_MEMORY, LATEST_WAITS = 0.9, 24
"""The usual wait shrinks by this factor at each outcome, so only so many of a save's last outcomes are read."""
EXPIRY_ROUNDS = 20
"""For this many rounds after one has expired, the notice stands."""
WIDELY, BENCH_ROWS = 1 / 3, 16
"""An expert is noticed once it is benched in this share of rows. Asking is slow, so it is done once in so many rows."""
LEAD_STEP = 0.01
_MOST_NAMED = 100
_WAITING_KINDS = {"overdue_round", "no_outcome", "expiring_rounds"}
_NO_OUTCOME = "No outcome has ever come, so nothing has been learned. Send the outcomes."
Notices = dict[str, dict[str, Any]]
"""By kind. Each has a `detail`, and may have the `experts` or the `round` that it is about."""
_Opening = tuple[int, str, int, float]
"""A round's number and id, and the position and the time at which it was opened."""


@dataclass  # orjson writes one with slots more slowly.
class Summary:
    """What lists show of a session without reading its state, and what its next notices are worked out from."""

    notices: Notices = field(default_factory=dict)
    lead: float = 0.0
    rival: str | None = None
    rival_score: float | None = None
    leader: str | None = None
    """Where some experts are silent, the one of the others who has the most weight."""
    changes: int | None = None
    """None until the session is first indexed."""
    opened: int = 0
    position: int = 0
    rows: float = 0.0
    usual_wait: tuple[float, float] | None = None
    """The longest recent wait for an outcome, in positions and in seconds."""
    oldest: _Opening | None = None
    """The oldest open round. It may have closed since."""
    uploaded_to: int = 0
    """The position at which the latest upload ended. Its open rounds have been waiting only since then."""
    expired: tuple[int, str] | None = None
    """How many rounds had been opened when one last expired, and its id."""
    silent_from: tuple[int, str] | None = None
    """The number and the id of the first round that the longest silent expert missed."""
    due_at: float | None = None

    @classmethod
    def read(cls, stored: bytes | None) -> "Summary":
        """It is a cache, so what another release wrote and this one does not know is dropped."""
        fields = orjson.loads(stored or b"{}")
        return cls(**{name: fields[name] for name in fields.keys() & cls.__dataclass_fields__})

    def update(self, session: Session, record: "StoredRecord", index: IndexChanges) -> None:
        """What has changed for the lists is added to `index`."""
        now, lead, has_changes = time.time(), self.lead, len(session.changes) != self.changes
        found = _panel_waiting_notices(session) if session.is_panel else self._waiting_notices(session, record, now)
        if session.is_stale:  # Its engine knows nothing until it is rebuilt.
            found |= {kind: notice for kind, notice in self.notices.items() if kind not in _WAITING_KINDS}
            if not self.rival and (standing := Standing.of_totals(session.task, session.engine)):
                self._note_standing(standing)
        else:
            self._add_learning_notices(found, session, record, has_changes)
        for kind, notice in found.items():
            notice["since"] = self.notices.get(kind, notice).get("since", now)
        if has_changes or found.keys() != self.notices.keys():
            keys = keys_of(session.task.name, session.tags, found)
            index.replace(session.id, keys, self.lead, is_new=self.changes is None)
        elif lead != self.lead:
            index.move(session.id, self.lead)
        # An early refresh is harmless, so the stored time is written only when it must be brought forward.
        if self.oldest and now < (due := self._deadline(self.oldest)[1]) < (self.due_at or math.inf):
            self.due_at = due
            index.set_due(record.key, due)
        self.notices, self.changes = found, len(session.changes)
        self.opened, self.position = session.opened, session.position

    # How it learns

    def _add_learning_notices(
        self, found: Notices, session: Session, record: "StoredRecord", has_changes: bool
    ) -> None:
        task, engine = session.task, session.engine
        silent, doubts, rows, *_ = engine.headline.tolist()
        self.leader = None
        if silent and (notice := self._silence(session, record)):
            found["silent_expert"] = notice
        if doubts:
            found |= _score_notices(session)
        if has_changes or rows // BENCH_ROWS != self.rows // BENCH_ROWS or (session.is_panel and rows != self.rows):
            found |= _wild_expert_notices(session)
        elif self.notices:
            found |= {kind: self.notices[kind] for kind in ("benched_expert", "stray_expert") if kind in self.notices}
        found |= task.notices(engine, session.roster.names)
        # Half of all saves hold one opening, which moves no score.
        if has_changes or rows != self.rows or session.opened == self.opened:
            self.rows = rows
            self._note_standing(Standing.of(task, engine) if rows else None)

    def _note_standing(self, standing: Standing | None) -> None:
        """The lead is kept until it is a whole step off, so that the index is seldom written."""
        self.rival, lead = standing.strongest() if standing else (None, 0.0)
        self.rival_score = standing.rivals[self.rival] if standing and self.rival else None
        if abs(lead - self.lead) >= LEAD_STEP or lead * self.lead < 0:
            self.lead = round(lead * 100) / 100

    def _silence(self, session: Session, record: "StoredRecord") -> dict[str, Any] | None:
        board, names, is_active = session.engine.scoreboard, session.roster.names, session.engine.prior > 0
        is_silent = scoreboard.is_silent(board.missed, board.habits, board.habits_last) & is_active
        if not (silent := _named(session, board.missed * is_silent)):
            return None
        if (is_heard := is_active & ~is_silent).any():
            self.leader = names[int(np.where(is_heard, session.weights, -np.inf).argmax())]
        missed, round_id = int((board.missed * is_silent).max()), None
        detail = f"{silent[0]} has missed the last {missed:,} {'cutoffs' if session.is_panel else 'rounds'}"
        if not session.is_panel and (round_id := self._id_of(session.opened - missed, record)):
            detail += f", from {round_id} on"
        detail += f". Others are silent too, {is_silent.sum():,} in all." if len(silent) > 1 else "."
        return {"detail": detail, "experts": silent, "round": round_id}

    def _id_of(self, number: int, record: "StoredRecord") -> str | None:
        """None for a round that has been pruned."""
        if not self.silent_from or self.silent_from[0] != number:
            found = _current_rounds(record, [number])
            self.silent_from = (number, found[0].id) if found else None
        return self.silent_from[1] if self.silent_from else None

    # What it waits for

    def _waiting_notices(self, session: Session, record: "StoredRecord", now: float) -> Notices:
        self._note_rounds(session, record)
        found: Notices = {}
        if not session.pending:
            self.oldest = None
        elif self.oldest is None or self._is_overdue(self.oldest, session.position, now):
            # An oldest round that has closed since gives an early deadline, so it is replaced only once that passes.
            was_noticed = "overdue_round" in self.notices or "no_outcome" in self.notices
            if self.oldest is None or not was_noticed or self.oldest[0] in record.changed:
                self.oldest = _oldest_open(session, record)
            if self._is_overdue(self.oldest, session.position, now):
                detail = (
                    f"Round {self.oldest[1]} has waited for its outcome far longer than is usual. Settle or void it."
                )
                kind, detail = ("overdue_round", detail) if session.settled else ("no_outcome", _NO_OUTCOME)
                found[kind] = {"detail": detail, "round": self.oldest[1]}
        if self.expired and session.opened - self.expired[0] < EXPIRY_ROUNDS:
            detail = f"Rounds expire before their outcomes come. The latest to expire was {self.expired[1]}."
            found["expiring_rounds"] = {"detail": detail, "round": self.expired[1]}
            if not session.settled:
                found.setdefault("no_outcome", {"detail": _NO_OUTCOME})
        return found

    def _note_rounds(self, session: Session, record: "StoredRecord") -> None:
        rounds: Mapping[int, Round] = record.changed
        if session.opened != self.opened:
            if session.opened - 1 not in rounds:  # An upload or an import has written its rounds itself.
                rounds = _latest_rounds(session, record) | record.changed
            if (last := rounds.get(session.opened - 1)) and last.flags & UPLOADED:
                self.uploaded_to = session.position
        for round in rounds.values() if session.spec.expire_after else [*rounds.values()][-LATEST_WAITS:]:
            if round.closing is None or round.closing < self.position:
                continue
            # The rounds that an upload settled itself say nothing of how long outcomes take.
            is_live = not round.flags & UPLOADED or round.opening < self.uploaded_to <= round.closing
            if round.status == SETTLED and is_live:
                positions, seconds = self.usual_wait or (0, 0)
                self.usual_wait = (
                    max(round.closing - round.opening, WAIT_MEMORY * positions),
                    max((round.closed_at or 0) - round.opened_at, WAIT_MEMORY * seconds),
                )
            elif round.expired:
                self.expired = round.number + (session.spec.expire_after or 0), round.id

    def _deadline(self, oldest: _Opening) -> tuple[float, float]:
        """The position and the time after which the round is overdue."""
        positions, seconds = map(float, FIRST_WAIT)
        if usual := self.usual_wait:
            positions, seconds = PATIENCE * usual[0] + SPARE_POSITIONS, PATIENCE * usual[1] + SPARE_SECONDS
        _, _, opening, opened_at = oldest
        return max(opening, self.uploaded_to) + positions, opened_at + seconds

    def _is_overdue(self, oldest: _Opening, position: int, now: float) -> bool:
        last_position, last_moment = self._deadline(oldest)
        return position > last_position or now > last_moment


def _panel_waiting_notices(session: Session) -> Notices:
    from hedgerow.sessions.panels.reports import waiting_notices  # Only a server that has panels loads their code.

    return waiting_notices(session)


def _score_notices(session: Session) -> Notices:
    board, task, found = session.engine.scoreboard, session.task, Notices()
    if ahead := [name for name, place in rival_places(type(task)).items() if is_behind(board, place)]:
        detail = f"Of late, the learner has lost more than {listed(ahead, 'and')}, and not by chance."
        found["behind_baseline"] = {"detail": detail}
    if task.coverages and (held := coverage_off(board, 0, asked := task.coverages[0])) is not None:
        found["coverage_off"] = {"detail": f"Of late, {asked:.0%} intervals have held {held:.0%} of outcomes."}
    return found


def _wild_expert_notices(session: Session) -> Notices:
    engine, found = session.engine, Notices()
    if not (session.is_panel or (engine.design.algorithm.benched and engine.benched().any())):
        return found
    shares = engine.benched() * (engine.prior > 0)
    if benched := _named(session, shares * (shares >= WIDELY)):
        detail = f"{benched[0]} is benched in {shares.max():.0%} of its latest rows, for being far off. Check its feed."
        found["benched_expert"] = {"detail": detail, "experts": benched}
    periods = engine.scoreboard.strayed.sum(axis=0) * (engine.prior > 0) * (shares < WIDELY)
    if strays := _named(session, periods * (periods >= scoreboard.SHORTEST_STRAY)):
        detail = f"{strays[0]} has lost over {scoreboard.STRAY} times as much as the median in each of the last"
        found["stray_expert"] = {"detail": f"{detail} {periods.max():,.0f} periods. Check its feed.", "experts": strays}
    return found


def _named(session: Session, amounts: Array) -> list[str]:
    """The experts whose amounts are above 0, the largest first."""
    places = np.flatnonzero(amounts)
    places = places[np.argsort(-amounts[places], kind="stable")[:_MOST_NAMED]]
    return [session.roster.names[place] for place in places.tolist()]


def _oldest_open(session: Session, record: "StoredRecord") -> _Opening:
    waiting = [round for round in record.known.values() if round and round.status == OPEN]
    if len(waiting) < session.pending:
        stored = record.store.round_numbers(record.key, 0, session.opened, OPEN, False, 1 + len(record.changed))
        first = [number for number in stored if number not in record.changed][:1]
        waiting = [
            round for round in (*_current_rounds(record, first), *record.changed.values()) if round.status == OPEN
        ]
    oldest = min(waiting, key=lambda round: round.number)
    return oldest.number, oldest.id, oldest.opening, oldest.opened_at


def _latest_rounds(session: Session, record: "StoredRecord") -> dict[int, Round]:
    """The last round, and those just before the open ones. Where rounds are large, fewer are read."""
    last, stop = _current_rounds(record, [session.opened - 1]), session.opened - session.pending
    count = min(EXPIRY_ROUNDS, limits.PAGE_BYTES // 4 // last[0].nbytes + 1) if last else 0
    return {round.number: round for round in (*_current_rounds(record, [*range(max(stop - count, 0), stop)]), *last)}


def _current_rounds(record: "StoredRecord", numbers: list[int]) -> list[Round]:
    """Unlike the record's own reads, this sees an upload's rounds while they are being published."""
    unchanged = [number for number in numbers if number not in record.changed]
    stored = map(read_round, record.store.rounds_at(record.key, unchanged) if unchanged else ())
    return [*stored, *(record.changed[number] for number in numbers if number in record.changed)]

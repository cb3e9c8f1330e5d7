"""Files each session under its marks: its task, its tags and its notices. Lists are then ranges of an index.

A session is reviewed whenever it is saved, from the rounds at hand. Its marks are written only when they change. What
time alone can change is looked at again when the session's `review_at` has come.
"""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import orjson

from hedgerow import limits
from hedgerow.learning.results import UPLOADED
from hedgerow.learning.schedule import COUNT, OPEN, SETTLED, each
from hedgerow.sessions import codec
from hedgerow.sessions.attention.watch import Fading, Watch
from hedgerow.sessions.round import Round
from hedgerow.sessions.session import Session
from hedgerow.storage.marks import Marks
from hedgerow.storage.store import Store
from hedgerow.storage.tables import SPAN, RoundRow

EVERY_SESSION, ANY_NOTICE = "", "notice:any"
LEAD_STEP = 0.01
LOOK_BACK = 200
"""Of many rounds that come at once, only so many of the latest are looked at."""


def lead_of(loss: float, baseline_loss: float) -> float:
    """The share of the baseline's loss that the learner saved. Below 0, it is a share of the learner's own."""
    scale = max(abs(loss), abs(baseline_loss))
    return (baseline_loss - loss) / scale if 0 < scale < math.inf else 0.0


@dataclass  # orjson writes one with slots more slowly.
class Filing:
    """How a session stood when it was last saved."""

    watch: Watch = field(default_factory=Watch)
    opened: int = 0
    settled: int = 0
    revised: int = 0
    changes: int = 0
    loss: float = 0.0
    """The expected loss."""
    baseline_loss: float = 0.0
    notices: dict[str, dict[str, Any]] = field(default_factory=dict)
    is_filed: bool = False
    lead: float = 0.0
    review_at: float | None = None

    @classmethod
    def read(cls, stored: bytes | None) -> "Filing":
        if stored is None:
            return cls()
        fields = orjson.loads(stored)
        watch = fields["watch"] | {name: Fading(**fields["watch"][name]) for name in ("losses", "coverage")}
        watch["asleep"] = {name: tuple(first) for name, first in watch["asleep"].items()}
        return cls(**fields | {"watch": Watch(**watch)})


class Review:
    """Brings a session's filing up to date. `changed` holds the rounds that are not yet written."""

    def __init__(self, store: Store, key: int, session: Session, filing: Filing, changed: Mapping[int, Round]) -> None:
        self.store, self.key, self.session, self.filing, self.changed = store, key, session, filing, changed

    def run(self, marks: Marks, known: Mapping[str, Round | None]) -> None:
        """`known` are rounds that are in memory, among which may be all the open ones."""
        session, filing, now = self.session, self.filing, time.time()
        has_changes, lead = not filing.is_filed or len(session.changes) != filing.changes, filing.lead
        # Half of all saves hold one opening, which moves no score.
        is_opening = len(self.changed) == 1 and (new := self.changed.get(filing.opened)) and new.status == OPEN
        if has_changes or not is_opening:
            lead = self._see_scores()
        if not session.is_panel:
            if has_changes or session.opened != filing.opened or session.spec.expire_after:
                self._see_openings()
            self._find_oldest(known, now)
        notices: dict[Any, dict[str, Any]] = filing.watch.notices(session, now)
        for kind, notice in notices.items():
            notice["since"] = filing.notices.get(kind, {}).get("since", now)
        if has_changes or notices.keys() != filing.notices.keys():
            marks.replace(session.id, _marks(session, list(notices)), lead, is_new=not filing.is_filed)
        elif lead != filing.lead:
            marks.move(session.id, lead)
        # A review that comes too early only finds the next time, so the stored one is left alone while it can be.
        if session.pending and now < (due := filing.watch.deadline()[1]) < (filing.review_at or math.inf):
            filing.review_at = due
            marks.review_at(self.key, due)
        filing.opened, filing.changes = session.opened, len(session.changes)
        filing.notices, filing.lead, filing.is_filed = notices, lead, True

    def _see_scores(self) -> float:
        """Gives the lead to file it under, which is kept until it is a whole step off, so that it seldom changes."""
        session, filing = self.session, self.filing
        live, uploaded = session.engine.totals.tolist()
        settled, _, loss, expected_loss, baseline_loss = map(float.__add__, live, uploaded)
        if not session.is_panel:
            self._see_settlements(int(settled))
        elif settled > filing.settled and session.corrections == filing.revised:
            filing.watch.note_losses(expected_loss - filing.loss, baseline_loss - filing.baseline_loss)
        filing.settled, filing.revised = int(settled), session.corrections
        filing.loss, filing.baseline_loss = expected_loss, baseline_loss
        lead = lead_of(*session.task.standing(session.engine) or (loss, baseline_loss))
        return filing.lead if abs(lead - filing.lead) < LEAD_STEP else round(lead * 100) / 100

    def _see_openings(self) -> None:
        session, filing, watch = self.session, self.filing, self.filing.watch
        numbers = range(max(filing.opened, session.opened - LOOK_BACK), session.opened)
        rounds = [self.changed[number] for number in numbers if number in self.changed]
        if len(rounds) < len(numbers):
            first = max(numbers.start, numbers.stop - self._most_rounds())
            found = self._as_now(self.store.rounds(self.key, first, numbers.stop))
            rounds = sorted((round for round in found if round.number >= first), key=lambda round: round.number)
        if rounds and rounds[0].number > filing.opened:
            watch.asleep.clear()
        for round in rounds:
            watch.note_opening(round, session.roster)
        for change in session.changes[filing.changes :]:
            if change.kind == "join" and session.opened - (change.opened or 0) < LOOK_BACK:
                watch.welcome(change.names, change.opened or 0)
        if rounds and rounds[-1].flags & UPLOADED:
            watch.uploaded_to = session.position
        if session.spec.expire_after and (expired := [r for r in (*rounds, *self.changed.values()) if r.expired]):
            latest = max(expired, key=lambda round: round.number)
            watch.expired = latest.number + session.spec.expire_after, latest.id

    def _see_settlements(self, settled: int) -> None:
        session, filing, watch = self.session, self.filing, self.filing.watch
        count, rounds = settled - filing.settled, [r for r in self.changed.values() if r.status == SETTLED]
        if session.corrections != filing.revised:
            count, rounds, watch.losses, watch.coverage = settled, [], Fading(), Fading()
        if not count:
            return
        rounds.sort(key=_closing)
        scores: Any = [round.score for round in rounds]
        if count != len(rounds) or None in scores:
            if not session.engine.kernel.is_loaded:
                return  # The writer must not wait for a kernel. Later rounds will show how things stand.
            rounds = rounds if count == len(rounds) else sorted(self._latest_settled(count), key=_closing)
            rounds = rounds[-min(count, LOOK_BACK) :]
            engine = session.engine.blank()
            engine.play(each(COUNT, np.arange(len(rounds))), gathered := engine.gather(rounds))
            scores = gathered.scores[["expected_loss", "baseline_loss"]].tolist()
        coverage = next(iter(session.task.coverages), None)
        for round, (own, baseline) in zip(rounds, scores, strict=True):
            watch.note_losses(own, baseline)
            watch.note_settlement(round, coverage)

    def _find_oldest(self, known: Mapping[str, Round | None], now: float) -> None:
        """One that has closed since still gives a deadline that is early enough, so the next is sought only then."""
        session, watch = self.session, self.filing.watch
        if not session.pending:
            watch.oldest = None
        elif watch.oldest is None or watch.is_overdue(session.position, now):
            if watch.oldest and self.filing.notices.keys() & _WAITS and watch.oldest[0] not in self.changed:
                return
            waiting = [round for round in known.values() if round and round.status == OPEN]
            if len(waiting) < session.pending:
                first = self.store.round_numbers(self.key, 0, session.opened, OPEN, False, 1 + len(self.changed))
                first = [number for number in first if number not in self.changed][:1]
                waiting = [each for each in self._as_now(self.store.rounds_at(self.key, first)) if each.status == OPEN]
            oldest = min(waiting, key=lambda round: round.number)
            watch.oldest = oldest.number, oldest.id, oldest.opening, oldest.opened_at

    def _as_now(self, rows: Iterable[RoundRow]) -> list[Round]:
        """Those that have changed, and the other stored ones among `rows`."""
        stored = {number: row for row in rows if (number := row.key % SPAN) not in self.changed}
        return [*map(codec.read_round, stored.values()), *self.changed.values()]

    def _most_rounds(self) -> int:
        """Fewer of large ones."""
        rounds = self._as_now(self.store.rounds_at(self.key, [self.session.opened - 1]))
        return min(LOOK_BACK, limits.PAGE_BYTES // 4 // rounds[0].predictions.nbytes + 1)

    def _latest_settled(self, count: int) -> list[Round]:
        end = self.session.position
        closings = self.store.latest_closings(self.key, SETTLED, end, min(count, self._most_rounds()))
        rounds = self._as_now(self.store.rounds_closed(self.key, min(closings, default=end), end, end))
        return [round for round in rounds if round.status == SETTLED]


_WAITS = {"overdue_round", "no_outcome"}


def _closing(round: Round) -> int:
    return round.closing or 0


def _marks(session: Session, notices: Sequence[str]) -> list[str]:
    marks = [EVERY_SESSION, f"task:{session.task.name}", *(f"tag:{tag}" for tag in session.tags)]
    return marks + [f"notice:{kind}" for kind in notices] + [ANY_NOTICE] * bool(notices)

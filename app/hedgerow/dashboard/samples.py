"""What figures are drawn from: a bounded sample of a history, be it a session's or a backtest's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hedgerow.learning import kernel, ledger
from hedgerow.learning.jit import Array
from hedgerow.learning.learner import Learner
from hedgerow.learning.report import guarantee, report
from hedgerow.learning.tape import resize
from hedgerow.sessions.replay import Replay
from hedgerow.sessions.reporting import session_report
from hedgerow.sessions.round import CHECKPOINT_EVERY, SETTLED, Round
from hedgerow.sessions.session import Session

if TYPE_CHECKING:
    from hedgerow.history.backtest import BacktestRun

MOMENTS = 240
LATEST_ROUNDS = 120
LATEST_ROWS = 240
_READ_BYTES = 32 * 2**20
"""Where rounds or snapshots are large, fewer are read."""
_REPLAYED_BYTES = 256 * 2**20
_ENOUGH_CHECKPOINTS = 64
"""A session with so many is drawn from them alone."""


class Moment(NamedTuple):
    """How a learner stood once a round was settled."""

    number: int
    id: str
    weights: Array
    """Those that the round was served with; for a portfolio, its allocation."""
    lead: float
    """The baseline's total loss less the learner's."""
    regrets: Array
    bound: float
    """The most regret that the theorem allows, or NaN."""
    books: Array
    """A portfolio's `[strategy, figure]`."""


class Played(NamedTuple):
    """The last rows of a round, as they were served."""

    number: int
    id: str
    served: Array
    outcomes: Array
    """`[row]`: the outcome, or the loss of the expert that was drawn. NaN while unknown."""


@dataclass(frozen=True, eq=False)
class Samples:
    learner: Learner
    names: Sequence[str]
    report: dict[str, Any]
    moments: list[Moment]
    latest: list[Played]

    @cached_property
    def best(self) -> dict[str, Any]:
        """The report's entry for the expert to measure up to. It is empty until a round is settled."""
        name = self.report["metrics"].get("best_asset", {}).get("name", self.report["best_expert"])
        experts: list[dict[str, Any]] = self.report["experts"]
        return next((expert for expert in experts if expert["name"] == name), {})


def of_session(session: Session, latest: Sequence[Round] | None = None) -> Samples:
    """`latest` is what `latest_rounds` gave, if the caller has it already."""
    learner, found = session.learner, session_report(session, hindsight=False)
    has_voids = session.opened - session.pending > found["rounds"]
    moments: dict[int, Moment] = {}
    furthest = None
    for position, then in _learners(session):
        if settled := int(then.memory.clock[kernel.SETTLED]):
            round = _settled_last(session, position) if has_voids else session.record.at(settled - 1)
            # A round that is settled late does not turn time back.
            furthest = round if furthest is None or round.number > furthest.number else furthest
            served = learner.fit(furthest.served, furthest.experts)
            moments[furthest.number] = _moment(then, furthest.number, furthest.id, served, learner.experts)
    played = [
        _played(learner, round.number, round.id, round.served, round.outcomes if round.status == SETTLED else None)
        for round in (latest_rounds(session) if latest is None else latest)
    ]
    return Samples(learner, session.roster.names, found, list(moments.values()), _last_rows(played))


def of_backtest(run: "BacktestRun", algorithm: str, series: int = 0) -> Samples:
    from hedgerow.history.course import with_accounts  # It brings in the readers of tables.

    course, learner = run.courses[series], Learner.start(run.setups[algorithm])
    table, ids, starts = course.table, course.ids(), course.starts
    tape = learner.tape(starts, table.predictions, table.outcomes)
    settlements = np.flatnonzero(course.events % kernel.KINDS == kernel.SETTLE)
    moments, start = [], 0
    for last in settlements[spread(len(settlements), _affordable(MOMENTS, learner.footprint))].tolist():
        learner.play(with_accounts(course.events[start : last + 1], learner.task), tape)
        number, start = int(course.events[last]) // kernel.KINDS, last + 1
        served = tape.served[starts[number] : starts[number + 1]]
        moments.append(_moment(learner, number, ids[number], served, learner.experts))
    learner.play(course.events[start:], tape)
    played = []
    for number in range(len(ids))[-LATEST_ROUNDS:]:
        rows = slice(starts[number], starts[number + 1])
        played.append(_played(learner, number, ids[number], tape.served[rows], table.outcomes[rows]))
    found = report(learner, table.experts, learner.weights(), None)
    return Samples(learner, table.experts, found, moments, _last_rows(played))


def latest_rounds(session: Session) -> list[Round]:
    """The oldest first."""
    rounds, size = list[Round](), 0
    while len(rounds) < min(session.opened, LATEST_ROUNDS) and size < _READ_BYTES:
        rounds.append(session.record.at(session.opened - 1 - len(rounds)))
        size += _size(rounds[-1])
    return rounds[::-1]


def spread(count: int, most: int) -> list[int]:
    """Evenly spaced places among `count`, with the first and the last."""
    return [round(place) for place in np.linspace(0, count - 1, min(count, most))]


def _learners(session: Session) -> Iterator[tuple[int, Learner]]:
    """The learner at evenly spaced log positions. A short history is replayed; a long one has its checkpoints."""
    if not session.opened:
        return
    typical = max((session.record.at(number) for number in spread(session.opened, 3)), key=_size)
    snapshot, checkpoints = len(session.learner.snapshot()), session.position // CHECKPOINT_EVERY
    count = _affordable(MOMENTS, snapshot + _size(typical))
    replay = Replay(session, 0)
    work = session.opened * (_size(typical) + len(typical.served) * snapshot)
    replays = checkpoints < _ENOUGH_CHECKPOINTS and work <= _REPLAYED_BYTES
    # Each round takes two positions, so this stops at most once a round.
    for place in spread(session.position // 2, count if replays else 1):
        replay.run_to(2 * place + 2)
        yield replay.position, replay.learner
    for place in spread(0 if replays else checkpoints, count):
        replay = Replay(session, (place + 1) * CHECKPOINT_EVERY)
        yield replay.position, replay.learner
    yield session.position, session.learner


def _settled_last(session: Session, position: int) -> Round:
    for closing in session.record.latest_closings(position, 1):
        for round in session.record.closed(closing, closing + 1, position):
            if round.status == SETTLED:
                return round
    raise AssertionError("A learner has counted a round that its record lacks.")


def _moment(then: Learner, number: int, name: str, served: Array, experts: int) -> Moment:
    task, memory = then.task, then.memory
    totals, tallies = memory.totals.sum(axis=0), memory.tallies / task.lanes
    bound = guarantee(then, None)["bound"]
    shares = served[:, :, -2 * experts : -experts] if task.keeps_ledger else served[:, :, -experts:]
    return Moment(
        number,
        name,
        shares.mean(axis=(0, 1)),
        totals[kernel.BASELINE] - totals[kernel.LOSS],
        resize(tallies[kernel.LEARNER_LOSS] - tallies[kernel.EXPERT_LOSS], experts, 0.0),
        np.nan if bound is None else bound - tallies[kernel.EXPERT_LOSS].min(),
        memory.book[: ledger.PERIODS * task.keeps_ledger].reshape(-1, ledger.FIGURES).copy(),
    )


def _played(learner: Learner, number: int, name: str, served: Array, outcomes: Array | None) -> Played:
    served, known = served[-LATEST_ROWS:], np.full(min(len(served), LATEST_ROWS), np.nan)
    if outcomes is not None and not learner.task.keeps_ledger:
        drawn = int(served[0, 0, learner.setup.head]) if learner.task.outcome_per_expert else 0
        known = outcomes[-LATEST_ROWS:, drawn]
    return Played(number, name, served, known)


def _last_rows(played: list[Played]) -> list[Played]:
    rows = np.cumsum([len(round.served) for round in reversed(played)])
    return played[len(played) - int(np.searchsorted(rows, LATEST_ROWS, side="right")) :]


def _affordable(most: int, size: int) -> int:
    return min(max(_READ_BYTES // size, 3), most)


def _size(round: Round) -> int:
    return round.predictions.nbytes + round.served.nbytes

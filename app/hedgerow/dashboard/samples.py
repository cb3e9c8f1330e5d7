"""Takes a bounded sample of a session's or a backtest's history, for figures to be drawn from."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from hedgerow.dashboard.history import Balance, History, Lead, Point, Served
from hedgerow.learning import results
from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array
from hedgerow.learning.results import pad
from hedgerow.learning.schedule import SETTLED
from hedgerow.sessions.books import books_before
from hedgerow.sessions.replay import Replay
from hedgerow.sessions.reporting import session_report
from hedgerow.sessions.round import CHECKPOINT_EVERY, Round
from hedgerow.sessions.session import Session
from hedgerow.tasks import Task
from hedgerow.tasks.report import guarantee, report

if TYPE_CHECKING:
    from hedgerow.history.backtest import BacktestRun

POINTS = 240
LATEST_ROUNDS = 120
LATEST_ROWS = 240
_READ_BYTES = 32 * 2**20
"""Where rounds or checkpoints are large, fewer are read."""
_REPLAYED_BYTES = 256 * 2**20
_REBOOKED_ROUNDS = 10_000
_ENOUGH_CHECKPOINTS = 64
"""A session with so many checkpoints is drawn from them alone, without a replay."""


def of_session(session: Session) -> History:
    task, names, points, furthest = session.task, session.roster.names, dict[int, Point](), None
    balances: dict[int, Balance] = {}
    newest = latest_rounds(session)
    for position, then in _engines(session, newest):
        if then.keeps_books and then.booked and then.booked not in balances:
            for booked in session.record.opened(then.booked - 1, then.booked):  # It may have been pruned.
                balances[then.booked] = _balance(task, then, booked.number, booked.id)
        # Each point stands at the newest round settled so far, so an old round that settles late moves no point back.
        settled = [round for round in newest if round.status == SETTLED and (round.closing or 0) < position][-1:]
        if rounds := list(filter(None, [furthest, _settled_last(session, position), *settled])):
            furthest = max(rounds, key=lambda round: round.number)
            points[furthest.number] = _point(task, then, names, furthest.number, furthest.id, furthest.served)
    latest = [_served(task, round.number, round.id, round.served, round.learned_outcomes) for round in newest]
    found = session_report(session, hindsight=False)
    wealth = _without_gaps(session, list(balances.values()))
    return History(session.spec.setup.filled, found, names, list(points.values()), wealth, _last_rows(latest))


def of_backtest(run: "BacktestRun", algorithm: str, series: int = 0) -> History:
    from hedgerow.history.backtest import Trial  # It brings in the readers of tables.

    past, task = run.pasts[series], run.task
    trial, plan = Trial.prepare(past, run.setups[algorithm])
    engine, names, ids, closing = trial.engine, past.table.experts, past.ids(), past.timeline().closing

    def rows_of(number: int) -> slice:
        return slice(past.starts[number], past.starts[number + 1])

    settled, points, balances, start = np.flatnonzero(past.settles), [], [], 0
    for number in settled[spread(len(settled), _affordable(POINTS, engine.footprint))].tolist():
        engine.play(plan.between(start, start := int(closing[number]) + 1), trial.rounds)
        points.append(_point(task, engine, names, number, ids[number], trial.rounds.served.rows(rows_of(number))))
        if engine.keeps_books and engine.booked:
            balances.append(_balance(task, engine, engine.booked - 1, ids[engine.booked - 1]))
    engine.play(plan.between(start, past.positions), trial.rounds)
    latest = [
        _served(
            task, number, ids[number], trial.rounds.served.rows(rows_of(number)), past.table.outcomes[rows_of(number)]
        )
        for number in range(len(ids))[-LATEST_ROUNDS:]
    ]
    found = report(task, engine, names, engine.weights())
    return History(trial.setup.filled, found, names, points, balances, _last_rows(latest))


def leads_of(run: "BacktestRun", series: int) -> dict[str, Lead]:
    ids, settled, leads = run.pasts[series].ids(), np.flatnonzero(run.pasts[series].settles), {}
    numbers = settled[spread(len(settled), POINTS)].tolist()
    for name in run.setups:
        scores = run.judge.scores(run.trial(name, series))
        totals = np.cumsum(scores.rivals[run.judge.baseline] - scores.drawn)
        leads[name] = Lead(numbers, [ids[number] for number in numbers], totals[numbers])
    return leads


def latest_rounds(session: Session) -> list[Round]:
    """The oldest first."""
    rounds, size = list[Round](), 0
    for number in reversed(range(session.opened)[-LATEST_ROUNDS:]):
        for round in session.record.opened(number, number + 1) if size < _READ_BYTES else ():
            rounds.append(round)
            size += round.nbytes
    return rounds[::-1]


def spread(count: int, most: int) -> list[int]:
    """Evenly spaced places among `count`, with the first and the last."""
    return [round(place) for place in np.linspace(0, count - 1, min(count, most))]


def _engines(session: Session, newest: list[Round]) -> Iterator[tuple[int, Engine]]:
    """The engine at evenly spaced log positions. A short history is replayed; a long one has its checkpoints."""
    if not newest:
        return
    typical = max(newest, key=lambda round: round.nbytes)
    snapshot, checkpoints = len(session.engine.snapshot()), session.position // CHECKPOINT_EVERY
    count = _affordable(POINTS, snapshot + typical.nbytes)
    replay = Replay.before(session, 0)
    work = session.opened * (typical.nbytes + len(typical.predictions) * snapshot)
    replays = checkpoints < _ENOUGH_CHECKPOINTS and work <= _REPLAYED_BYTES
    # Each round takes two positions, so this stops at most once a round.
    for place in spread(session.position // 2, count if replays else 1):
        replay.run_to(max(2 * place + 2, replay.position))
        yield replay.position, replay.engine
    for place in spread(0 if replays else checkpoints, count):
        replay = Replay.before(session, (place + 1) * CHECKPOINT_EVERY)
        yield replay.position, replay.engine
    yield session.position, session.engine


def _settled_last(session: Session, position: int) -> Round | None:
    for closing in session.record.latest_closings(position, 1):
        closed = session.record.closed(closing, closing + 1, position)
        return next((round for round in closed if round.status == SETTLED), None)
    return None


def _point(task: Task, then: Engine, names: Sequence[str], number: int, name: str, served: results.Served) -> Point:
    _, losses, learner_losses = task.tallies(then)
    is_covered = guarantee(task, then, names[: then.sizes.experts]).get("against") is not None
    regrets = np.nan_to_num(learner_losses - losses)  # Nothing is known of an arm that was never drawn.
    return Point(
        number,
        name,
        pad(task.shares(served).mean(axis=(0, 1)), len(names), 0.0),
        float((then.totals["baseline_loss"] - then.totals["loss"]).sum()),
        pad(regrets, len(names), 0.0),
        pad(then.bound().allowances if is_covered else np.zeros(0), len(names)),
    )


def _balance(task: Task, then: Engine, number: int, name: str) -> Balance:
    accounts = task.accounts(then).items()
    log_wealth = {strategy: account.log_wealth for strategy, account in accounts}
    drawdown = {strategy: -math.expm1(account.log_wealth - account.peak) for strategy, account in accounts}
    return Balance(number, name, log_wealth, drawdown)


def _without_gaps(session: Session, balances: list[Balance]) -> list[Balance]:
    """The rounds behind a late one were booked all at once. Where they are few, they are booked again in steps."""
    booked = balances[-1].number + 1 if balances else 0
    widest = np.diff([-1, *(balance.number for balance in balances)]).max(initial=0)
    if session.cut or widest <= 1 + 4 * booked / POINTS:
        return balances
    if booked > _affordable(_REBOOKED_ROUNDS, session.record.at(0).nbytes):
        return balances
    engine, steady = books_before(session, 0), []
    for before, last in pairwise([-1, *spread(booked, POINTS)]):
        if rounds := [round for round in session.record.opened(before + 1, last + 1) if round.status == SETTLED]:
            engine.book_all(engine.gather(rounds))
            steady.append(_balance(session.task, engine, rounds[-1].number, rounds[-1].id))
    return steady


def _served(task: Task, number: int, name: str, served: results.Served, outcomes: Array | None) -> Served:
    served = served.rows(slice(-LATEST_ROWS, None))
    rows = len(served.actions)
    known = np.full(rows, np.nan) if outcomes is None else task.faced(outcomes[-rows:], served)
    told = task.opposite(known) if task.of_gains else known
    return Served(number, name, served.actions.reshape(rows, -1), served.intervals, told)


def _last_rows(latest: list[Served]) -> list[Served]:
    rows = np.cumsum([len(round.actions) for round in reversed(latest)])
    return latest[len(latest) - int(np.searchsorted(rows, LATEST_ROWS, side="right")) :]


def _affordable(most: int, size: int) -> int:
    """How many things of `size` bytes to read."""
    return min(max(_READ_BYTES // size, 3), most)

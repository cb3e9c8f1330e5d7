"""A session's report: from its running totals, or counted again over its latest rounds."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hedgerow.learning import kernel, ledger
from hedgerow.learning.kernel import KINDS
from hedgerow.learning.learner import Learner
from hedgerow.learning.oracles import best_rebalanced
from hedgerow.learning.report import report
from hedgerow.sessions.replay import tape_of
from hedgerow.sessions.round import SETTLED, Round
from hedgerow.sessions.session import Session

HINDSIGHT_CELLS = 250_000
"""The best rebalanced portfolio reads every round, so past this many prices it is found only on request."""
_PAGE = 512


def session_report(session: Session, last: int | None = None, hindsight: bool | None = None) -> dict[str, Any]:
    learner, broken = session.learner, None
    settled = int(learner.memory.clock[kernel.SETTLED])
    count = settled if last is None else min(last, settled)
    if count < settled:
        learner = _count_again(session, count)
        broken = "The theorem covers all of a session's rounds, not only the latest."
    elif session.corrections:
        broken = "A settled round was corrected or voided, so some actions were served from other weights."
    elif session.changes:
        broken = "Experts were added or retired."
    answer = {"id": session.id, **report(learner, session.roster.names, session.learner.weights(), broken)}
    if learner.task.keeps_ledger and count:
        metrics = answer["metrics"]
        metrics["waiting_for"] = session.record.at(session.booked).id if session.pending else None
        wanted = count * learner.experts <= HINDSIGHT_CELLS if hindsight is None else hindsight
        metrics["best_rebalanced"] = _best_rebalanced(session, count) if wanted and metrics["periods"] else None
    return answer


def latest_settled(session: Session, count: int) -> Iterator[list[Round]]:
    """The last rounds to be settled, a page at a time, the earliest page first."""
    closings = session.record.latest_closings(session.position, count)[::-1]
    for start in range(0, len(closings), _PAGE):
        page = closings[start : start + _PAGE]
        rounds = session.record.closed(page[0], page[-1] + 1, session.position)
        yield sorted((round for round in rounds if round.status == SETTLED), key=lambda round: round.number)


def _count_again(session: Session, count: int) -> Learner:
    learner = Learner(session.learner.setup, session.learner.experts)
    numbers: list[int] = []
    for rounds in latest_settled(session, count):
        learner.play(np.arange(len(rounds)) * KINDS + kernel.SCORE, tape_of(learner, rounds))
        numbers += (round.number for round in rounds if round.number < session.booked)
    # The ledger goes by the order of opening, which may differ across pages.
    wanted = set(numbers)
    for first in range(min(wanted, default=0), max(wanted, default=-1) + 1, _PAGE):
        opened = session.record.opened(first, min(first + _PAGE, session.booked))
        if rounds := [round for round in opened if round.number in wanted]:
            learner.play(np.arange(len(rounds)) * KINDS + kernel.ACCOUNT, tape_of(learner, rounds))
    return learner


def _best_rebalanced(session: Session, count: int) -> dict[str, Any]:
    pages = ([round for round in page if round.number < session.booked] for page in latest_settled(session, count))
    log_wealth, shares = best_rebalanced(
        np.concatenate([tape_of(session.learner, page).outcomes for page in pages if page])
    )
    return {
        "wealth": ledger.wealth(log_wealth),
        "weights": dict(zip(session.roster.names, shares.tolist(), strict=True)),
    }

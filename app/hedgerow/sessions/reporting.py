"""A session's report: from its running totals, or counted again over its latest rounds."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from hedgerow.contract.requests import ReportQuery
from hedgerow.errors import InvalidError
from hedgerow.learning.engine import Engine
from hedgerow.learning.results import Rounds
from hedgerow.learning.schedule import BOOK, COUNT, SETTLED, each
from hedgerow.sessions import views
from hedgerow.sessions.changes import OF_EXPERTS
from hedgerow.sessions.round import Round
from hedgerow.sessions.session import Session
from hedgerow.sessions.views import session_view
from hedgerow.sessions.window import Window
from hedgerow.tasks.base import Booked
from hedgerow.tasks.report import report

_PAGE = 512
Pages = Callable[[], Iterator[list[Round]]]
"""Reads the settled rounds that a report covers."""


def weigh(session: Session) -> None:
    """Brings `session.weights` up to date, where a panel keeps them by series."""
    if session.is_panel:
        from hedgerow.sessions.panels.reports import weigh_all_series

        weigh_all_series(session)


def describe(session: Session) -> dict[str, Any]:
    weigh(session)
    return session_view(session)


def answer_report(session: Session, query: ReportQuery) -> dict[str, Any]:
    if session.is_panel:
        from hedgerow.sessions.panels.reports import panel_report

        return panel_report(session, query)
    if query.by or query.sort:
        raise InvalidError("by: only a panel's scores are broken down. This report lists each expert already.")
    return session_report(session, query.last, query.hindsight, Window.of(query.since, query.until))


def session_report(
    session: Session, last: int | None = None, hindsight: bool | None = None, window: Window | None = None
) -> dict[str, Any]:
    engine, names, not_covered = session.engine, session.roster.names, None
    booked_numbers: Sequence[int] = range(engine.booked)
    kinds, algorithm = {change.kind for change in session.changes}, session.spec.setup.algorithm
    count = min(last or session.settled, session.settled)
    pages: Pages = partial(latest_settled, session, count)
    if window:
        numbers = list(window.numbers(session, 0, session.opened, SETTLED))[-(last or session.settled) :]
        count, pages = len(numbers), partial(_numbered, session, numbers)
    covered = range(session.opened)
    if count < session.settled:
        engine, booked_numbers, covered = _count_again(session, pages)
        not_covered = "The theorem covers all of a session's rounds, not only some."
    elif not kinds.isdisjoint(OF_EXPERTS) and not algorithm.bounds_sleepers:
        not_covered = "Experts were added or retired."
    elif kinds & {"switch", "bounds"} and (engine.keeps_books or not algorithm.reweighs):
        not_covered = f"Some rounds may not have been served with the weights of {algorithm.name}."
    answer = {"id": session.id, **report(session.task, engine, names, session.weights, not_covered)}
    answer["served_by"] = views.served_by(session, covered.start, covered.stop)
    # Each opening and each settlement took a position, and a voided settlement keeps its own.
    answer["voided_after_settling"] = session.position - session.opened - session.settled
    if count:
        booked = Booked(partial(_booked_pages, session, pages), count, partial(_waiting_for, session), hindsight)
        answer["metrics"] |= session.task.booked_metrics(booked, names)
    if count and booked_numbers:
        first, latest = (session.record.at(booked_numbers[end]).id for end in (0, -1))
        answer["metrics"] = session.task.dated_metrics(answer["metrics"], first, latest)
    return answer


def latest_settled(session: Session, count: int) -> Iterator[list[Round]]:
    """The last rounds to be settled, a page at a time, the earliest page first."""
    closings = session.record.latest_closings(session.position, count)[::-1]
    for start in range(0, len(closings), _PAGE):
        page = closings[start : start + _PAGE]
        rounds = session.record.closed(page[0], page[-1] + 1, session.position)
        yield sorted((round for round in rounds if round.status == SETTLED), key=lambda round: round.number)


def _numbered(session: Session, numbers: list[int]) -> Iterator[list[Round]]:
    for _, near in groupby(numbers, lambda number: number // _PAGE):
        wanted = set(near)
        yield [round for round in session.record.opened(min(wanted), max(wanted) + 1) if round.number in wanted]


def _count_again(session: Session, pages: Pages) -> tuple[Engine, list[int], range]:
    """An engine that has counted the rounds, the numbers of those in its books, and the range that all lie in."""
    lowest, highest = session.opened, -1
    engine, booked, wanted = session.engine.blank(), session.engine.booked, set[int]()
    for rounds in pages():
        lowest, highest = min(lowest, rounds[0].number), max(highest, rounds[-1].number)
        engine.play(each(COUNT, np.arange(len(rounds))), engine.gather(rounds))
        wanted.update(round.number for round in rounds if round.number < booked)
    # The books go by the order of opening, which may differ across pages.
    for first in range(min(wanted, default=0), max(wanted, default=-1) + 1, _PAGE):
        opened = session.record.opened(first, min(first + _PAGE, booked))
        if rounds := [round for round in opened if round.number in wanted]:
            engine.play(each(BOOK, np.arange(len(rounds))), engine.gather(rounds))
    return engine, sorted(wanted), range(lowest, highest + 1)


def _booked_pages(session: Session, pages: Pages) -> Iterator[Rounds]:
    engine = session.engine
    booked = ([round for round in page if round.number < engine.booked] for page in pages())
    return (engine.gather(page) for page in booked if page)


def _waiting_for(session: Session) -> str | None:
    return session.record.at(session.engine.booked).id if session.pending else None

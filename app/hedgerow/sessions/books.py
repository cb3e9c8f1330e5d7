"""Any part of a session's books, booked again from the checkpoint before it."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array
from hedgerow.learning.results import Rounds
from hedgerow.learning.schedule import OPEN, SETTLED
from hedgerow.learning.tasks.ledger import Sums
from hedgerow.sessions.changes import repeat_settings
from hedgerow.sessions.replay import Replay
from hedgerow.sessions.round import Round
from hedgerow.sessions.session import Session
from hedgerow.sessions.views import round_view
from hedgerow.tasks.base import nullable

_PAGE_CELLS, _LONGEST_PAGE = 2**20, 512


def settled_pages(session: Session, first: int, stop: int) -> Iterator[list[Round]]:
    """The settled rounds numbered from `first` up to `stop`."""
    sizes = session.engine.sizes
    step = min(_PAGE_CELLS // (sizes.experts * sizes.width) + 1, _LONGEST_PAGE)
    for start in range(first, stop, step):
        if page := [
            round for round in session.record.opened(start, min(start + step, stop)) if round.status == SETTLED
        ]:
            yield page


def books_before(session: Session, number: int) -> Engine:
    """An engine that has booked all rounds before this one. It can book the later ones, and do nothing else."""
    engine = Replay.before(session, 0 if session.is_stale else session.record.at(number).opening).engine
    engine.grow(session.engine.sizes)
    session.task.prepare(engine, session.task.assets)
    repeat_settings(session.spec.setup.task, engine, session.changes)
    for page in settled_pages(session, engine.booked, number):
        engine.book_all(engine.gather(page))
    return engine


def fresh_books(session: Session, number: int) -> Engine:
    """The holdings before a round, with a wealth of 1 and nothing else counted."""
    engine = books_before(session, number)
    engine.task_state.sums.data[:] = Sums.new(engine.sizes).data
    return engine


def sums_over(session: Session, numbers: Sequence[int]) -> Sums:
    """Those of some booked rounds, in rising order. Any round between them moves the holdings, and is not counted."""
    engine, wanted = fresh_books(session, numbers[0]), set(numbers)
    sums: Sums = engine.task_state.sums
    for page in settled_pages(session, numbers[0], numbers[-1] + 1):
        for is_wanted, rounds in groupby(page, lambda round: round.number in wanted):
            before = sums.data.copy()
            engine.book_all(engine.gather(list(rounds)))
            if not is_wanted:
                sums.data[:] = before
    return sums


def ledger_columns(session: Session, numbers: Sequence[int]) -> dict[str, Array]:
    """The wealth, fees and turnover of each of these rounds, with NaN for one that is not booked."""
    if not session.engine.keeps_books:
        return {}
    places = {number: place for place, number in enumerate(numbers)}
    columns = {name: np.full(len(numbers), np.nan) for name in _entries(session, session.engine.gather([]))}
    engine = books_before(session, min(numbers)) if places else session.engine
    for page in settled_pages(session, min(numbers, default=0), _bookable(session, max(numbers, default=-1) + 1)):
        engine.book_all(rounds := engine.gather(page))
        shown = [index for index, round in enumerate(page) if round.number in places]
        for name, values in _entries(session, rounds).items():
            columns[name][[places[page[index].number] for index in shown]] = values[shown]
    return columns


def with_entries(session: Session, views: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Adds to each view of a round its entry in the books, if it has one."""
    settled = [view for view in views if view["status"] == "settled"]
    for name, values in ledger_columns(session, [view["number"] - 1 for view in settled]).items():
        for view, value in zip(settled, nullable(values.tolist()), strict=True):
            view[name] = value
    return views


def round_with_entry(session: Session, round_id: str) -> dict[str, Any]:
    return with_entries(session, [round_view(session, session.round(round_id))])[0]


def _entries(session: Session, rounds: Rounds) -> dict[str, Array]:
    return session.task.book_columns(session.engine, rounds)


def _bookable(session: Session, stop: int) -> int:
    """A stale session's engine does not know how far its books have come."""
    if not session.is_stale:
        return min(stop, session.engine.booked)
    waiting = (number for number, *_, status in session.record.headings(0, stop) if status == OPEN)
    return next(waiting, stop)

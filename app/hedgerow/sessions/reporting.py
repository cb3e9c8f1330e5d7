"""A session's report: from its running totals, or counted again over a window of its rounds."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from hedgerow.contract.base import time_of
from hedgerow.contract.requests import ReportQuery
from hedgerow.errors import ConflictError, InvalidError
from hedgerow.learning.engine import Engine
from hedgerow.learning.results import Rounds
from hedgerow.learning.schedule import COUNT, OPEN, SETTLED, each
from hedgerow.sessions import books, views
from hedgerow.sessions.changes import OF_EXPERTS, latest, of_kind, repeat_settings
from hedgerow.sessions.replay import has_missed_rounds
from hedgerow.sessions.round import Round
from hedgerow.sessions.session import Session
from hedgerow.tasks.base import Recorded
from hedgerow.tasks.report import report

_PAGE = 512
Pages = Callable[[], Iterator[list[Round]]]
"""Reads the settled rounds that a report covers."""


class Window(NamedTuple):
    """Two times, both included. A round's time is its id where that is a date or a time, and else its opening."""

    first: datetime
    last: datetime

    @classmethod
    def of(cls, since: str | None, until: str | None) -> "Window | None":
        if since is None and until is None:
            return None
        first, last = _read_time("since", since or "0001-01-01"), _read_time("until", until or "9999-12-30")
        if len(until or "") == len("2027-01-02"):
            last += timedelta(days=1, microseconds=-1)
        if first > last:
            raise InvalidError("since: it is later than until, so no round could lie between them.")
        return cls(first, last)

    def numbers(
        self, session: Session, first: int, stop: int, status: int | None, newest: bool = False
    ) -> Iterator[int]:
        """Those of the rounds numbered from `first` up to `stop` that lie within it."""
        step = -1 if newest else 1
        for start in range(first, stop, _PAGE)[::step]:
            headings = session.record.headings(start, min(start + _PAGE, stop))
            for number, round_id, opened_at, its_status in headings[::step]:
                if status in (None, its_status) and self.first <= _time_of(round_id, opened_at) <= self.last:
                    yield number


def describe(session: Session) -> dict[str, Any]:
    _refresh_weights(session)
    return views.session_view(session)


def _refresh_weights(session: Session) -> None:
    """The stored ones leave out a panel's other series, and the draws that a bandit has made since it last learned."""
    if session.is_panel:
        from hedgerow.sessions.panels.reports import weigh_all_series

        weigh_all_series(session)
    elif session.engine.design.algorithm.hold:
        session.weights = session.engine.weights()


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
    _refresh_weights(session)
    engine, task, names = session.engine, session.task, session.roster.names
    count = min(last or session.settled, session.settled)
    pages: Pages = partial(_latest_settled, session, count)
    if window:
        numbers = list(window.numbers(session, 0, session.opened, SETTLED))[-(last or session.settled) :]
        count, pages = len(numbers), partial(_pages_of, session, numbers)
    if session.cut and (hindsight or window or count < session.settled):
        _check_kept(session, count, last, window)
    covered, not_covered = range(session.opened), _why_not_covered(session)
    booked: Sequence[int] = range(engine.booked)
    if count < session.settled:
        engine, numbers = _count_again(session, pages)
        covered = range(numbers[0], numbers[-1] + 1) if numbers else range(0)
        not_covered = "The theorem covers all of a session's rounds, not only some."
        if booked := [number for number in numbers if number < session.engine.booked]:
            engine.task_state.sums.data[:] = books.sums_over(session, booked).data
    answer = {"id": session.id, **report(task, engine, names, session.weights, not_covered)}
    answer["served_by"] = views.served_by(session, covered.start, covered.stop)
    # Each opening and each settlement took a position, and a voided settlement keeps its own.
    answer["voided_after_settling"] = session.position - session.opened - session.settled
    answer["backfilled"] = _backfilled(session)
    if count:
        answer["metrics"] = task.recorded_metrics(_recorded(session, booked, hindsight), names, answer["metrics"])
    if count and booked:
        answer["metrics"] = task.dated_metrics(answer["metrics"], *(_id_of(session, booked[end]) for end in (0, -1)))
    return answer


def _check_kept(session: Session, count: int, last: int | None, window: Window | None) -> None:
    """Refuses a report that would need rounds that were pruned."""
    before = latest(session.changes, "prune")["before"]
    if window and count != last:
        is_kept = window.first >= _start_of_history(session, before)
    else:
        is_kept = count <= len(session.record.latest_closings(session.position, count))
    if not is_kept:
        detail = (
            f"History before {before} was pruned, and this report needs it. Ask for later rounds, or for the totals."
        )
        raise ConflictError(detail, kind="pruned")


def _why_not_covered(session: Session) -> str | None:
    kinds, algorithm = {change.kind for change in session.changes}, session.spec.setup.algorithm
    if has_missed_rounds(session):
        return "The rule has learned only the rounds since the history was pruned."
    if not kinds.isdisjoint(OF_EXPERTS) and not algorithm.bounds_sleepers:
        return "Experts were added or retired."
    if kinds & {"switch", "bounds"} and (session.engine.keeps_books or not algorithm.reweighs):
        return f"Some rounds may not have been served with the weights of {algorithm.name}."
    if session.corrections and session.engine.keeps_books and not algorithm.reweighs:
        return "Rounds may have been served from outcomes that were corrected later."
    return None


def _latest_settled(session: Session, count: int) -> Iterator[list[Round]]:
    """The last rounds to be settled, a page at a time, the earliest page first."""
    closings = session.record.latest_closings(session.position, count)[::-1]
    for start in range(0, len(closings), _PAGE):
        page = closings[start : start + _PAGE]
        rounds = session.record.closed(page[0], page[-1] + 1, session.position)
        yield sorted((round for round in rounds if round.status == SETTLED), key=lambda round: round.number)


def _pages_of(session: Session, numbers: list[int]) -> Iterator[list[Round]]:
    for _, near in groupby(numbers, lambda number: number // _PAGE):
        wanted = set(near)
        yield [round for round in session.record.opened(min(wanted), max(wanted) + 1) if round.number in wanted]


def _backfilled(session: Session) -> dict[str, int]:
    rows = Counter[str]()
    for change in of_kind(session.changes, "backfill"):
        rows.update((change.after or {}).get("rows"))
    return dict(rows)


def _count_again(session: Session, pages: Pages) -> tuple[Engine, list[int]]:
    """An engine that has counted the rounds, and their numbers in rising order."""
    engine, numbers = session.engine.blank(), list[int]()
    repeat_settings(session.spec.setup.task, engine, session.changes)
    for rounds in pages():
        engine.play(each(COUNT, np.arange(len(rounds))), engine.gather(rounds))
        numbers += [round.number for round in rounds]
    return engine, sorted(numbers)


def _recorded(session: Session, booked: Sequence[int], hindsight: bool | None) -> Recorded:
    """`booked` holds the numbers of the report's rounds that the task's books have had."""
    engine, is_whole = session.engine, isinstance(booked, range)

    def start() -> Engine | None:
        has_periods = engine.task_state.sums.periods > 0 if is_whole else booked
        return books.fresh_books(session, booked[0]) if has_periods and not (is_whole and session.cut) else None

    def pages() -> Iterator[Rounds]:
        wanted = booked if is_whole else set(booked)
        for page in books.settled_pages(session, booked[0], booked[-1] + 1):
            if rounds := [round for round in page if round.number in wanted]:
                yield engine.gather(rounds)

    waiting_for = session.record.at(engine.booked).id if engine.keeps_books and session.pending else None
    waiting = partial(open_rounds, session)
    return Recorded(len(booked), start, pages, hindsight, waiting_for, engine, session.pending, waiting)


def open_rounds(session: Session) -> Iterator[Round]:
    """Open rounds are usually recent, so the search starts from the end of the log."""
    pages = (session.record.headings(max(stop - _PAGE, 0), stop) for stop in range(session.opened, 0, -_PAGE))
    numbers = (number for page in pages for number, *_, status in page if status == OPEN)
    return map(session.record.at, islice(numbers, session.pending))


def _id_of(session: Session, number: int) -> str:
    """Of the rounds that were pruned, the books ask only for the first and the last."""
    for _, round_id, *_ in session.record.headings(number, number + 1):
        return round_id
    first, last = (latest(session.changes, "prune").get("ids") or [["", ""]])[0]
    return str(last if number else first)


def _start_of_history(session: Session, before: str) -> datetime:
    """The time from which a session that was pruned `before` a time or a round has all its rounds."""
    with suppress(InvalidError):
        return _read_time("before", before)
    first = session.record.first_kept()
    kept = (_time_of(round_id, opened_at) for _, round_id, opened_at, _ in session.record.headings(first, first + 1))
    return next(kept, datetime.now(UTC))


def _time_of(round_id: str, opened_at: float) -> datetime:
    """An opening is taken to the millisecond, as answers show it."""
    if round_id[4:5] in ("-", "Q"):
        with suppress(ValueError):
            return _in_utc_by_default(time_of(round_id))
    moment = datetime.fromtimestamp(opened_at, UTC)
    return moment.replace(microsecond=moment.microsecond // 1_000 * 1_000)


def _read_time(field: str, text: str) -> datetime:
    # A plus that was not escaped in the query arrives as a space.
    text = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text)
    try:
        if re.match(r"\d{4}-\d\d-\d\d", text):
            return min(_in_utc_by_default(datetime.fromisoformat(text)), datetime(9999, 12, 30, tzinfo=UTC))
    except ValueError:
        pass
    raise InvalidError(f"{field}: write a day or a time, such as 2027-01-02 or 2027-01-02T15:00:00Z.")


def _in_utc_by_default(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

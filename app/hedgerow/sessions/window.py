"""The rounds between two times. A round's time is its id where that is a date or a time, and else its opening."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from hedgerow.errors import InvalidError
from hedgerow.sessions.session import Session
from hedgerow.tasks.times import time_of

_CHUNK = 2_048


class Window(NamedTuple):
    """Both ends are included."""

    first: datetime
    last: datetime

    @classmethod
    def of(cls, since: str | None, until: str | None) -> "Window | None":
        if since is None and until is None:
            return None
        first, last = _end("since", since or "0001-01-01"), _end("until", until or "9999-12-30")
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
        for start in range(first, stop, _CHUNK)[::step]:
            for number, round_id, opened_at, its_status in session.record.headings(start, min(start + _CHUNK, stop))[
                ::step
            ]:
                if status in (None, its_status) and self.first <= _time_of(round_id, opened_at) <= self.last:
                    yield number


def start_of_history(session: Session, before: str) -> datetime:
    """The time from which a session that was pruned `before` a time or a round has all its rounds."""
    with suppress(InvalidError):
        return _end("before", before)
    first = session.record.first_kept()
    kept = (_time_of(round_id, opened_at) for _, round_id, opened_at, _ in session.record.headings(first, first + 1))
    return next(kept, datetime.now(UTC))


def _time_of(round_id: str, opened_at: float) -> datetime:
    """An opening is taken to the millisecond, as answers show it."""
    if round_id[4:5] in ("-", "Q"):
        with suppress(ValueError):
            return _in_a_zone(time_of(round_id))
    moment = datetime.fromtimestamp(opened_at, UTC)
    return moment.replace(microsecond=moment.microsecond // 1_000 * 1_000)


def _end(field: str, text: str) -> datetime:
    # A plus that was not escaped in the query arrives as a space.
    text = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text)
    try:
        if re.match(r"\d{4}-\d\d-\d\d", text):
            return min(_in_a_zone(datetime.fromisoformat(text)), datetime(9999, 12, 30, tzinfo=UTC))
    except ValueError:
        pass
    raise InvalidError(f"{field}: write a day or a time, such as 2027-01-02 or 2027-01-02T15:00:00Z.")


def _in_a_zone(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

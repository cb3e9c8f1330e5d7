"""What can be asked of a session's writer, as typed commands, alone or in a batch."""

import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from hedgerow import limits
from hedgerow.contract import requests
from hedgerow.errors import HedgerowError, TooLargeError
from hedgerow.sessions import corrections, openings, settlements
from hedgerow.sessions.session import Reply, Session
from hedgerow.storage.writer import GROUP_WEIGHT


class Postponed:
    """The result of a command that needs work off the writer first. The commands after it have not been tried."""


class IsLong(Postponed):
    """The command is long work itself. One that finds this out on the way gives it, having changed nothing."""


@dataclass(slots=True)
class Create:
    is_quick: ClassVar[bool] = False
    session: str
    request: requests.NewSession

    @classmethod
    def of(cls, request: requests.NewSession, session: str | None) -> "Create":
        return cls(session or secrets.token_hex(8), request)


@dataclass(slots=True)
class Command:
    """Something to do to a session that exists."""

    is_quick: ClassVar[bool] = False
    """Whether it is so short that the event loop may as well wait for it, when it comes alone."""
    session: str
    round: str | None
    """The round that it is about, which the writer reads ahead."""

    def apply(self, session: Session) -> Any:
        raise NotImplementedError

    @property
    def rows(self) -> int:
        """At least as many as it plays. A block is sent as lists of predictions, or as a list of outcomes."""
        request = getattr(self, "request", None)
        sent = [*(getattr(request, "predictions", None) or {}).values(), getattr(request, "outcome", None)]
        return max([len(values) if isinstance(values, list) else 1 for values in sent])

    def is_long(self, session: Session) -> bool:
        """Long work is done off the writer, under a lease."""
        return False


@dataclass(slots=True)
class Open(Command):
    is_quick = True
    request: requests.Predictions

    def apply(self, session: Session) -> Reply:
        return openings.open_round(session, self.round, self.request)


@dataclass(slots=True)
class Settle(Command):
    is_quick = True
    round: str
    request: requests.Settlement

    def apply(self, session: Session) -> Reply:
        return settlements.settle(session, self.round, self.request)


@dataclass(slots=True)
class SettleInPart(Command):
    round: str
    request: requests.PartialSettlement

    def apply(self, session: Session) -> Reply:
        return settlements.settle_in_part(session, self.round, self.request)


@dataclass(slots=True)
class Correct(Command):
    round: str
    request: requests.Correction

    def apply(self, session: Session) -> Reply:
        (result,) = corrections.correct_all(session, [(self.round, self.request)])
        if isinstance(result, HedgerowError):
            raise result
        return result

    def is_long(self, session: Session) -> bool:
        return True


@dataclass(slots=True)
class Call(Command):
    """Any other work on a session."""

    work: Callable[[Session], Any]
    takes_long: Callable[[Session], bool] = lambda session: False

    def apply(self, session: Session) -> Any:
        return self.work(session)

    def is_long(self, session: Session) -> bool:
        return self.takes_long(session)


class QuickCall(Call):
    is_quick = True


def amend(session: str, round_id: str, request: requests.Amendment) -> Call:
    return Call(session, round_id, lambda found: corrections.amend(found, round_id, request), _always)


def _always(session: Session) -> bool:
    return True


async def apply_all(
    apply_some: Callable[[Sequence[Command | Create]], Awaitable[list[Any]]],
    given: Sequence[Command | Create | HedgerowError],
    encode: Callable[[Reply | HedgerowError], bytes],
) -> tuple[list[bytes], int]:
    """Applies a batch with the effect that its commands would have one after another.

    Gives an encoded result for each entry, and how many failed. An entry that is an error is its own result.

    Results are encoded as they come, since they take several times more memory as objects.
    """
    too_large = encode(
        TooLargeError(
            f"The answers before this reach a batch's limit of {limits.BATCH_WEIGHTS:,} weights and numbers, or of "
            f"{limits.BATCH_ANSWER_BYTES // 2**20} MiB. This operation was not applied. Send it in another batch."
        )
    )
    answered = [encode(entry) if isinstance(entry, HedgerowError) else too_large for entry in given]
    commands, places = _gather_corrections(given)
    done = succeeded = numbers = size = 0
    while done < len(commands) and numbers < limits.BATCH_WEIGHTS and size < limits.BATCH_ANSWER_BYTES:
        for result in await apply_some(commands[done : done + GROUP_WEIGHT]):
            each = result if isinstance(result, list) else [result] * len(places[done])
            for place, one in zip(places[done], each, strict=True):
                answered[place] = encoded = encode(one)
                succeeded += isinstance(one, Reply)
                numbers += _numbers_in(one.answer if isinstance(one, Reply) else one.extra.get("stored", {}))
                size += len(encoded)
            done += 1
    return answered, len(given) - succeeded


def _numbers_in(answer: dict[str, Any]) -> int:
    """Its weights, and the numbers in a block's action."""
    count, action = len(answer.get("weights", ())), answer.get("action")
    if isinstance(action, list) and action:
        count += len(action) * (len(action[0]) if isinstance(action[0], list | dict) else 1)
    return count


def _gather_corrections(
    given: Sequence[Command | Create | HedgerowError],
) -> tuple[list[Command | Create], list[list[int]]]:
    """Makes one command, and so one replay, of a session's corrections that have none of its other commands between
    them. Gives the commands, and the places in `given` that each stands for."""
    commands: list[Command | Create] = []
    places: list[list[int]] = []
    gathering: dict[str, tuple[list[tuple[str, requests.Correction]], list[int]]] = {}
    for place, entry in enumerate(given):
        if isinstance(entry, Correct):
            if entry.session not in gathering:
                gathered, their_places = gathering[entry.session] = [], []
                work = partial(corrections.correct_all, corrections=gathered)
                commands.append(Call(entry.session, None, work, _always))
                places.append(their_places)
            gathered, their_places = gathering[entry.session]
            gathered.append((entry.round, entry.request))
            their_places.append(place)
        elif not isinstance(entry, HedgerowError):
            gathering.pop(entry.session, None)
            commands.append(entry)
            places.append([place])
    return commands, places

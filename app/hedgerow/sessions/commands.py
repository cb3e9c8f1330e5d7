"""What can be asked of a session's writer, as typed commands."""

import secrets
from dataclasses import dataclass
from typing import Any, ClassVar

from hedgerow.contract import requests
from hedgerow.contract.export import PruneQuery
from hedgerow.contract.steering import Steering
from hedgerow.errors import HedgerowError
from hedgerow.learning.schedule import SETTLED
from hedgerow.sessions import amending, correcting, cuts, opening, settling, steering
from hedgerow.sessions.session import Reply, Session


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
    frees_space: ClassVar[bool] = False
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
        return opening.open_round(session, self.round, self.request)


@dataclass(slots=True)
class Amend(Command):
    round: str
    request: requests.Amendment

    def apply(self, session: Session) -> Reply:
        return amending.amend(session, self.round, self.request)

    def is_long(self, session: Session) -> bool:
        return True


@dataclass(slots=True)
class Settle(Command):
    is_quick = True
    round: str
    request: requests.Settlement

    def apply(self, session: Session) -> Reply:
        return settling.settle(session, self.round, self.request)


@dataclass(slots=True)
class SettleInPart(Command):
    round: str
    request: requests.PartialSettlement

    def apply(self, session: Session) -> Reply:
        return settling.settle_in_part(session, self.round, self.request)


@dataclass(slots=True)
class Void(Command):
    round: str

    def apply(self, session: Session) -> Reply:
        return correcting.void(session, self.round)

    def is_long(self, session: Session) -> bool:
        return session.round_to_change(self.round).status == SETTLED


@dataclass(slots=True)
class Correct(Command):
    round: str
    request: requests.Correction

    def apply(self, session: Session) -> Reply:
        (result,) = correcting.correct_all(session, [(self.round, self.request)])
        if isinstance(result, HedgerowError):
            raise result
        return result

    def is_long(self, session: Session) -> bool:
        return True


@dataclass(slots=True)
class CorrectMany(Command):
    corrections: list[Correct]

    def apply(self, session: Session) -> list[Reply | HedgerowError]:
        return correcting.correct_all(session, [(each.round, each.request) for each in self.corrections])

    def is_long(self, session: Session) -> bool:
        return True


@dataclass(slots=True)
class AddExpert(Command):
    name: str
    reason: str | None = None
    request_id: str | None = None

    def apply(self, session: Session) -> Reply:
        return opening.add_expert(session, self.name, self.reason, self.request_id)


@dataclass(slots=True)
class RetireExpert(Command):
    name: str
    reason: str | None = None
    request_id: str | None = None

    def apply(self, session: Session) -> Reply:
        return opening.retire_expert(session, self.name, self.reason, self.request_id)


@dataclass(slots=True)
class Steer(Command):
    request: Steering

    def apply(self, session: Session) -> Reply:
        return steering.steer(session, self.request)

    def is_long(self, session: Session) -> bool:
        return steering.is_switch(session, self.request)


@dataclass(slots=True)
class Prune(Command):
    frees_space = True
    query: PruneQuery

    def apply(self, session: Session) -> Reply:
        if session.is_panel:
            from hedgerow.sessions.panels import log, replay  # They bring in the readers of tables.

            with log.all_or_nothing(session) as panel:
                return Reply(replay.prune(panel, self.query))
        return cuts.prune(session, self.query)

    def is_long(self, session: Session) -> bool:
        return True

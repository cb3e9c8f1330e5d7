"""A session: a learner, its experts, and where its log stands. The use cases in this package act on it."""

import copy
import time
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from hedgerow.contract.requests import LearnerSpec, NewSession
from hedgerow.errors import NotFoundError
from hedgerow.learning.learner import Learner
from hedgerow.learning.roster import Roster
from hedgerow.learning.setup import Setup
from hedgerow.sessions.round import CHECKPOINT_EVERY, Checkpoint, Record, Round

Reply = tuple[int, dict[str, Any]]
"""An HTTP status, and a body."""


class Change(NamedTuple):
    """An expert joins or retires, just before the event at a log position."""

    position: int
    name: str
    joins: bool


class Spec(NamedTuple):
    """What is fixed about a session. Sessions that differ only in id and seed share one."""

    text: bytes
    setup: Setup
    roster: Roster
    adds_experts: bool
    expire_after: int | None

    @classmethod
    def read(cls, text: bytes) -> "Spec":
        return _read_small_spec(text) if len(text) < 20_000 else _read_spec(text)

    def seeded(self, seed: int) -> Setup:
        setup = copy.copy(self.setup)
        setup.seed = seed
        return setup


@dataclass(slots=True, eq=False)
class Session:
    id: str
    spec: Spec
    request: bytes
    """The request that created it, to tell a retry from a conflict."""
    learner: Learner
    roster: Roster
    record: Record
    created_at: float
    updated_at: float
    changes: list[Change] = field(default_factory=list)
    position: int = 0
    opened: int = 0
    pending: int = 0
    """Rounds that are open."""
    booked: int = 0
    """Rounds that a portfolio's ledger has booked, in opening order."""
    corrections: int = 0

    @classmethod
    def create(cls, session_id: str, request: NewSession, record: Record) -> "Session":
        setup = Setup(request)
        filled = {**setup.filled, "new_experts": request.new_experts or "refuse", "expire_after": request.expire_after}
        del filled["seed"]
        spec, now = Spec.read(orjson.dumps(filled)), time.time()
        learner = Learner.start(spec.seeded(setup.seed))
        return cls(session_id, spec, orjson.dumps(content_of(request)), learner, spec.roster, record, now, now)

    def round(self, round_id: str) -> Round:
        if found := self.record.find(round_id):
            return found
        raise NotFoundError(f"Session {self.id!r} has no round {round_id!r}. Check the id, or open the round first.")

    def advance(self) -> None:
        """Moves the log past an opening or a settlement."""
        self.position += 1
        if self.position % CHECKPOINT_EVERY == 0:
            self.record.keep_checkpoint(Checkpoint(self.position, self.booked, self.learner.snapshot()))

    def change_roster(self, changes: list[Change]) -> None:
        self.roster = apply_changes(self.learner, self.roster, changes)
        self.changes += changes


def content_of(request: NewSession) -> dict[str, Any]:
    """What a retry must repeat: the fields as parsed, with no defaults, and the experts in any order."""
    content = request.model_dump(exclude_none=True, exclude={"id", "op", "session"})
    # Python takes True for 1, and JSON writers refuse whole numbers past 64 bits.
    if request.params:
        content["params"] = {name: repr(value).removesuffix(".0") for name, value in request.params.items()}
    if request.labels:
        content["labels"] = [repr(label).removesuffix(".0") for label in request.labels]
    return {**content, "experts": sorted(request.experts)}


def roster_after(roster: Roster, changes: list[Change]) -> Roster:
    if not changes:
        return roster
    active = {name: name not in roster.retired for name in roster.names}
    active.update((change.name, change.joins) for change in changes)
    return Roster(list(active), (name for name, is_active in active.items() if not is_active))


def apply_changes(learner: Learner, roster: Roster, changes: list[Change]) -> Roster:
    """Makes the changes in the learner, and gives the roster that follows. Newcomers in a row join together."""
    after = roster_after(roster, changes)
    size = learner.experts
    for change in changes:
        place = after.places[change.name]
        if place >= size:
            size = place + 1
            continue
        learner.admit(size - learner.experts)
        (learner.recall if change.joins else learner.retire)(place)
    learner.admit(size - learner.experts)
    return after


def _read_spec(text: bytes) -> Spec:
    fields = orjson.loads(text)
    adds_experts, expire_after = fields.pop("new_experts") == "add", fields.pop("expire_after")
    setup = Setup(LearnerSpec.model_validate(fields))
    return Spec(text, setup, Roster(setup.experts), adds_experts, expire_after)


_read_small_spec = lru_cache(256)(_read_spec)

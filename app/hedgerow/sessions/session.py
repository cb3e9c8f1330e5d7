"""A session: an engine, its experts, and where its log stands. The use cases in this package act on it."""

import time
from dataclasses import dataclass, field, fields
from functools import lru_cache
from statistics import fmean
from typing import Any, NamedTuple

import orjson

from hedgerow.contract.requests import LearnerSpec, NewSession
from hedgerow.contract.steering import Rule
from hedgerow.errors import ConflictError, NotFoundError, parse
from hedgerow.learning.engine import Engine
from hedgerow.sessions.changes import (
    Change,
    apply_change,
    before_cut,
    latest,
    roster_after,
    tags_after,
    task_after,
    was_pruned,
)
from hedgerow.sessions.record import Record
from hedgerow.sessions.round import CHECKPOINT_EVERY, Checkpoint, Round
from hedgerow.tasks import Task
from hedgerow.tasks.roster import Roster
from hedgerow.tasks.setup import Ranges, Setup, seed_of


class Reply(NamedTuple):
    answer: dict[str, Any]
    created: bool = False
    """Whether the call made something new, which a retry does not."""


class Spec(NamedTuple):
    """A session's settings, of which only a switch changes any. Sessions that differ only in id and seed share one."""

    text: bytes
    setup: Setup
    roster: Roster
    adds_experts: bool
    expire_after: int | None

    @classmethod
    def read(cls, text: bytes) -> "Spec":
        return _read_small_spec(text) if len(text) < 20_000 else _read_spec(text)

    @classmethod
    def of(cls, request: NewSession) -> "Spec":
        filled = Setup(request).filled
        filled |= {"new_experts": request.new_experts or "refuse", "expire_after": request.expire_after}
        del filled["seed"]
        return cls.read(orjson.dumps(filled))

    @property
    def rule(self) -> dict[str, Any]:
        filled = self.setup.filled
        return {name: filled[name] for name in Rule.model_fields if filled.get(name) is not None}

    def under(self, rule: dict[str, Any]) -> "Spec":
        """The same but for its rule."""
        return self.of(parse(NewSession, orjson.loads(self.text) | dict.fromkeys(Rule.model_fields) | rule))

    def with_experts(self, experts: list[str]) -> "Spec":
        """The same but for its first experts. A new one has the mean prior."""
        old = orjson.loads(self.text)
        prior = old["prior"] and {name: old["prior"].get(name, fmean(self.setup.prior)) for name in experts}
        return self.of(parse(NewSession, old | {"experts": experts, "prior": prior}))


@dataclass(slots=True, eq=False)
class Session:
    id: str
    spec: Spec
    request: bytes
    """The request that created it, to tell a retry from a conflict."""
    engine: Engine
    roster: Roster
    record: Record
    created_at: float
    updated_at: float
    weights: list[float] = field(default_factory=list)
    """As they last stood, with NaN for the retired. They are known without the engine."""
    changes: list[Change] = field(default_factory=list)
    position: int = 0
    opened: int = 0
    pending: int = 0
    """Rounds that are open."""
    corrections: int = 0
    is_stale: bool = False
    """Whether its state was stored by another version of its algorithm. Its engine then knows only the totals, and
    must be rebuilt from the log before it serves or learns."""
    cut: int = 0
    """The position before which its log has been pruned."""
    _task: tuple[int, Task] | None = None
    """The task after so many changes."""

    @classmethod
    def create(cls, session_id: str, request: NewSession, record: Record) -> "Session":
        """It has no `weights` yet, since those take a compiled kernel."""
        spec, now = Spec.of(request), time.time()
        engine = spec.setup.start(seed_of(request))
        session = cls(session_id, spec, orjson.dumps(content_of(request)), engine, spec.roster, record, now, now)
        if request.tags:
            session.changes.append(Change(0, "tags", [], now, 0, after={"tags": sorted(set(request.tags))}))
        return session

    @property
    def bounds(self) -> Ranges:
        return latest(self.changes, "bounds")

    @property
    def tags(self) -> list[str]:
        return tags_after(self.changes)

    def roster_at(self, position: int) -> Roster:
        """The experts as the event at a position of the log met them."""
        if not self.changes or self.changes[-1].position <= position:
            return self.roster
        return roster_after(self.spec.roster, (change for change in self.changes if change.position <= position))

    def joinings(self) -> list[int]:
        """The position at which each expert but the first ones joined, in the order of the roster."""
        joins = [change for change in reversed(self.changes) if change.kind == "join"]
        first = {name: change.position for change in joins for name in change.names}
        return sorted(position for name, position in first.items() if name not in self.spec.roster.places)

    def rule_at(self, position: int, changes_made: int = 0) -> dict[str, Any]:
        """The rule in force at a position of the log, or once so many changes had been made, if that is later."""
        for change in self.changes[changes_made:]:
            if change.kind == "switch" and change.position > position:
                return change.before or {}
        return self.spec.rule

    @property
    def task(self) -> Task:
        if not self.changes:
            return self.spec.setup.task
        if self._task is None or self._task[0] != len(self.changes):
            self._task = len(self.changes), task_after(self.spec.setup.task, self.changes)
        return self._task[1]

    @property
    def is_panel(self) -> bool:
        return self.engine.design.panel is not None

    @property
    def settled(self) -> int:
        return int(self.engine.totals["rounds"].sum())

    def round(self, round_id: str) -> Round:
        if found := self.record.find(round_id):
            return found
        advice = "Check the id, or open the round first."
        if self.cut:
            advice = (
                f"History before {latest(self.changes, 'prune').get('before')} was pruned. Otherwise, check the id."
            )
        raise NotFoundError(f"Session {self.id!r} has no round {round_id!r}. {advice}", kind="no-round")

    def round_to_change(self, round_id: str) -> Round:
        if found := self.record.find(round_id):
            return found
        if self.cut and was_pruned(self.changes, round_id):
            raise before_cut(self.changes, round_id, "What it taught is final.")
        return self.round(round_id)

    def check_task(self, task: Task) -> None:
        """Refuses a table that was read for another session of this id."""
        if (self.spec.setup.task.name, self.spec.setup.task.fields) != (task.name, task.fields):
            raise ConflictError("The session was replaced while the table was being read. Upload it again.")

    def advance(self, events: int = 1) -> None:
        """Moves the log past openings and settlements, which must not reach beyond the next checkpoint."""
        self.position += events
        if self.position % CHECKPOINT_EVERY == 0:
            self.record.keep_checkpoint(checkpoint_of(self.engine, self.position))

    def change(self, change: Change) -> None:
        self.roster = apply_change(self.spec.setup, self.engine, self.roster, change, self.changes)
        self.weights, self.updated_at = self.engine.weights(), time.time()
        self.note(change)

    def become(self, other: "Session") -> None:
        """Takes the place of a copy on which some work has succeeded."""
        for each in fields(self):
            setattr(self, each.name, getattr(other, each.name))

    def note(self, change: Change) -> None:
        """Adds a change to the log, and leaves the engine alone."""
        self.changes.append(change._replace(at=time.time(), opened=self.opened))


def checkpoint_of(engine: Engine, position: int) -> Checkpoint:
    return Checkpoint(position, engine.totals.tobytes(), engine.snapshot())


def content_of(request: NewSession) -> dict[str, Any]:
    """What a retry must repeat: the fields as parsed, with no defaults, and the experts in any order."""
    content = request.model_dump(exclude_none=True, exclude={"id", "op", "session"})
    # Python takes True for 1, and JSON writers refuse whole numbers past 64 bits.
    if request.params:
        content["params"] = {name: repr(value).removesuffix(".0") for name, value in request.params.items()}
    if request.labels:
        content["labels"] = [repr(label).removesuffix(".0") for label in request.labels]
    if request.tags is not None:
        content["tags"] = sorted(set(request.tags))
    return {**content, "experts": sorted(request.experts)}


def _read_spec(text: bytes) -> Spec:
    given = orjson.loads(text)
    adds_experts, expire_after = given.pop("new_experts") == "add", given.pop("expire_after")
    setup = Setup(LearnerSpec.model_validate(given))
    return Spec(text, setup, Roster(setup.experts), adds_experts, expire_after)


_read_small_spec = lru_cache(256)(_read_spec)

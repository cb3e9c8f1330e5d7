"""The events of a log that are not rounds: changes to its experts, assets, rule, bounds and tags."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from hedgerow.contract.export import ChangeKind
from hedgerow.errors import ConflictError
from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Indexes
from hedgerow.tasks import Task
from hedgerow.tasks.roster import Roster
from hedgerow.tasks.setup import Setup, set_bounds

OF_EXPERTS = "join", "retire"
_NUMBER = re.compile(r"\d+")
_MOST_SPANS = 16


class Change(NamedTuple):
    """A change comes just before the event at its position. Experts who join in one change join together."""

    position: int
    kind: ChangeKind
    names: list[str]
    at: float | None = None
    opened: int | None = None
    """How many rounds had been opened."""
    reason: str | None = None
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None
    """The whole rule, all the bounds or all the tags."""
    request: str | None = None
    """The fingerprint of the request that made it."""


def fingerprint(request_id: str | None, content: Any) -> str | None:
    """A request's id and a digest of what it asks, by which its retry is known."""
    if request_id is None:
        return None
    return f"{request_id} {hashlib.sha256(orjson.dumps(content, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]}"


def is_retry(changes: Sequence[Change], request: str | None) -> bool:
    """Whether a change has this fingerprint. An id that was used for another request is refused."""
    if request is None:
        return False
    request_id = request.split()[0]
    earlier = {change.request for change in changes if change.request and change.request.split()[0] == request_id}
    if earlier and request not in earlier:
        raise ConflictError(
            f"The id {request_id!r} is that of another change. Send the same one to retry, or use a new id."
        )
    return bool(earlier)


def of_kind(changes: Iterable[Change], *kinds: str) -> list[Change]:
    return [change for change in changes if change.kind in kinds]


def latest(changes: Sequence[Change], kind: str) -> dict[str, Any]:
    """What the last change of a kind left."""
    return next((change.after or {} for change in reversed(changes) if change.kind == kind), {})


def tags_after(changes: Sequence[Change]) -> list[str]:
    return list(latest(changes, "tags").get("tags", ()))


def id_spans(earlier: list[list[str]], ids: Sequence[str], are_pruned: Sequence[bool]) -> list[list[str]]:
    """The first and the last pruned id of each pattern, such as days or `row-7`, added to the `earlier` spans.

    A pattern gets a span only if its numbers have always risen. Otherwise an id within the span could be a new one.
    """
    spans = {_pattern(first): [first, last] for first, last in earlier}
    highest: dict[str, list[int] | None] = {}  # It is None once a pattern's numbers have failed to rise.
    for round_id, is_pruned in zip(ids, are_pruned, strict=True):
        pattern, numbers = _pattern(round_id), _numbers(round_id)
        before = highest.get(pattern, [])
        highest[pattern] = numbers if before is not None and before < numbers else None
        if is_pruned and highest[pattern] and (pattern in spans or len(spans) < _MOST_SPANS):
            first, last = spans.get(pattern, (round_id, round_id))
            spans[pattern] = [min(first, round_id, key=_numbers), max(last, round_id, key=_numbers)]
    old = {_pattern(span[0]): span for span in earlier}
    return list((old | {pattern: span for pattern, span in spans.items() if highest.get(pattern)}).values())


def was_pruned(changes: Sequence[Change], round_id: str) -> bool:
    """Whether an id that the session lacks lies among those that it has pruned, so that a late retry can be refused."""
    pattern, numbers = _pattern(round_id), _numbers(round_id)
    spans = latest(changes, "prune").get("ids", ())
    return any(_pattern(first) == pattern and _numbers(first) <= numbers <= _numbers(last) for first, last in spans)


def before_cut(changes: Sequence[Change], round_id: str, advice: str) -> ConflictError:
    before = latest(changes, "prune").get("before")
    return ConflictError(
        f"Round {round_id!r} lies before the cut: history before {before} was pruned. {advice}", kind="pruned"
    )


def backfilled_in(changes: Sequence[Change], numbers: Indexes) -> dict[str, NDArray[np.bool_]]:
    """For each expert that was backfilled, in which of the rounds with these numbers."""
    found: dict[str, NDArray[np.bool_]] = {}
    for change in of_kind(changes, "backfill"):
        for name, ends in (change.after or {}).get("rounds", {}).items():
            # Each pair is a first and a last round, counted from 1.
            is_within = np.searchsorted((np.array(ends) - [1, 0]).ravel(), numbers, side="right") % 2 == 1
            found[name] = found.get(name, False) | is_within
    return found


def _pattern(round_id: str) -> str:
    return _NUMBER.sub("#", round_id)


def _numbers(round_id: str) -> list[int]:
    return list(map(int, _NUMBER.findall(round_id)))


def roster_after(roster: Roster, changes: Iterable[Change]) -> Roster:
    changed = {name: kind == "join" for _, kind, names, *_ in changes if kind in OF_EXPERTS for name in names}
    if not changed:
        return roster
    active = {name: name not in roster.retired for name in roster.names} | changed
    return Roster(list(active), (name for name, is_active in active.items() if not is_active))


def task_after(task: Task, changes: Sequence[Change]) -> Task:
    if assets := [name for change in of_kind(changes, "assets") for name in change.names]:
        task = task.changed(assets=assets)
    if settings := {name: it for change in of_kind(changes, "settings") for name, it in (change.after or {}).items()}:
        task = task.patched(settings)
    return task.changed(of_gains=True) if of_kind(changes, "gains") else task


def repeat_settings(task: Task, engine: Engine, changes: Sequence[Change]) -> None:
    """Tells an engine of each change of the task's settings, with the round from which it holds."""
    for change in of_kind(changes, "settings"):
        if (later := task.patched(change.after or {})).settings != task.settings:
            engine.change_settings(change.opened or 0, later.settings)
        task = later


def apply_change(setup: Setup, engine: Engine, roster: Roster, change: Change, log: Sequence[Change] = ()) -> Roster:
    """Makes the change in the engine, and gives the roster that follows. `log` holds at least the changes before it.

    The whole log is always learned under today's rule, so a switch only marks what another rule served.
    """
    if change.kind == "switch":
        engine.note_switch()
    if change.kind in ("settings", "bounds"):  # Bounds must keep within a cap, so a change of either sets them.
        made = [*takewhile(lambda earlier: earlier is not change, log), change]
        task = task_after(setup.task, made)
        if change.kind == "settings" and engine.keeps_books:
            engine.change_settings(engine.opened if change.opened is None else change.opened, task.settings)
        if change.kind == "bounds" or latest(made, "bounds"):
            set_bounds(task, engine, roster.names, latest(made, "bounds"))
    if change.kind == "assets":
        sizes = engine.design.sizes(engine.sizes.experts, engine.sizes.width + len(change.names))
        setup.check_room(sizes.experts, sizes.width)
        engine.grow(sizes)
        setup.task.prepare(engine, change.names)
    if change.kind not in OF_EXPERTS:
        return roster
    known = [roster.places[name] for name in change.names if name in roster.places]
    if newcomers := len(change.names) - len(known):
        setup.check_room(len(roster.names) + newcomers, engine.sizes.width)
        engine.add_experts(newcomers)
    for place in known:
        if change.kind == "join" and roster.names[place] not in roster.retired:
            continue  # It was backfilled, and so has been there from the start.
        engine.set_prior(place, _prior_on_return(setup, engine, place) if change.kind == "join" else 0.0)
    return roster_after(roster, [change])


def _prior_on_return(setup: Setup, engine: Engine, place: int) -> float:
    """One of the first experts gets its own again, and a later one the mean."""
    return setup.prior[place] if place < len(setup.prior) else float(engine.prior[engine.prior > 0].mean())


def read_changes(stored: bytes) -> list[Change]:
    return [Change(**change) for change in orjson.loads(stored)]


def write_changes(changes: Iterable[Change]) -> bytes:
    return orjson.dumps(list(map(change_fields, changes)))


def change_fields(change: Change) -> dict[str, Any]:
    return {name: value for name, value in change._asdict().items() if value is not None}

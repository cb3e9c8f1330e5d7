"""What an export must satisfy.

Its changes and its runs are checked as the requests that made them were. The state at a pruned session's cut cannot be
learned again or checked by its values, so such an export ends with a checksum.
"""

import hashlib
import json
from base64 import b64decode
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import orjson
from pydantic import ValidationError

from hedgerow import limits
from hedgerow.contract.base import Request
from hedgerow.contract.export import LAST_MOMENT, BackfillSummary, ExportedRun, PruneSummary
from hedgerow.contract.steering import Rule, Steering
from hedgerow.errors import InvalidError, Model, explain, parse
from hedgerow.learning.results import Served, pad
from hedgerow.learning.schedule import SETTLED, Timeline
from hedgerow.sessions.batch import Batch
from hedgerow.sessions.changes import OF_EXPERTS, of_kind, roster_after
from hedgerow.sessions.round import Round
from hedgerow.sessions.session import Session
from hedgerow.tasks.base import BLOCK, Task
from hedgerow.tasks.setup import check_bounds

_SUMMARIES: dict[str, type[Request]] = {"prune": PruneSummary, "backfill": BackfillSummary}


class Checksum:
    """It covers the state at a pruned session's cut, and the settings and the changes that led to that state.

    The rule is left out, because editing it is a way to switch.
    """

    def __init__(self, header: dict[str, Any]) -> None:
        spec = {name: value for name, value in header["spec"].items() if name not in Rule.model_fields}
        self._digest = hashlib.sha256(_canonical([spec, *map(header.get, ("changes", "cut", "panel"))]))

    def appended_to(self, entries: Iterable[Any]) -> Iterator[Any]:
        yield from map(self._add, entries)
        yield {"checksum": self._digest.hexdigest()}

    def taken_from(self, entries: Iterable[Any]) -> Iterator[Any]:
        """Gives the other entries. It refuses a wrong checksum as they end, which is before any state is played."""
        given = None
        for entry in entries:
            if type(entry) is dict and entry.keys() == {"checksum"}:
                given = entry["checksum"]
            else:
                yield self._add(entry)
        require(given == self._digest.hexdigest(), "the state at its cut, or a setting, does not match its checksum")

    def _add(self, entry: Any) -> Any:
        """A panel's state is in its entries of some `kind`, and follows the order of its series' `names`."""
        if type(entry) is dict and ("kind" in entry or "names" in entry):
            self._digest.update(_canonical(entry))
        return entry


def is_pruned(header: dict[str, Any]) -> bool:
    return bool(header.get("cut") or header.get("panel", {}).get("cut"))


def _canonical(part: Any) -> bytes:
    """JSON tools may reorder keys, and write 1.0 as 1."""
    return orjson.dumps(json.loads(orjson.dumps(part), parse_int=float), option=orjson.OPT_SORT_KEYS)


def read_run(exported: ExportedRun, like: Round, number: int) -> Batch:
    """Raises ValueError where the columns do not fit each other, or do not fit the round `like`."""
    count = len(exported.ids)

    def column(name: str, *shape: int, kind: str = "<f8") -> Any:
        return np.frombuffer(bytearray(b64decode(getattr(exported, name))), kind).reshape(shape)

    rows, opening, closing = (column(name, count, kind="<i8") for name in ("rows", "opening", "closing"))
    if not like.revisions or not 1 <= rows.min() <= rows.max() <= (limits.BLOCK_ROWS if like.form & BLOCK else 1):
        raise ValueError
    starts = np.concatenate([[0], rows.cumsum()])
    return Batch(
        number + np.arange(count),
        exported.ids,
        like.flags,
        like.form | like.revisions[-1].form,
        starts,
        Timeline(opening, closing, np.full(count, SETTLED)),
        column("opened_at", count),
        column("closed_at", count),
        column("predictions", starts[-1], *like.predictions.shape[1:]),
        Served(*(column(name, starts[-1], *values.shape[1:]) for name, values in like.served._asdict().items())),
        pad(column("outcomes", starts[-1], -1), like.revisions[-1].outcomes.shape[1]),
        column("result", count, -1) if exported.result else None,
    )


def has_possible_values(run: Batch, task: Task) -> bool:
    """Makes the checks that each of its rounds would have had alone. The task's own may raise `RowError`."""
    predictions, outcomes, results = run.predictions, run.learned_outcomes, run.results
    assert outcomes is not None
    are_possible = (
        all(((times >= 0) & (times <= LAST_MOMENT)).all() for times in (run.opened_at, run.closed_at))
        and not any((np.abs(values) > limits.MAGNITUDE).any() for values in (predictions, outcomes))
        and all(np.isfinite(values).all() for values in run.served)
        and (results is None or (results.shape[1] > 1 and np.isfinite(results[:, :2]).all()))
        and np.logical_or.reduceat(~np.isnan(outcomes).all(axis=1), run.starts[:-1]).all()
        and task.is_possible(run.served)
        and task.knows_labels(predictions, outcomes)
    )
    if are_possible:
        task.check_predictions(predictions)
        task.check_outcomes(outcomes, confirmed=True)
    return bool(are_possible)


def check_changes(session: Session, end: int) -> None:
    """Checks their order, up to the position `end`, and the experts and assets that they name."""
    active, position = set(session.roster.names), 0
    joined = set(roster_after(session.roster, session.changes).names)
    backfilled = {name for change in of_kind(session.changes, "backfill") for name in change.names}
    for change in session.changes:
        require(position <= change.position <= end, "its changes are out of order")
        position = change.position
        if change.kind in _SUMMARIES and not session.is_panel:
            parsed(_SUMMARIES[change.kind], change.after, "session.changes")
            require(change.kind == "prune" or {*(change.after or {})["rounds"]} <= joined, "a backfill names nobody")
        if change.kind not in OF_EXPERTS:
            continue
        names = set(change.names)
        fits = names & active <= backfilled if change.kind == "join" else names < active
        require(fits and 0 < len(names) == len(change.names), "its changes do not fit its experts")
        active = active | names if change.kind == "join" else active - names
    first, task = session.spec.setup.task, session.task
    require(task.width - first.width == len(task.assets) == len({*task.assets}), "its assets do not fit its task")
    require(task.gains_field or not task.of_gains, "its task has no gains")


def check_steering(session: Session) -> None:
    """Checks the switches, the tags and the bounds."""
    for count, change in enumerate(session.changes):
        if change.kind == "switch":
            for rule in (change.before, change.after):
                if rule is None or change.opened is None or not {"algorithm", "params"} <= rule.keys():
                    raise InvalidError("a switch does not say which rules it was between.")
                session.spec.under(parse(Rule, rule).model_dump())
        elif change.kind == "tags":
            if parse(Steering, change.after).tags is None:
                raise InvalidError("a change of tags lists none.")
        elif change.kind == "bounds":
            bounds, roster = change.after or {}, roster_after(session.spec.roster, session.changes[:count])
            if None in parse(Steering, {"bounds": bounds}).model_dump()["bounds"].values():
                raise InvalidError("a bound is null.")
            roster.align(bounds)  # Refuses an unknown name.
            check_bounds(session.task, roster, bounds)


def parsed(model: type[Model], value: Any, where: str) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise damaged(explain(error, where).rstrip(".")) from None


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise damaged(fault)


def damaged(fault: str) -> InvalidError:
    return InvalidError(f"The export is damaged: {fault}. Export the session again.")

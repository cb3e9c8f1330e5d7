"""Sessions and rounds as answers. A retry's answer is built again here from what was stored."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import orjson

from hedgerow.learning.fields import Array
from hedgerow.learning.results import UPLOADED, Result
from hedgerow.learning.schedule import OPEN, VOID
from hedgerow.sessions.round import STATUSES, Replaced, Revision, Round
from hedgerow.sessions.session import Session, Spec
from hedgerow.tasks.base import GAINS


def session_view(session: Session) -> dict[str, Any]:
    roster, spec, settled = session.roster, orjson.loads(session.spec.text), session.settled
    listed = [*spec["experts"], *roster.names[len(spec["experts"]) :]]
    return {
        "id": session.id,
        **spec,
        **session.task.fields,
        "experts": [name for name in listed if name not in roster.retired],
        "retired": sorted(roster.retired),
        "seed": session.engine.seed,
        "tags": session.tags,
        "bounds": session.bounds,
        "weights": weights_view(roster.names, session.weights),
        "rounds_settled": settled,
        "rounds_open": session.pending,
        "rounds_void": session.opened - session.pending - settled,
        "created_at": moment(session.created_at),
        "updated_at": moment(session.updated_at),
    }


def first_spec(session: Session) -> Spec:
    rule = session.rule_at(-1)
    befores = (change.before or {} for change in reversed(session.changes) if change.kind in ("settings", "holdings"))
    first = {name: value for before in befores for name, value in before.items()}
    return session.spec if rule == session.spec.rule and not first else session.spec.under(rule | first)


def creation_view(session: Session) -> dict[str, Any]:
    """The session as it was answered when new."""
    spec, born = first_spec(session), session.created_at
    engine = spec.setup.start(session.engine.seed)
    new = Session(session.id, spec, session.request, engine, spec.roster, session.record, born, born, engine.weights())
    return session_view(new) | {"tags": orjson.loads(session.request).get("tags", [])}


def weights_view(names: Sequence[str], weights: Sequence[float]) -> dict[str, float]:
    """Without the retired, whose weight is NaN, and without those who have joined since."""
    return {name: weight for name, weight in zip(names, weights, strict=False) if weight == weight}


def opened_view(session: Session, round: Round) -> dict[str, Any]:
    task = session.task
    served = task.write_served(round.predictions, round.served, round.form, round.flags, session.roster.names)
    return {"id": round.id, **served, **task.instructions(round.id)}


def version_view(session: Session, round: Round, revision: int) -> dict[str, Any]:
    """The answer to one revision of a round's predictions, with a warning if its action no longer stands."""
    answer = opened_view(session, round)
    if revision <= len(round.amendments):
        answer = {"id": round.id, **_served_view(session, round.amendments[revision - 1]), "amended": True}
    return answer | {"status": "void"} if round.status == VOID else answer


def _served_view(session: Session, old: Replaced) -> dict[str, Any]:
    return session.task.write_served(old.predictions, old.served, old.form, old.flags, session.roster.names)


def algorithm_of(session: Session, round: Round) -> str:
    """The one that served it."""
    return str(session.rule_at(round.opening, round.amendments[-1].changes if round.amendments else 0)["algorithm"])


def served_by(session: Session, first: int = 0, stop: int | None = None) -> list[dict[str, Any]]:
    """The rules under which the rounds numbered from `first` up to `stop` were opened."""
    ends = [(change.before or {}, change.opened or 0) for change in session.changes if change.kind == "switch"]
    spells, stop = [], session.opened if stop is None else stop
    for rule, end in [*ends, (session.spec.rule, stop)]:
        if (end := min(end, stop)) > first:
            spells.append(
                {"algorithm": rule["algorithm"], "params": rule["params"], "first_round": first + 1, "last_round": end}
            )
            first = end
    return spells


def settled_view(session: Session, round: Round, result: Result, revision: int = 1) -> dict[str, Any]:
    return {
        "id": round.id,
        "status": "settled",
        "loss": result.loss,
        "expected_loss": result.expected_loss,
        "weights": weights_view(session.roster.names, result.weights),
        "revision": revision,
        **result.notices,
        **(session.task.write_gains(*result[:2]) if round.revisions[revision - 1].form & GAINS else {}),
    }


def outcome_view(session: Session, outcomes: Array, form: int) -> dict[str, Any]:
    return session.task.write_outcome(outcomes, form, session.roster.names)


def round_view(session: Session, round: Round) -> dict[str, Any]:
    answer = {
        **opened_view(session, round),
        "number": round.number + 1,
        "status": STATUSES[round.status],
        "algorithm": algorithm_of(session, round),
        "uploaded": bool(round.flags & UPLOADED),
        "opened_at": moment(round.opened_at),
        "closed_at": None if round.status == OPEN else moment(round.closed_at or 0),
        "expired": round.expired,
        **session.task.write_predictions(round.predictions, round.form, session.roster.names),
    }
    if round.amendments:
        answer["amendments"] = [
            _served_view(session, old)
            | session.task.write_predictions(old.predictions, old.form, session.roster.names)
            | {"amended_at": moment(old.at), "reason": old.reason}
            for old in round.amendments
        ]
    if round.revisions:
        *earlier, latest = round.revisions
        answer |= outcome_view(session, latest.outcomes, latest.form)
        answer["loss"], answer["expected_loss"] = (latest.result or session.engine.judge(round, latest.outcomes))[:2]
        if latest.form & GAINS:
            answer |= session.task.write_gains(answer["loss"], answer["expected_loss"])
        answer["revision"] = len(round.revisions)
        answer["earlier_outcomes"] = [outcome_view(session, told.outcomes, told.form) for told in earlier]
    elif (patched := round.patched()) is not None:
        answer |= outcome_view(session, patched, round.form)
    return answer


def result_of(session: Session, round: Round, revision: Revision) -> Result:
    """An outcome that was never answered is scored now, and gets today's weights."""
    engine = session.engine
    return revision.result or Result(*engine.judge(round, revision.outcomes), session.weights, engine.notices())


def moment(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds")

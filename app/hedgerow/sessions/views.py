"""Sessions and rounds as answers. A retry's answer is built again here from what was stored."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import orjson

from hedgerow.learning import kernel
from hedgerow.learning.action import action_view
from hedgerow.learning.jit import Array
from hedgerow.learning.learner import Learner
from hedgerow.learning.report import summary
from hedgerow.learning.roster import Roster
from hedgerow.learning.tape import resize
from hedgerow.sessions.round import OPEN, STATUSES, Revision, Round
from hedgerow.sessions.session import Session


def session_view(session: Session) -> dict[str, Any]:
    learner, roster, spec = session.learner, session.roster, orjson.loads(session.spec.text)
    settled = int(learner.memory.clock[kernel.SETTLED])
    listed = [*spec["experts"], *roster.names[len(spec["experts"]) :]]
    return {
        "id": session.id,
        **spec,
        "experts": [name for name in listed if name not in roster.retired],
        "retired": sorted(roster.retired),
        "seed": learner.setup.seed,
        "weights": standing(learner, roster),
        "rounds_settled": settled,
        "rounds_open": session.pending,
        "rounds_void": session.opened - session.pending - settled,
        "created_at": moment(session.created_at),
        "updated_at": moment(session.updated_at),
    }


def creation_view(session: Session) -> dict[str, Any]:
    """The session as it was answered when new."""
    learner, spec, born = Learner.start(session.learner.setup), session.spec, session.created_at
    return session_view(Session(session.id, spec, session.request, learner, spec.roster, session.record, born, born))


def summary_view(session: Session) -> dict[str, Any]:
    learner = session.learner
    weights, totals = standing(learner, session.roster), summary(learner.task, learner.memory.totals.sum(axis=0))
    return {
        "id": session.id,
        "task": learner.task.name,
        "algorithm": learner.algorithm.name,
        "experts": len(weights),
        "rounds_settled": totals["rounds"],
        "rounds_open": session.pending,
        "leader": max(weights, key=weights.__getitem__),
        "unit": learner.task.unit,
        "score": totals["score"],
        "baseline": learner.task.baseline,
        "baseline_score": totals["baseline_score"],
        "updated_at": moment(session.updated_at),
    }


def standing(learner: Learner, roster: Roster) -> dict[str, float]:
    weights = zip(roster.names, learner.weights(), strict=True)
    return {name: weight for name, weight in weights if name not in roster.retired}


def opened_view(session: Session, round: Round) -> dict[str, Any]:
    answer = {"id": round.id}
    answer |= action_view(session.learner, session.roster.names, round.predictions, round.served, round.form)
    if session.learner.task.keeps_ledger:
        answer["period"] = f"Hold these shares from now on, and settle {round.id!r} with the price changes that follow."
    return answer


def settled_view(session: Session, round: Round, verdict: Sequence[float], revision: int = 1) -> dict[str, Any]:
    notices = session.learner.algorithm.notices
    # A verdict has NaN for the experts who had retired by then.
    weights = zip(session.roster.names, verdict[2 + len(notices) :], strict=False)
    answer = {
        "id": round.id,
        "status": "settled",
        "loss": verdict[0],
        "expected_loss": verdict[1],
        "weights": {name: weight for name, weight in weights if weight == weight},
        "revision": revision,
    }
    for place, notice in enumerate(notices):
        answer[notice] = bool(verdict[2 + place])
    return answer


def outcome_view(session: Session, outcomes: Array, form: int) -> dict[str, Any]:
    return session.learner.task.write_outcome(outcomes, form, session.roster.names)


def round_view(session: Session, round: Round) -> dict[str, Any]:
    task = session.learner.task
    answer = {
        **opened_view(session, round),
        "number": round.number + 1,
        "status": STATUSES[round.status],
        "uploaded": bool(round.served[0, 0, kernel.UPLOADED]),
        "opened_at": moment(round.opened_at),
        "closed_at": None if round.status == OPEN else moment(round.closed_at or 0),
        "expired": round.noted("expired", False),
        **task.write_predictions(round.predictions, round.form, session.roster.names),
    }
    if round.outcomes is not None:
        answer |= outcome_view(session, round.outcomes, round.form)
    if round.was_settled:
        *earlier, latest = revisions(round)
        answer["loss"], answer["expected_loss"] = verdict_of(session, round, latest)[:2]
        answer["revision"] = len(earlier) + 1
        answer["earlier_outcomes"] = [outcome_view(session, told.outcomes, told.form) for told in earlier]
    return answer


def revisions(round: Round) -> list[Revision]:
    """Every outcome that a settled round has had, the original first."""
    assert round.outcomes is not None
    earlier = [
        Revision(np.array(outcomes, np.float64), form, verdict and np.array(verdict, np.float64).tolist())
        for outcomes, form, verdict in round.noted("earlier", ())
    ]
    return [*earlier, Revision(round.outcomes, round.form, round.verdict)]


def verdict_of(session: Session, round: Round, revision: Revision) -> Sequence[float]:
    """An uploaded outcome was never answered, so it is scored now and gets today's weights."""
    if revision.verdict is not None:
        return revision.verdict
    learner = session.learner
    predictions, served = arrays(learner, round)
    return without_retired(session, learner.judge(predictions, fit_outcomes(learner, revision.outcomes), served))


def without_retired(session: Session, verdict: list[float]) -> list[float]:
    for name in session.roster.retired:
        verdict[session.roster.places[name] - session.learner.experts] = np.nan
    return verdict


def arrays(learner: Learner, round: Round) -> tuple[Array, Array]:
    """What the round was given and served with, as wide as the learner."""
    experts = round.predictions.shape[2]
    if experts == learner.experts:
        return round.predictions, round.served
    return resize(round.predictions, learner.experts), learner.fit(round.served, experts)


def fit_outcomes(learner: Learner, outcomes: Array) -> Array:
    return resize(outcomes, learner.experts) if learner.task.outcome_per_expert else outcomes


def moment(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds")

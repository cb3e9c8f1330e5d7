"""Sessions and rounds as answers. A retry's answer is built again here from what was stored."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from hedgerow.contract.tables import Reading
from hedgerow.learning.fields import Array
from hedgerow.learning.results import UPLOADED, Result
from hedgerow.learning.running import has_weight
from hedgerow.learning.schedule import OPEN, VOID
from hedgerow.sessions.changes import backfilled_in, latest, of_kind
from hedgerow.sessions.round import STATUSES, Replaced, Revision, Round
from hedgerow.sessions.session import Session, Spec
from hedgerow.tasks.base import GAINS

NO_WEIGHT = "asleep", "benched", "retired", "bounded"
"""Why an expert had no weight. One that is benched sent a prediction, and the rule gave it none."""
_ASLEEP, _BENCHED, _RETIRED, _BOUNDED = range(len(NO_WEIGHT))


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
        "rounds_pruned": sum((change.after or {})["rounds"] for change in of_kind(session.changes, "prune")),
        "created_at": moment(session.created_at),
        "updated_at": moment(session.updated_at),
    }


def first_spec(session: Session) -> Spec:
    """The spec that the session was created with, before any switch, backfill or change of settings."""
    rule, spec = session.rule_at(-1), session.spec
    if of_kind(session.changes, "backfill"):
        founders = set(orjson.loads(session.request).get("experts", ()))
        spec = spec.with_experts([name for name in spec.setup.filled["experts"] if name in founders])
    befores = (change.before or {} for change in reversed(of_kind(session.changes, "settings", "holdings")))
    first = {name: value for before in befores for name, value in before.items()}
    return spec if rule == spec.rule and not first else spec.under(rule | first)


def creation_view(session: Session) -> dict[str, Any]:
    """The session as it was answered when new."""
    spec, born = first_spec(session), session.created_at
    engine = spec.setup.start(session.engine.seed)
    new = Session(session.id, spec, session.request, engine, spec.roster, session.record, born, born, engine.weights())
    return session_view(new) | {"tags": orjson.loads(session.request).get("tags", [])}


def upload_view(session: Session, reading: Reading, **fields: Any) -> dict[str, Any]:
    """The answer to a table of rounds. The counts that `fields` leaves out are 0."""
    return {
        "id": session.id,
        **dict.fromkeys(("rounds_settled", "rounds_open", "rounds_known", "rounds_corrected"), 0),
        **fields,
        "weights": weights_view(session.roster.names, session.weights),
        "table": reading.model_dump(),
    }


def weights_view(names: Sequence[str], weights: Sequence[float]) -> dict[str, float]:
    """Without the retired, whose weight is NaN, and without those who have joined since."""
    return {name: weight for name, weight in zip(names, weights) if weight == weight}  # noqa: B905 - `strict` is slow


def opened_view(session: Session, round: Round) -> dict[str, Any]:
    task = session.task
    served = task.write_served(round.predictions, round.served, round.form, round.flags, session.roster.names)
    return {"id": round.id, **served, **task.instructions(round.id)}


def version_view(session: Session, round: Round, revision: int) -> dict[str, Any]:
    """The answer to one revision of a round's predictions, with a warning if its action no longer stands."""
    answer = opened_view(session, as_served(session, round))
    if revision <= len(round.amendments):
        answer = {"id": round.id, **_served_view(session, round.amendments[revision - 1]), "amended": True}
    return answer | {"status": "void"} if round.status == VOID else answer


def _served_view(session: Session, old: Replaced) -> dict[str, Any]:
    return session.task.write_served(old.predictions, old.served, old.form, old.flags, session.roster.names)


def algorithm_of(session: Session, round: Round) -> str:
    """The algorithm that served the round, or its latest amendment."""
    return str(session.rule_at(round.opening, round.amendments[-1].changes if round.amendments else 0)["algorithm"])


def served_by(session: Session, first: int = 0, stop: int | None = None) -> list[dict[str, Any]]:
    """The rules under which the rounds numbered from `first` up to `stop` were opened."""
    ends = [(change.before or {}, change.opened or 0) for change in of_kind(session.changes, "switch")]
    spells, stop = [], session.opened if stop is None else stop
    for rule, end in [*ends, (session.spec.rule, stop)]:
        if (end := min(end, stop)) > first:
            spells.append(
                {"algorithm": rule["algorithm"], "params": rule["params"], "first_round": first + 1, "last_round": end}
            )
            first = end
    return spells


def settled_view(session: Session, round: Round, result: Result, revision: int = 1) -> dict[str, Any]:
    loss, expected_loss, weights, notices = result
    answer = {
        "id": round.id,
        "status": "settled",
        "loss": loss,
        "expected_loss": expected_loss,
        "weights": weights_view(session.roster.names, weights),
        "revision": revision,
        **notices,
    }
    if round.revisions[revision - 1].form & GAINS:
        answer |= session.task.write_gains(loss, expected_loss)
    return answer


def outcome_view(session: Session, outcomes: Array, form: int) -> dict[str, Any]:
    return session.task.write_outcome(outcomes, form, session.roster.names)


def as_served(session: Session, round: Round) -> Round:
    """Without the predictions that were backfilled, which had no part in its action."""
    backfilled = backfilled_in(session.changes, np.array([round.number])) if session.changes else {}
    places = [session.roster.places[name] for name, (is_so,) in backfilled.items() if is_so]
    if not (places := [place for place in places if not round.served.weights[:, :, place].any()]):
        return round
    predictions = round.predictions.copy()
    predictions[:, :, places] = np.nan
    return replace(round, predictions=predictions)


def reasons_for_no_weight(session: Session, position: int, is_awake: NDArray[np.bool_], weights: Array) -> Array:
    """For rows served under the changes up to a position, `[row, expert]`: a place in `NO_WEIGHT`, or else NaN."""
    roster = session.roster_at(position)
    bounds = latest([change for change in session.changes if change.position <= position], "bounds")
    lows_take_all = sum(low for name, (low, _) in bounds.items() if name not in roster.retired) >= 1
    reasons = np.where(is_awake, np.where(has_weight(np.abs(weights)), np.nan, _BENCHED), _ASLEEP)
    reasons[:, [roster.places[name] for name in roster.retired]] = _RETIRED
    is_bounded = [
        lows_take_all or bounds.get(name, (0, 1))[1] == 0 for name in session.roster.names[: weights.shape[1]]
    ]
    reasons[(reasons == _BENCHED) & is_bounded] = _BOUNDED
    reasons[:, len(roster.names) :] = np.nan
    return reasons


def round_view(session: Session, round: Round) -> dict[str, Any]:
    whole, round, names = round, as_served(session, round), session.roster.names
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
    if round is not whole:
        apart = np.where(np.isnan(round.predictions), whole.predictions, np.nan)
        answer["backfilled"] = session.task.write_predictions(apart, round.form, names)["predictions"]
    weights = answer["weights"]
    if len(weights) < round.predictions.shape[2] or not has_weight(np.abs(list(weights.values()))).all():
        is_awake = ~np.isnan(np.fmax.reduce(round.predictions, axis=(0, 1)))
        (reasons,) = reasons_for_no_weight(
            session, round.opening, is_awake[None], round.served.weights.mean((0, 1))[None]
        )
        named = ((name, reason) for name, reason in zip(names, reasons, strict=False) if reason == reason)
        answer["no_weight"] = {
            name: NO_WEIGHT[int(why)] for name, why in named if name not in answer.get("backfilled", ())
        }
    if round.amendments:
        answer["amendments"] = [
            _served_view(session, old)
            | session.task.write_predictions(old.predictions, old.form, session.roster.names)
            | {"amended_at": moment(old.at), "reason": old.reason}
            for old in round.amendments
        ]
    if round.revisions:
        *earlier, last = round.revisions
        answer |= outcome_view(session, last.outcomes, last.form)
        answer["loss"], answer["expected_loss"] = (last.result or session.engine.judge(round, last.outcomes))[:2]
        if last.form & GAINS:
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

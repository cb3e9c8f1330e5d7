"""Changing a live session's rule, settings, bounds and tags, and listing its changes."""

from typing import Any

from hedgerow.contract.export import ChangeKind
from hedgerow.contract.steering import Rule, Settings, Steering
from hedgerow.errors import ConflictError, InvalidError
from hedgerow.learning.algorithms import ALGORITHMS
from hedgerow.learning.engine import RangeError
from hedgerow.sessions import views
from hedgerow.sessions.changes import Change, fingerprint, is_retry
from hedgerow.sessions.replay import rebuild
from hedgerow.sessions.reporting import open_rounds
from hedgerow.sessions.session import Reply, Session, Spec
from hedgerow.sessions.settlements import void_open
from hedgerow.tasks import Task
from hedgerow.tasks.setup import Ranges, check_bounds

_OF_SPEC = "expire_after", "new_experts"
"""Every session has these settings, and no replay needs their earlier values. The others are the task's."""


def steer(session: Session, request: Steering) -> Reply:
    """Applies all of the request or none of it. What is already so is no change."""
    request_key = _fingerprint(request)
    if is_retry(session.changes, request_key):
        return Reply(views.session_view(session))
    spec, settings = _spec_after(session, request), _settings_in(session, request)
    task = session.task.patched(settings)
    bounds = _bounds_with(session, task, request.bounds or {})
    tags = session.tags if request.tags is None else sorted(set(request.tags))
    old, new = _own_fields(session.spec, session.task), _own_fields(spec, task)
    changed = [name for name in settings if old[name] != new[name]]
    wanted: dict[ChangeKind, tuple[dict[str, Any], dict[str, Any]]] = {
        "switch": (session.spec.rule, spec.rule),
        "holdings": (_holdings(session.spec), _holdings(spec)),
        "settings": ({name: old[name] for name in changed}, {name: new[name] for name in changed}),
        "bounds": (session.bounds, bounds),
        "tags": ({"tags": session.tags}, {"tags": tags}),
    }
    if _relearns(session, spec):
        _switch(session, spec)
    session.spec = spec
    changes = [(kind, before, after) for kind, (before, after) in wanted.items() if before != after]
    for kind, before, after in changes:
        session.change(Change(session.position, kind, [], None, None, request.reason, before, after, request_key))
    if "expire_after" in changed:
        _expire(session)
    if request_key and not changes:  # Otherwise its late retry would undo a later change.
        session.note(Change(session.position, "unchanged", [], request=request_key))
    return Reply(views.session_view(session))


def is_long(session: Session, request: Steering) -> bool:
    """Whether the log must be learned again, or searched for rounds that now expire."""
    if is_retry(session.changes, _fingerprint(request)):
        return False
    spec = _spec_after(session, request)
    return _relearns(session, spec) or bool(session.pending and spec.expire_after != session.spec.expire_after)


def _expire(session: Session) -> None:
    """An opening expires only the round that has just become too old, so those that already are must go now."""
    if session.is_panel:
        from hedgerow.sessions.panels.reports import count_open

        count_open(session)
    elif after := session.spec.expire_after:
        overdue = [round for round in open_rounds(session) if round.number + after < session.opened]
        for round in sorted(overdue, key=lambda round: round.number):
            round.expired = True
            void_open(session, round)


def _relearns(session: Session, spec: Spec) -> bool:
    return spec.rule != session.spec.rule or _holdings(spec) != _holdings(session.spec)


def _holdings(spec: Spec) -> dict[str, Any]:
    return {"holdings": spec.setup.task.fields.get("holdings")}


def _own_fields(spec: Spec, task: Task) -> dict[str, Any]:
    return task.fields | {"expire_after": spec.expire_after, "new_experts": "add" if spec.adds_experts else "refuse"}


def _spec_after(session: Session, request: Steering) -> Spec:
    spec = spec_with(session, request)
    if given := request.model_dump(include={*_OF_SPEC, "holdings"}, exclude_unset=True):
        spec = spec.under(spec.rule | given)
    if session.cut and _holdings(spec) != _holdings(session.spec):
        raise ConflictError("holdings: the first rounds were pruned, so they are fixed now.", kind="pruned")
    return spec


def _settings_in(session: Session, request: Steering) -> dict[str, Any]:
    """The settings that the request gives. One that the task lacks is refused, unless it is null."""
    given, own = request.model_dump(include=set(Settings.model_fields), exclude_unset=True), session.task.fields
    for name in sorted(given.keys() - {*own, *_OF_SPEC}):
        if given.pop(name) is not None:
            raise InvalidError(f"{name}: a {session.task.name} session has no such field. Leave it out.")
    return given


def spec_with(session: Session, asked: Rule) -> Spec:
    """The session's spec under the rule that is asked for."""
    rule, given = session.spec.rule, asked.model_dump(include=set(Rule.model_fields), exclude_none=True)
    if not given:
        return session.spec
    if given.get("algorithm", rule["algorithm"]) == rule["algorithm"]:
        given["params"] = rule["params"] | given.get("params", {})
    else:
        pools_itself = given["algorithm"] in ALGORITHMS and ALGORITHMS[given["algorithm"]].pools_itself
        rule = {"loss_range": rule.get("loss_range"), "learn_by": None if pools_itself else rule.get("learn_by")}
    spec = session.spec.under(rule | given)
    if asked.loss_range and (spec.rule.get("loss_range") is None or not session.task.game.sees_every_loss):
        raise InvalidError(f"loss_range: it cannot be changed for {spec.setup.algorithm.name}. Leave the field out.")
    spec.setup.check_room(len(session.roster.names), session.task.width)
    return spec


def outside_range(session: Session, spec: Spec, error: RangeError) -> InvalidError:
    low, high = spec.setup.task.loss_range
    return InvalidError(
        f"{spec.setup.algorithm.name} needs every loss within [{low:g}, {high:g}], but expert "
        f"{session.roster.names[error.expert]!r} has had one of {error.loss:g}. Send a wider loss_range with it."
    )


def list_changes(session: Session) -> dict[str, Any]:
    return {"changes": [_change_view(change) for change in session.changes if change.kind != "unchanged"]}


def _switch(session: Session, spec: Spec) -> None:
    """The engine is replaced only when the whole log has been learned, so a refusal leaves the old one."""
    old, session.spec = session.spec, spec
    try:
        rebuild(session)
    except RangeError as error:
        session.spec = old
        rebuild(session)  # Open rounds may already hold the new rule's memos.
        raise outside_range(session, spec, error) from None


def _bounds_with(session: Session, task: Task, given: dict[str, list[float] | None]) -> Ranges:
    """The bounds that follow, which must fit the task's limits as they will be."""
    bounds = {name: ends for name, ends in sorted((session.bounds | given).items()) if ends is not None}
    if given or task.fields != session.task.fields:
        session.roster.align(given)  # Refuses an unknown name.
        task.check_enough(len(session.roster.active))
        check_bounds(task, session.roster, bounds)
    return bounds


def _fingerprint(request: Steering) -> str | None:
    """Null is a value for the settings and the holdings, so they count only where they are given."""
    absent = {*Settings.model_fields, "holdings"} - request.model_fields_set
    params = repr(sorted((request.params or {}).items()))
    return fingerprint(request.id, request.model_dump(exclude=absent) | {"params": params})


def _change_view(change: Change) -> dict[str, Any]:
    after = change.after and dict(change.after)
    if after and change.kind == "prune":
        after.pop("ids", None)  # They are kept only to know a late retry.
    return {
        "kind": change.kind,
        "at": None if change.at is None else views.moment(change.at),
        "reason": change.reason,
        "first_round": None if change.opened is None else change.opened + 1,
        "names": change.names,
        "before": change.before,
        "after": after,
    }

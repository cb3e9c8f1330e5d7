"""Rewrites the parts of an export of version 1 as those of version 2.

Version 1 packed all that a row was served with into one list, `served`: the rounds opened and settled before it, 1 if
it was uploaded, the task's notes, the action and the weights. A `verdict` held the loss, the expected loss, halving's
notice and the weights.
"""

from typing import Any

import numpy as np

_STAMP = 3
_NOTES = {"forecast": 4, "vote": 1, "bandit": 2}
_DRAWS = {"choice", "bandit"}


def upgrade_session(session: dict[str, Any]) -> dict[str, Any]:
    known, changes = set(session["spec"]["experts"]), list[dict[str, Any]]()
    arrived_at = None
    for change in session.get("changes", []):
        position, name = change["position"], change["name"]
        # Newcomers at one position came in one opening if the session lets them, and otherwise by a call each.
        if name not in known and position == arrived_at and session["spec"].get("new_experts") == "add":
            changes[-1]["names"].append(name)
        else:
            changes.append({"position": position, "kind": "join" if change["joins"] else "retire", "names": [name]})
        arrived_at = None if name in known else position
        known.add(name)
    return {name: value for name, value in session.items() if name != "snapshot"} | {"changes": changes}


def upgrade_round(round: dict[str, Any], spec: dict[str, Any], experts: int) -> dict[str, Any]:
    """`experts` is how many there were at the round's opening."""
    task, algorithm = spec["task"], spec.get("algorithm")
    action = {"portfolio": experts, "probability": len(spec.get("labels") or [0, 1])}.get(task, 1)
    first = _STAMP + _NOTES.get(task, 0)
    served = np.array(round["served"], np.float64).reshape(-1, first + action + experts)
    upgraded = {name: value for name, value in round.items() if name not in ("served", "patched", "revisions")}
    upgraded |= {
        "uploaded": bool(served[0, 2]),
        "drawn": task in _DRAWS or (task == "vote" and bool(served[0, _STAMP])),
        "offset": algorithm in ("auto", "ridge"),
        "actions": served[:, first:-experts].ravel().tolist(),
        "weights": served[:, -experts:].ravel().tolist(),
        "intervals": served[:, _STAMP : _STAMP + 2].ravel().tolist() if spec.get("coverage") else [],
        "revisions": [_upgrade_revision(revision, algorithm == "halving") for revision in round.get("revisions", [])],
    }
    if "patched" in round:
        known = {row: value for row, value in enumerate(round["patched"]) if value is not None}
        upgraded["patches"] = [{"digest": "", "rows": list(known), "outcome": list(known.values())}]
    return upgraded


def _upgrade_revision(revision: dict[str, Any], has_notice: bool) -> dict[str, Any]:
    upgraded = {name: value for name, value in revision.items() if name != "verdict"}
    if verdict := revision.get("verdict"):
        notices = {"restarted": bool(verdict[2])} if has_notice else {}
        weights = verdict[2 + has_notice :]
        upgraded["result"] = {"loss": verdict[0], "expected_loss": verdict[1], "weights": weights, "notices": notices}
    return upgraded

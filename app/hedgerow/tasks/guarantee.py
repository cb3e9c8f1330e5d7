"""What an algorithm's theorem says of the rounds so far. `docs/reference/guarantees.md` explains it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow.learning.engine import Engine
from hedgerow.learning.results import Bound, Promise
from hedgerow.tasks.base import Task

_CAUSES = {
    "delay": "Delay (late outcomes, blocks and corrections)",
    "bounds": "The bounds that cap or floor the weights",
    "switch": "Rounds served before the switch of algorithm",
    "benching": "Benching",
    "sorting": "Sorting the quantiles",
}


def guarantee(task: Task, engine: Engine, names: Sequence[str], not_covered: str | None = None) -> dict[str, Any]:
    if not not_covered and (own := task.own_guarantee(engine)):
        return own
    statement = engine.design.algorithm.guarantee
    if reason := not_covered or _why_not(task, engine):
        return {"applies": False, "bound": None, "holds": None, "reason": reason, "statement": statement}
    bound, rows = engine.bound(), engine.tallies.rows
    promises = {name: Promise(*pair) for name, *pair in zip(names, bound.regrets, bound.allowances, strict=True)}
    # By way of an expert that hardly ever woke, the bound is tight and says nothing, unless it is broken.
    room, is_active = bound.allowances - bound.regrets, engine.prior > 0
    is_shown = (is_active & (rows == rows[is_active].max())) | (room < -bound.rounding)
    against = names[int(np.where(is_shown, room, np.inf).argmin())]
    checked = {f"expert {against!r}": promises[against]} | {f"the {name}": one for name, one in bound.baselines.items()}
    broken = [_failure(name, one, bound) for name, one in checked.items() if not _is_kept(one, bound)]
    return {
        "applies": True,
        "holds": not broken,
        "reason": broken[0] if broken else None,
        "statement": statement,
        "against": against,
        **_figures(promises[against], bound),
        "costs": dict.fromkeys(_CAUSES, 0.0) | bound.costs,
        "delay_cost": bound.costs["delay"],
        "loss": bound.loss,
        "scaled": bound.is_scaled,
        "baselines": {
            name: {"loss": bound.loss - one.regret, **_figures(one, bound), "delay_cost": bound.costs["delay"]}
            for name, one in bound.baselines.items()
        },
    }


def _is_kept(promise: Promise, bound: Bound) -> bool:
    return bool(promise.regret <= promise.allowance + bound.rounding)


def _figures(promise: Promise, bound: Bound) -> dict[str, float]:
    regret, allowance = map(float, promise)
    return {"regret": regret, "allowance": allowance, "bound": bound.loss - regret + allowance}


def _failure(rival: str, promise: Promise, bound: Bound) -> str:
    """Names the dearest causes, as many as it takes to explain the excess."""
    said = f"The regret to {rival} is {promise.regret:.4g}, and the theorem allows {promise.allowance:.4g}."
    excess = promise.regret - promise.allowance
    for cause, cost in sorted(bound.costs.items(), key=lambda item: -item[1]):
        if cost > bound.rounding and excess > bound.rounding:
            said, excess = f"{said} {_CAUSES[cause]} cost {cost:.4g}.", excess - cost
    return said if excess <= bound.rounding else f"{said} No known cause explains {excess:.4g} of the excess."


def _why_not(task: Task, engine: Engine) -> str | None:
    algorithm = engine.design.algorithm
    if task.no_guarantee:
        return task.no_guarantee
    if algorithm.bound is None:
        return f"No bound is stated for {algorithm.name}."
    if algorithm.needs_convex and task.loss and not task.loss.is_convex:
        return f"The theorem needs a convex loss, which {task.loss.name} is not."
    if not algorithm.bounds_sleepers and not (
        engine.prior.all() and (engine.tallies.rows == engine.totals["rows"].sum()).all()
    ):
        return f"Some experts were asleep in some rounds, which the bound of {algorithm.name} does not allow for."
    return None

"""What an algorithm's theorem says of the rounds so far. `docs/reference/guarantees.md` explains it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow.learning.engine import Engine
from hedgerow.tasks.base import Task


def guarantee(task: Task, engine: Engine, names: Sequence[str], not_covered: str | None = None) -> dict[str, Any]:
    if not not_covered and (own := task.own_guarantee(engine)):
        return own
    statement = engine.design.algorithm.guarantee
    if reason := not_covered or _why_not(task, engine):
        return {"applies": False, "bound": None, "holds": None, "reason": reason, "statement": statement}
    bound, rows = engine.bound(), engine.tallies.rows
    # By way of an expert that hardly ever woke, the bound is tight and says nothing.
    is_active = engine.prior > 0
    against = int(np.where(is_active & (rows == rows[is_active].max()), bound.limits, np.inf).argmin())
    least = min([bound.limits.min(), *(limit for _, limit in bound.baselines.values())])
    return {
        "applies": True,
        "bound": bound.limits.item(against),
        "holds": bool(bound.loss <= least + bound.rounding),
        "reason": None,
        "statement": statement,
        "against": names[against],
        "delay_cost": bound.delay_costs.item(against),
        "loss": bound.loss,
        "scaled": bound.is_scaled,
        "baselines": {
            name: {"loss": float(loss), "bound": float(limit), "delay_cost": bound.total_delay_cost}
            for name, (loss, limit) in bound.baselines.items()
        },
    }


def _why_not(task: Task, engine: Engine) -> str | None:
    algorithm = engine.design.algorithm
    if task.no_guarantee:
        return task.no_guarantee
    if algorithm.bound is None:
        return f"No bound is stated for {algorithm.name}."
    # A rule that plays the mix of the experts needs that to lose no more than they do on average.
    if algorithm.act is None and task.loss and not task.loss.is_convex:
        return f"The theorem needs a convex loss, which {task.loss.name} is not."
    if not algorithm.bounds_sleepers and not (
        engine.prior.all() and (engine.tallies.rows == engine.totals["rows"].sum()).all()
    ):
        return f"Some experts were asleep in some rounds, which the bound of {algorithm.name} does not allow for."
    return None

"""A learner's running totals, put as a report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow.learning import kernel, ledger
from hedgerow.learning.jit import Array
from hedgerow.learning.learner import Learner
from hedgerow.learning.task import Task


def report(learner: Learner, names: Sequence[str], weights: Sequence[float], broken: str | None) -> dict[str, Any]:
    """`broken` is a reason, beyond those that the learner knows of, why its guarantee does not apply."""
    task, memory = learner.task, learner.memory
    live, uploaded = memory.totals
    overall = summary(task, live + uploaded)
    rows, losses, learner_losses = memory.tallies / task.lanes
    regrets = learner_losses - losses
    best = _best_expert(rows, losses, regrets)
    regret = 0.0 if best is None else float(regrets[best])
    metrics = task.metrics(overall["rows"], memory.measures, memory.book) if overall["rows"] else {}
    if task.keeps_ledger and best is not None:
        asset, wealth = ledger.best_asset(memory.book)
        metrics["best_asset"] = {"name": names[asset], "wealth": wealth}
    figures = zip(names, weights, rows.tolist(), losses.tolist(), learner_losses.tolist(), strict=True)
    return {
        **overall,
        "unit": task.unit,
        "baseline": task.baseline,
        "expert_losses": dict(zip(names, losses.tolist(), strict=True)),
        "best_expert": None if best is None else names[best],
        "regret": regret,
        "average_regret": regret / max(overall["rounds"], 1),
        "estimated": task.moves.keeps_draws,
        "guarantee": guarantee(learner, broken),
        "metrics": metrics,
        "experts": [_expert(task, *expert) for expert in figures],
        "live": summary(task, live),
        "uploaded": summary(task, uploaded),
    }


def summary(task: Task, totals: Array) -> dict[str, Any]:
    rounds, rows, loss, expected, baseline = totals.tolist()
    return {
        "rounds": int(rounds),
        "rows": int(rows),
        "loss": loss,
        "expected_loss": expected,
        "baseline_loss": baseline,
        "score": _score(task, loss, rows),
        "baseline_score": _score(task, baseline, rows),
    }


def guarantee(learner: Learner, broken: str | None) -> dict[str, Any]:
    algorithm, task, memory = learner.algorithm, learner.task, learner.memory
    totals = memory.totals.sum(axis=0)
    reason = task.no_guarantee or broken or _broken_premise(learner, totals[kernel.ROWS])
    if algorithm.bound is None or reason:
        reason = reason if algorithm.bound or task.no_guarantee else f"No bound is stated for {algorithm.name}."
        return {"applies": False, "bound": None, "holds": None, "reason": reason, "statement": algorithm.guarantee}
    low, high = task.loss_range if algorithm.bounded else (0.0, 1.0)
    floor = low * totals[kernel.ROWS]
    losses = (memory.tallies[kernel.EXPERT_LOSS] / task.lanes - floor) / (high - low)
    # Each bound is linear in the losses, so it may be averaged over the levels as they are.
    bounds = np.mean([algorithm.bound(learner.state(lane), losses) for lane in range(task.lanes)], axis=0)
    bound = float(floor + (high - low) * (bounds if learner.experts > 1 else losses).min())
    holds = bool(totals[kernel.EXPECTED] <= bound + 1e-9 * abs(bound) + 1e-12 * totals[kernel.ROWS])
    return {"applies": True, "bound": bound, "holds": holds, "reason": None, "statement": algorithm.guarantee}


def _best_expert(rows: Array, losses: Array, regrets: Array) -> int | None:
    """The one to which the learner has the most regret. Where it beat them all, that may only be the one who slept
    the most, so each is then taken to have been average in the rows that it missed."""
    if not rows.any():
        return None
    if rows.min() == rows.max():
        return int(losses.argmin())
    if regrets[rows > 0].max() < 0:
        regrets = regrets + (rows.max() - rows) * regrets.sum() / rows.sum()
    return int(np.where(rows > 0, regrets, -np.inf).argmax())


def _broken_premise(learner: Learner, rows: float) -> str | None:
    memory = learner.memory
    if memory.clock[kernel.OVERLAPS]:
        return "Rounds overlapped: one was served before an earlier outcome had been learned."
    if memory.clock[kernel.BLOCKS]:
        return "Rounds were blocks, whose later rows were served before their earlier outcomes."
    if (memory.tallies[kernel.EXPERT_ROWS] != rows * learner.task.lanes).any():
        return "Some experts were asleep in some rounds."
    return None


def _expert(task: Task, name: str, weight: float, rows: float, loss: float, learner_loss: float) -> dict[str, Any]:
    return {
        "name": name,
        "weight": weight,
        "rows": rows,
        "loss": loss,
        "regret": learner_loss - loss,
        "score": _score(task, loss, rows),
        "learner_score": _score(task, learner_loss, rows),
    }


def _score(task: Task, loss: float, rows: float) -> float | None:
    return task.quote(loss / rows) if rows else None

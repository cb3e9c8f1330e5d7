"""A learner's running totals, put as a report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array
from hedgerow.learning.results import Totals
from hedgerow.tasks.base import Task
from hedgerow.tasks.guarantee import guarantee
from hedgerow.tasks.verdict import running_verdict


def report(
    task: Task, engine: Engine, names: Sequence[str], weights: Sequence[float], not_covered: str | None = None
) -> dict[str, Any]:
    """`not_covered` is a reason, beyond those that the engine knows of, why its guarantee does not apply."""
    overall = summary(task, engine.totals)
    rows, losses, learner_losses = task.tallies(engine)
    is_known = ~np.isnan(losses)
    losses = np.where(is_known, losses, learner_losses)
    regrets = learner_losses - losses
    best = _best_expert(rows * is_known, losses, regrets)
    regret = 0.0 if best is None else float(regrets[best])
    columns = np.nan_to_num(weights), rows, losses, learner_losses, is_known
    figures = zip(names, *(column.tolist() for column in columns), strict=True)
    return {
        **overall,
        "unit": task.unit,
        "higher_is_better": task.of_gains,
        "baseline": task.baseline,
        "versus_rivals": running_verdict("The session", task, engine),
        "expert_losses": dict(zip(names, losses.tolist(), strict=True)),
        "best_expert": names[best] if best is not None and task.is_shown_best(engine, best) else None,
        "regret": regret,
        "average_regret": regret / max(overall["rounds"], 1),
        "estimated": not task.game.sees_every_loss,
        "guarantee": guarantee(task, engine, names, not_covered),
        "metrics": task.metrics(engine, overall["rows"], names) if overall["rows"] else {},
        "experts": [_expert(task, *expert) for expert in figures],
        "live": summary(task, engine.totals[:1]),
        "uploaded": summary(task, engine.totals[1:]),
    }


def summary(task: Task, totals: Totals) -> dict[str, Any]:
    rounds, rows, loss, expected_loss, baseline_loss = map(sum, zip(*totals.tolist(), strict=True))
    return {
        "rounds": int(rounds),
        "rows": int(rows),
        "loss": loss,
        "expected_loss": expected_loss,
        "baseline_loss": baseline_loss,
        "score": _score(task, loss, rows),
        "baseline_score": _score(task, baseline_loss, rows),
    }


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


def _expert(
    task: Task, name: str, weight: float, rows: float, loss: float, learner_loss: float, is_known: bool
) -> dict[str, Any]:
    return {
        "name": name,
        "weight": weight,
        "rows": rows,
        "loss": loss,
        "regret": learner_loss - loss,
        "score": _score(task, loss, rows) if is_known else None,
        "learner_score": _score(task, learner_loss, rows),
    }


def _score(task: Task, loss: float, rows: float) -> float | None:
    return task.quote(loss / rows) if rows else None

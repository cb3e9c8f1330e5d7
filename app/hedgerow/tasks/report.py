"""A learner's running totals as a report, and the one rule for verdicts: `better` means better than every rival."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hedgerow.learning import rivals
from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array
from hedgerow.learning.results import Bound, Promise, Totals
from hedgerow.tasks.base import Task
from hedgerow.tasks.evidence import NEGLIGIBLE, Test, running_test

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
    # The expert shown is the one with the least room left, among those who were awake the most. The bound for one who
    # hardly ever woke is tight and says nothing, so it is shown only if it is broken.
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
    """Why a bound is broken. It names the largest costs, as many as it takes to explain the excess."""
    said = f"The regret to {rival} is {promise.regret:.4g}, and the theorem allows {promise.allowance:.4g}."
    excess = whole = promise.regret - promise.allowance
    for cause, cost in sorted(bound.costs.items(), key=lambda item: -item[1]):
        if cost > bound.rounding and excess > bound.rounding:
            said, excess = f"{said} {_CAUSES[cause]} cost {cost:.4g}.", excess - cost
    # Costs cover all rows, and a regret only those that its expert was awake in, so they need not add up exactly.
    return said if excess <= whole / 2 else f"{said} No known cause explains {excess:.4g} of the excess."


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


SCREENED = "screened_mean"
"""The mean without stray experts. It is no rival, but `better` needs a gain over it too."""
_WORDS = {
    "leader": "the leader so far",
    "even_rebalancing": "even rebalancing",
    "buy_and_hold": "buy and hold",
    SCREENED: "the mean of only those experts that beat a constant",
}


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
    """The expert to which the learner has the most regret. If the learner beat them all, that would favour whoever
    slept the most, so each is then taken to have been average in the rows that it missed."""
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


class Standing(NamedTuple):
    """The scores of a learner and of its rivals, in the unit that users see."""

    score: float
    rivals: dict[str, float]
    higher_is_better: bool

    @classmethod
    def of(cls, task: Task, engine: Engine) -> "Standing":
        """From an engine's running sums, once a row is settled."""
        if wealths := task.standing(engine):
            return cls(*wealths, True)
        _, _, rows, loss, *losses = engine.headline.tolist()
        rows *= len(task.levels)
        scores = {name: task.quote(losses[place] / rows) for name, place in rival_places(type(task)).items()}
        return cls(task.quote(loss / rows), scores, task.of_gains)

    @classmethod
    def of_totals(cls, task: Task, engine: Engine) -> "Standing | None":
        """Against the baseline alone, for an engine that has yet to be rebuilt. Its totals know nothing of fees."""
        rows, loss, baseline_loss = (float(engine.totals[name].sum()) for name in ("rows", "loss", "baseline_loss"))
        if not rows or engine.keeps_books:
            return None
        baseline = next(iter(rival_places(type(task))))
        return cls(task.quote(loss / rows), {baseline: task.quote(baseline_loss / rows)}, task.of_gains)

    def strongest(self) -> tuple[str, float]:
        """The best rival, and the learner's lead over it as a share of the larger of their scores."""
        rival = (max if self.higher_is_better else min)(self.rivals, key=self.rivals.__getitem__)
        gap, scale = self.rivals[rival] - self.score, max(abs(self.score), abs(self.rivals[rival]))
        return rival, (-gap if self.higher_is_better else gap) / scale if NEGLIGIBLE * scale < abs(gap) else 0.0


@cache
def rival_places(task: type[Task]) -> dict[str, int]:
    """The rivals that the task's kernels score, each with its place among their losses."""
    names = task.baseline.replace(" ", "_"), *task.game.rivals.names
    return {name: place for place, name in enumerate(names) if name}


def in_words(name: str) -> str:
    """A rival or a condition, for use in a sentence. A name that is a phrase already stays as it is."""
    return _WORDS.get(name) or (name if " " in name else f"the {name.replace('_', ' ')}")


def verdict(who: str, standing: Standing, tests: Mapping[str, Test]) -> dict[str, Any]:
    """In the shape of `Verdict`. `tests` has one for each rival, and may have more: further conditions for `better`."""
    rival, lead = standing.strongest()
    unbeaten = [name for name, test in tests.items() if test["verdict"] != "better"]
    if unbeaten != [SCREENED]:  # Without a stray it only repeats the mean, so it is shown only where it decides.
        tests = {name: test for name, test in tests.items() if name != SCREENED}
        unbeaten = [name for name in unbeaten if name != SCREENED]
    beaten = [name for name in standing.rivals if name in tests and name not in unbeaten]
    lost = [name for name in unbeaten if name in standing.rivals and tests[name]["verdict"] == "worse"]
    but = f"beat {listed(beaten, 'and')}, but " if beaten else ""
    if not tests:
        found, reason = None, f"is {'ahead of' if lead > 0 else 'behind' if lead else 'level with'} {in_words(rival)}"
    elif tests[rival]["verdict"] == "too short":
        found, reason = "too short", f"cannot be tested against {in_words(rival)}: there are too few periods"
    elif lost:
        found, reason = "worse", f"{but}did worse than {listed(lost, 'and')} by more than noise"
    elif unbeaten:
        found, reason = "noise", f"{but}did not beat {listed(unbeaten, 'or')} by more than noise"
    else:
        found, reason = "better", f"beat {listed(beaten, 'and')} by more than noise"
    return {
        "verdict": found,
        "reason": f"{who} {reason}.",
        "rival": rival,
        "rival_score": standing.rivals[rival],
        "lead": lead,
        "beaten": beaten,
        "scores": standing.rivals,
        "tests": tests,
    }


def running_verdict(who: str, task: Task, engine: Engine) -> dict[str, Any] | None:
    """From an engine's running sums. It is None until a row is settled."""
    board = engine.scoreboard
    if not board.headline.rows:
        return None
    standing, places = Standing.of(task, engine), rival_places(type(task))
    if engine.keeps_books:  # The sums of gains know nothing of fees, so they cannot test a wealth.
        return verdict(who, standing, {})
    if not engine.opened:  # Rounds that are only counted again do not say who led when each was served.
        places = {name: place for name, place in places.items() if place != rivals.LEADER}
        standing.rivals.pop("leader", None)
    if task.game.rivals.screens:
        places = places | {SCREENED: rivals.SCREENED}
    rows = board.headline.rows * len(task.levels)
    gains = {name: board.gains[place].overall.total + board.gains[place].current for name, place in places.items()}
    tests = {name: {"gain": gains[name] / rows, **running_test(board, place)} for name, place in places.items()}
    return verdict(who, standing, tests)


def listed(names: Sequence[str], conjunction: str) -> str:
    *others, last = map(in_words, names)
    return f"{', '.join(others)} {conjunction} {last}" if others else last

"""Whether the learner is earning its keep, in a sentence."""

import math
from typing import Literal, NamedTuple

from hedgerow.dashboard.samples import Samples
from hedgerow.dashboard.wording import capital, number, percent
from hedgerow.learning import kernel, ledger
from hedgerow.learning.learner import Learner
from hedgerow.learning.numerics import ROUNDING
from hedgerow.learning.task import Task

Tone = Literal["good", "bad", "even"]
_BASELINES = {"mean": "the plain mean", "average expert": "the average expert"}


class Margin(NamedTuple):
    """Such as "4.1% less", and whether that is good."""

    amount: str
    tone: Tone

    def than(self, rival: str, noun: str = "") -> str:
        if self.tone == "even":
            return f"level with {rival}"
        return " ".join(filter(None, [self.amount, noun, "than", rival]))


def margin(own: float, other: float, higher_is_better: bool = False) -> Margin:
    if math.isclose(own, other, rel_tol=ROUNDING):
        return Margin("level", "even")
    # A percentage of a negative loss, or of none, would mean nothing.
    if other <= 0 or own < 0:
        amount = number(abs(own - other), 3)
    else:
        amount = f"{number(own / other, 3)} times" if own > 11 * other else percent(abs(own / other - 1))
    return Margin(
        f"{amount} {'more' if own > other else 'less'}", "good" if (own > other) == higher_is_better else "bad"
    )


def baseline_name(task: Task) -> str:
    return _BASELINES.get(task.baseline, task.baseline)


def measure(task: Task) -> str:
    return "wealth" if task.keeps_ledger else "loss" if task.outcome_per_expert else "error"


def against_baseline(learner: Learner) -> Margin | None:
    """None until there is something to compare. A portfolio's is after fees."""
    task, memory = learner.task, learner.memory
    totals = memory.totals.sum(axis=0).tolist()
    if task.keeps_ledger:
        books = ledger.metrics(memory.book)
        return margin(books["wealth"], books["even_rebalancing"]["wealth"], True) if books["periods"] else None
    if not totals[kernel.ROWS]:
        return None
    own, baseline = (task.quote(totals[loss] / totals[kernel.ROWS]) for loss in (kernel.LOSS, kernel.BASELINE))
    return margin(own, baseline)


def against_best(samples: Samples) -> tuple[Margin, str]:
    report, best = samples.report, samples.best
    if samples.learner.task.keeps_ledger:
        return margin(report["metrics"]["wealth"], report["metrics"]["best_asset"]["wealth"], True), "the best asset"
    if best["rows"] < report["rows"]:
        return margin(best["learner_score"], best["score"]), "the best expert while it was awake"
    return margin(report["score"], best["score"]), "the best expert"


def sentence(task: Task, first: Margin, second: Margin, best: str, noun: str) -> tuple[str, str]:
    """In two parts, since a page stresses the first."""
    return capital(first.than(baseline_name(task), noun)), f", {second.than(best, noun * (first.tone == 'even'))}."

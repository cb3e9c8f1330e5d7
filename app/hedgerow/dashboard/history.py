"""What figures are drawn from: a bounded sample of a session's or a backtest's history, in plain values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Json = dict[str, Any]
"""An answer of the API, or a part of one."""


class Point(NamedTuple):
    """How the learner stood once a round was settled."""

    number: int
    id: str
    weights: Array
    """Those that the round was served with. A portfolio's are its allocation."""
    lead: float
    """The baseline's total loss less the learner's."""
    regrets: Array
    allowances: Array
    """The most regret to each expert that the theorem allows, or NaN."""


class Balance(NamedTuple):
    """How wealth stood once a round was booked. Rounds are booked in the order of opening."""

    number: int
    id: str
    log_wealth: dict[str, float]
    """By strategy, such as `learner` and `even_rebalancing`."""
    drawdown: dict[str, float]
    """How far each strategy's wealth stood below its peak, as a share of the peak."""


class Served(NamedTuple):
    """The last rows of a round."""

    number: int
    id: str
    actions: Array
    """`[row, value]`. A label or an expert is given by its index."""
    intervals: Array
    """`[row, coverage, low and high]`."""
    outcomes: Array
    """`[row]`: the outcome, or the loss or gain of the expert that was drawn. It is NaN while unknown."""


class Estimate(NamedTuple):
    """A forecast of a number, and the range around it if there is one."""

    middle: float
    low: float | None
    high: float | None


class Lead(NamedTuple):
    """One algorithm's lead over the baseline, at a sample of a backtest's rounds."""

    numbers: list[int]
    ids: list[str]
    leads: Array


@dataclass(frozen=True, eq=False)
class History:
    spec: Json
    """The task, the algorithm and the task's own fields, as a session's description has them."""
    report: Json
    names: Sequence[str]
    points: list[Point]
    balances: list[Balance]
    """Empty for a task without wealth."""
    latest: list[Served]


def unbooked(report: Json) -> int:
    """How many settled rounds wait behind an open one before they count towards wealth."""
    return int(report["rounds"] - report["metrics"].get("periods", report["rounds"]))


def best_expert(report: Json) -> Json:
    """The report's entry for the expert to measure up to. It is empty while the report names none."""
    name = report["best_expert"]
    if "best_asset" in report["metrics"] and not unbooked(report):
        name = report["metrics"]["best_asset"]["name"]
    experts: list[Json] = report["experts"]
    return next((expert for expert in experts if expert["name"] == name), {})

"""Figures of how well the learner has done."""

from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from hedgerow.dashboard.figures.style import (
    LEARNER,
    NEUTRAL,
    PALETTE,
    WRONG,
    Figure,
    Timeline,
    Trace,
    axis_title,
    layout,
    line,
    timeline,
    tint,
)
from hedgerow.dashboard.samples import MOMENTS, Samples, spread
from hedgerow.dashboard.verdict import baseline_name
from hedgerow.dashboard.wording import percent
from hedgerow.learning import kernel, ledger
from hedgerow.learning.task import Task

if TYPE_CHECKING:
    from hedgerow.history.backtest import BacktestRun

_STRATEGIES = (
    ("Learner", ledger.LEARNER, LEARNER, 2.25),
    ("Even rebalancing", ledger.EVEN, NEUTRAL, 1.5),
    ("Buy and hold", ledger.BOUGHT, PALETTE[1], 1.25),
)
_LOSSES = {"RMSE": "squared error", "MAE": "absolute error", "MAPE": "relative error", "error rate": "mistakes"}
_WIDE_WEALTH = np.log(10)


def history(samples: Samples) -> Timeline:
    return timeline([moment.number for moment in samples.moments], [moment.id for moment in samples.moments])


def losses_in(task: Task) -> str:
    return "log loss before fees" if task.keeps_ledger else _LOSSES.get(task.unit, task.unit.removeprefix("mean "))


def lead(samples: Samples) -> Figure:
    (x, axis), task = history(samples), samples.learner.task
    leads = [moment.lead for moment in samples.moments]
    colour = LEARNER if leads[-1] >= 0 else WRONG
    data = [line("Lead", x, leads, colour, 2, fill="tozeroy", fillcolor=tint(colour, 0.1))]
    title = f"{'Estimated lead' if samples.report['estimated'] else 'Lead'} over {baseline_name(task)}"
    note = f"The {losses_in(task)} saved so far. While the line rises, the learner is earning its keep."
    return Figure("lead", title, note, data, layout(axis, showlegend=False))


def comparison(run: "BacktestRun", series: int = 0) -> Figure:
    ids, task, data = run.courses[series].ids(), run.task, list[Trace]()
    for name, colour in zip(run.setups, cycle((LEARNER, *PALETTE)), strict=False):
        scores = run.trial(name, series).scores
        settled = np.flatnonzero(scores[:, kernel.ROUNDS])
        numbers = settled[spread(len(settled), MOMENTS)].tolist()
        x, axis = timeline(numbers, [ids[number] for number in numbers])
        leads = np.cumsum(scores[:, kernel.BASELINE] - scores[:, kernel.LOSS])[numbers]
        data.append(line(name, x, leads, colour, 1.5 if data else 2.25))
    gained = "log wealth gained, after fees" if task.keeps_ledger else f"{losses_in(task)} saved"
    title = f"Each algorithm's lead over {baseline_name(task)}"
    return Figure("comparison", title, f"The {gained}. Higher is better.", data, layout(axis))


def wealth(samples: Samples) -> Figure:
    x, axis = history(samples)
    logs = np.array([moment.books[:, ledger.LOG_WEALTH] for moment in samples.moments])
    data = [
        line(name, x, [ledger.wealth(value) for value in logs[:, strategy]], colour, width)
        for name, strategy, colour, width in _STRATEGIES
    ]
    is_wide = np.isfinite(logs).all() and np.ptp(logs) > _WIDE_WEALTH
    note = "What 1 has grown to, after fees" + (", on a log scale." if is_wide else ".")
    y = {"type": "log", "dtick": "D2" if np.ptp(logs) < 3 * _WIDE_WEALTH else None} if is_wide else {}
    return Figure("wealth", "Wealth", note, data, layout(axis, y | {"minorloglabels": "complete"}))


def drawdown(samples: Samples) -> Figure:
    x, axis = history(samples)
    books = np.array([moment.books for moment in samples.moments])
    falls = np.expm1(books[:, :, ledger.LOG_WEALTH] - books[:, :, ledger.PEAK])
    data = [
        line(name, x, falls[:, strategy], colour, width - 0.75) for name, strategy, colour, width in _STRATEGIES[:2]
    ]
    data[0] |= {"fill": "tozeroy", "fillcolor": tint(LEARNER, 0.12)}
    # The deepest point may lie between two samples, so it is drawn from the books.
    worst = samples.report["metrics"]["max_drawdown"]
    data.append(line("Learner's worst", x, [-worst] * len(x), WRONG, 1, "dash", mode="lines", hoverinfo="skip"))
    note = f"How far wealth stood below its peak. The learner's worst fall was {percent(worst)}."
    return Figure("drawdown", "Drawdown", note, data, layout(axis, {"tickformat": ".1~%", "hoverformat": ".1%"}))


def calibration(samples: Samples) -> Figure:
    bins = samples.report["metrics"]["calibration"]
    said, happened, counts = ([part[key] for part in bins] for key in ("forecast", "observed", "count"))
    stated, observed, note = "Quantile level", "Outcomes at or below", "How often the outcome fell under each quantile."
    sizes = [6.0] * len(bins)
    if samples.learner.task.name == "probability":
        stated, observed = "Stated probability", "How often it happened"
        note, sizes = "Larger dots hold more forecasts.", [5 + 11 * (size / max(counts)) ** 0.5 for size in counts]
    points: Trace = {
        "mode": "lines+markers",
        "marker": {"size": sizes, "opacity": 1, "line": {"width": 0}},
        "customdata": counts,
        "hovertemplate": "Stated %{x:.1%}, observed %{y:.1%}<br>%{customdata:,} forecasts<extra></extra>",
    }
    data = [
        line("Perfect", [0, 1], [0, 1], NEUTRAL, 1, "dash", mode="lines", hoverinfo="skip"),
        line("Learner", said, happened, LEARNER, **points),
    ]
    scale = {"range": [-0.03, 1.03], "tickformat": ".0%", "dtick": 0.25, "zeroline": False}
    x, y = (scale | {"title": axis_title(text)} for text in (stated, observed))
    note += " On the diagonal, the learner's odds can be taken at their word."
    return Figure("calibration", "Calibration", note, data, layout(x, y, hovermode="closest", showlegend=False))

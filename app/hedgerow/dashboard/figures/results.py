"""Figures of how well the learner has done."""

from collections.abc import Mapping
from itertools import cycle

from hedgerow.dashboard.figures import (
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
from hedgerow.dashboard.history import History, Lead
from hedgerow.dashboard.verdict import baseline_name


def time_axis(history: History) -> Timeline:
    return timeline([point.number for point in history.points], [point.id for point in history.points])


def lead(history: History, saving: str) -> Figure:
    """`saving` says what a lead consists of, such as "squared error saved"."""
    (x, axis), report = time_axis(history), history.report
    leads = [point.lead for point in history.points]
    colour = LEARNER if leads[-1] >= 0 else WRONG
    data = [line("Lead", x, leads, colour, 2, fill="tozeroy", fillcolor=tint(colour, 0.1))]
    title = f"{'Estimated lead' if report['estimated'] else 'Lead'} over {baseline_name(report)}"
    note = f"The {saving} so far. While the line rises, the learner is doing better."
    return Figure("lead", title, note, data, layout(axis, showlegend=False))


def leads(by_algorithm: Mapping[str, Lead], baseline: str, saving: str) -> Figure:
    data: list[Trace] = []
    for (name, found), colour in zip(by_algorithm.items(), cycle((LEARNER, *PALETTE)), strict=False):
        x, axis = timeline(found.numbers, found.ids)
        data.append(line(name, x, found.leads, colour, 1.5 if data else 2.25))
    title = f"Each algorithm's lead over {baseline}"
    return Figure("comparison", title, f"The {saving}. Higher is better.", data, layout(axis))


def calibration(history: History, stated: str, observed: str, note: str) -> Figure:
    """`stated` and `observed` are the titles of the axes."""
    bins = history.report["metrics"]["calibration"]
    said, happened, counts = ([part[key] for part in bins] for key in ("forecast", "observed", "count"))
    sizes = [5 + 11 * (size / max(counts)) ** 0.5 for size in counts] if len(set(counts)) > 1 else 6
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
    x, y = (scale | {"title": axis_title(text), "fixedrange": True} for text in (stated, observed))
    note += " On the diagonal, the learner's odds can be taken at their word."
    return Figure("calibration", "Calibration", note, data, layout(x, y, hovermode="closest", showlegend=False))

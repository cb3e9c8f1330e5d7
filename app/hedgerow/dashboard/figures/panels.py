"""Figures of a panel: its scores by horizon, and one of its series."""

from collections.abc import Sequence
from itertools import cycle, groupby
from operator import itemgetter
from typing import Any

from hedgerow.dashboard.display import NumberDisplay
from hedgerow.dashboard.figures import (
    LEARNER,
    NEUTRAL,
    PALETTE,
    Figure,
    Trace,
    axis_title,
    band,
    clock_time,
    dots,
    layout,
    line,
    tint,
)
from hedgerow.dashboard.history import Json
from hedgerow.learning.losses import LOSSES

DRAWN_ROWS = 1_000
"""How many of a series' latest rows are drawn."""
_SAVED = {"tickformat": ".1~%", "hoverformat": ".1%", "rangemode": "tozero"}


def in_unit(groups: Sequence[Json], spec: Json) -> list[Json]:
    """Turns their ratios of losses into ratios of scores, such as RMSE, so that a comparison has one percentage."""
    quote = LOSSES[spec["loss"]].quote if spec.get("loss") else float
    names = "relative_to_mean", "relative_to_median"
    return [group | {name: group.get(name) and quote(group[name]) / quote(1) for name in names} for group in groups]


def horizon_figures(groups: Sequence[Json]) -> list[Figure]:
    """`groups` are a report's, by horizon. There are no figures until an outcome has come."""
    if not (groups := _scored(groups)):
        return []
    return [_skill(groups), _coverage(groups)] if groups[0]["coverage"] else [_skill(groups)]


def _skill(groups: Sequence[Json]) -> Figure:
    x, data = [group["horizon"] for group in groups], list[Trace]()
    for rival, colour in (("mean", LEARNER), ("median", PALETTE[0])):
        data.append(line(f"Against the {rival}", x, _saved(groups, rival), colour, 2))
    note = "How much lower the score is than that of the experts' mean, and of their median. Higher is better."
    return Figure("skill", "Skill by horizon", note, data, layout(_horizons(x), _SAVED))


def horizon_comparison(results: Sequence[Json]) -> Figure:
    """`results` are a backtest's, the best first."""
    data: list[Trace] = []
    for result, colour in zip(results, cycle((LEARNER, *PALETTE)), strict=False):
        groups = _scored(in_unit(result["by_horizon"], result["spec"]))
        x = [group["horizon"] for group in groups]
        data.append(line(result["algorithm"], x, _saved(groups, "mean"), colour, 1.5 if data else 2.25))
    note = "How much lower the score is than the plain mean's. Higher is better."
    return Figure("comparison", "Each algorithm's skill by horizon", note, data, layout(_horizons(x), _SAVED))


def _scored(groups: Sequence[Json]) -> list[Json]:
    return sorted((group for group in groups if group["rows"]), key=itemgetter("horizon"))


def _saved(groups: Sequence[Json], rival: str) -> list[float | None]:
    return [None if (ratio := group[f"relative_to_{rival}"]) is None else 1 - ratio for group in groups]


def _coverage(groups: Sequence[Json]) -> Figure:
    x, data = [group["horizon"] for group in groups], list[Trace]()
    # A hub has a dozen intervals. The widest, the narrowest and one between tell their story.
    asked = sorted(groups[0]["coverage"], key=float)
    for coverage, colour in zip(dict.fromkeys([asked[-1], asked[len(asked) // 2], asked[0]]), cycle(PALETTE)):
        name = f"{100 * float(coverage):g}% interval"
        data.append(line(name, x, [group["coverage"].get(coverage) for group in groups], colour, 2, legendgroup=name))
        target: Trace = {"mode": "lines", "legendgroup": name, "showlegend": False, "hoverinfo": "skip"}
        data.append(line(f"{name}, asked for", x, [float(coverage)] * len(x), colour, 1, "dash", **target))
    note = "How often each interval held the outcome. The dashed lines are what was asked for."
    y = {"tickformat": ".1~%", "hoverformat": ".1%"}
    return Figure("coverage", "Coverage by horizon", note, data, layout(_horizons(x), y))


def _horizons(horizons: Sequence[int]) -> dict[str, Any]:
    return {"title": axis_title("Horizon"), "dtick": 1 if max(horizons) - min(horizons) < 12 else None}


def record_figure(display: NumberDisplay, name: str | None, rows: Sequence[Json]) -> Figure:
    """`rows` are one series' record, by cutoff and time."""
    rows = rows[-DRAWN_ROWS:]
    estimates = list(map(display.estimate, rows))
    paths: list[tuple[Any, float | None]] = []
    for _, of_cutoff in groupby(zip(rows, estimates, strict=True), key=lambda pair: pair[0]["cutoff"]):
        paths += [*((_place(row["time"]), estimate.middle) for row, estimate in of_cutoff), (None, None)]
    latest = {_place(row["time"]): (row, estimate) for row, estimate in zip(rows, estimates, strict=True)}
    x = sorted(latest)
    middles, lows, highs = zip(*(latest[time][1] for time in x), strict=True)
    data = band(display.range_name, x, lows, highs, LEARNER, 0.18) if lows[-1] is not None else []
    if len(rows) > len(x):
        times, values = zip(*paths, strict=True)
        faint = tint(NEUTRAL, 0.45)
        data.append(line("Earlier forecasts", list(times), values, faint, 1, mode="lines", hoverinfo="skip"))
    data.append(line("Latest forecast", x, middles, LEARNER, 1.75))
    data.append(dots("Outcome", x, [latest[time][0].get("outcome") for time in x], PALETTE[1], 4.5))
    title = "Forecasts and outcomes" + (f" of {name}" if name else "")
    note = "Each time's latest forecast, at the shortest horizon that it has had."
    axis = {"type": "date"} if isinstance(x[0], str) else {}
    return Figure("series", title, note, data, layout(axis, {"zeroline": False}))


def _place(time: int | str) -> int | str:
    """Plotly reads neither quarters nor zones."""
    return time if isinstance(time, int) else str(clock_time(time) or time)

"""Figures of the latest actions beside their outcomes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow.dashboard.figures import (
    LEARNER,
    NEUTRAL,
    PALETTE,
    WRONG,
    Figure,
    Trace,
    band,
    categories,
    dots,
    labels,
    layout,
    line,
    timeline,
)
from hedgerow.dashboard.figures.experts import named_experts
from hedgerow.dashboard.history import Array, History
from hedgerow.dashboard.wording import count

_CATEGORIES = 12


class _Rows:
    """The rows of the latest rounds, side by side."""

    def __init__(self, history: History) -> None:
        rounds = history.latest
        sizes = [len(round.actions) for round in rounds]
        self.x, self.axis = timeline([round.number for round in rounds], [round.id for round in rounds], sizes)
        shortest = min(round.actions.shape[1] for round in rounds)  # Only some rules add probabilities to a vote.
        self.actions = np.concatenate([round.actions[:, :shortest] for round in rounds])
        self.outcomes = np.concatenate([round.outcomes for round in rounds])
        self.span = f"The latest {len(rounds)} rounds" if len(rounds) > 1 else "The latest round"
        if len(self.x) > len(rounds):
            self.span = f"The latest {len(self.x):,} rows, in {count(len(rounds), 'round')}"

    def where(self, wanted: Any) -> list[Any]:
        return [self.x[row] for row in np.flatnonzero(wanted)]

    def outcome_dots(self) -> Trace:
        return dots("Outcome", self.x, self.outcomes, PALETTE[1], 3.5 if len(self.x) > 120 else 4.5)


def forecasts(history: History, coverages: Sequence[float]) -> Figure:
    rows, intervals = _Rows(history), np.concatenate([round.intervals for round in history.latest])
    data = [line("Forecast", rows.x, rows.actions[:, 0], LEARNER, 1.75), rows.outcome_dots()]
    for rank, place in enumerate(np.argsort(coverages)):
        low, high = intervals[:, place].T
        data[:0] = band(f"{100 * coverages[place]:g}% interval", rows.x, low, high, LEARNER, 0.26 / (1 + rank))
    return Figure("actions", "Forecasts and outcomes", f"{rows.span}.", data, layout(rows.axis, {"zeroline": False}))


def quantiles(history: History) -> Figure:
    rows, levels = _Rows(history), np.array(history.spec["levels"])
    *pairs, (middle, _) = [
        tuple(int(np.abs(levels - level).argmin()) for level in (tail, 1 - tail)) for tail in (0.05, 0.25, 0.5)
    ]
    data = []
    for (low, high), opacity in zip(dict.fromkeys(pairs), (0.14, 0.26), strict=False):
        if low < high:
            name = f"{100 * levels[low]:g}% to {100 * levels[high]:g}%"
            data += band(name, rows.x, rows.actions[:, low], rows.actions[:, high], LEARNER, opacity)
    name = "Median" if levels[middle] == 0.5 else f"{100 * levels[middle]:g}% quantile"
    data += [line(name, rows.x, rows.actions[:, middle], LEARNER, 1.75), rows.outcome_dots()]
    return Figure("actions", "Quantiles and outcomes", f"{rows.span}.", data, layout(rows.axis, {"zeroline": False}))


def chances(history: History) -> Figure:
    rows, names = _Rows(history), history.spec["labels"]
    known = ~np.isnan(rows.outcomes)
    happened = np.where(known, rows.outcomes, 0).astype(np.int64)
    given = rows.actions[np.arange(len(happened)), happened]
    groups = {"Any outcome": known}
    if len(names) <= len(PALETTE):
        groups = {f"Outcome {name}": rows.outcomes == code for code, name in enumerate(labels(names))}
    data = [
        dots(name, rows.where(wanted), given[wanted], colour, 5.5, opacity=0.85)
        for (name, wanted), colour in zip(groups.items(), PALETTE, strict=False)
    ]
    guess = [1 / len(names)] * 2
    data.append(line("Blind guess", [rows.x[0], rows.x[-1]], guess, NEUTRAL, 1, "dash", mode="lines", hoverinfo="skip"))
    y = {"range": [0, 1.03], "tickformat": ".0%", "hoverformat": ".1%", "dtick": 0.25}
    title, note = "Probability given to what happened", f"{rows.span}. Higher is better."
    return Figure("actions", title, note, data, layout(rows.axis, y, hovermode="closest"))


def votes(history: History) -> Figure:
    rows = _Rows(history)
    places, y = _commonest(rows.actions[:, 0], history.spec["labels"])
    right, waiting = rows.actions[:, 0] == rows.outcomes, np.isnan(rows.outcomes)
    kinds = ("Right", right, LEARNER, -0.1), ("Wrong", ~right & ~waiting, WRONG, 0.1), ("Open", waiting, NEUTRAL, 0)
    data = [
        dots(
            name,
            rows.where(wanted),
            places[wanted] + shift,
            colour,
            14,
            symbol="line-ns",
            line={"color": colour, "width": 2},
        )
        | {"hoverinfo": "x+name"}
        for name, wanted, colour, shift in kinds
        if wanted.any()
    ]
    note = f"{rows.span}, by the label that the learner chose."
    return Figure("actions", "Votes and outcomes", note, data, layout(rows.axis, y, hovermode="closest"))


def draws(history: History, measure: str) -> Figure:
    rows, named = _Rows(history), named_experts(history)
    drawn, known = rows.actions[:, 0], ~np.isnan(rows.outcomes)
    groups = [(name, known & (drawn == place), colour) for place, name, colour in named]
    groups.append(("Others", known & ~np.isin(drawn, [expert.place for expert in named]), NEUTRAL))
    data = [
        dots(name, rows.where(wanted), rows.outcomes[wanted], colour, 6)
        for name, wanted, colour in groups
        if wanted.any()
    ]
    note = f"{rows.span}: the {measure} of each, in the colour of the expert that was drawn."
    return Figure("actions", f"Draws and their {measure}", note, data, layout(rows.axis, hovermode="closest"))


def _commonest(codes: Array, names: Any) -> tuple[Array, dict[str, Any]]:
    """Each code's place on an axis that names the commonest, and the axis."""
    found, times = np.unique(codes.astype(np.int64), return_counts=True)
    named = found[np.argsort(-times, kind="stable")][:_CATEGORIES].tolist()
    places = np.array([named.index(code) if code in named else len(named) for code in codes.tolist()], np.float64)
    others = [count(len(found) - len(named), "other")] * (len(found) > len(named))
    return places, categories([*(names[code] for code in named), *others])

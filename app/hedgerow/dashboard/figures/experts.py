"""Figures with a part for each expert. They name a few and gather the rest, so that hundreds stay readable."""

from typing import NamedTuple

import numpy as np

from hedgerow.dashboard.figures import (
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
    tint,
)
from hedgerow.dashboard.figures.results import time_axis
from hedgerow.dashboard.history import Array, History, best_expert
from hedgerow.dashboard.wording import count, number, percent, shorten

_MAPPED = 16
_STACKED_SHARE = 0.5
"""Where the named experts hold less of the weight, a stack would be mostly one grey band."""
_BOUND_IN_VIEW = 15
"""A bound over so many times the regrets would flatten them."""


class Named(NamedTuple):
    place: int
    label: str
    colour: str


def named_experts(history: History) -> list[Named]:
    """Those that charts name, in the roster's order: the best, the one that the bound is about, and the heaviest."""
    weight = np.abs(_weights(history)).mean(axis=0)
    for name in filter(None, [best_expert(history.report).get("name"), history.report["guarantee"].get("against")]):
        weight[history.names.index(name)] = np.inf
    most = len(PALETTE) if len(weight) <= len(PALETTE) else len(PALETTE) - 2
    places = sorted(np.argsort(-weight, kind="stable")[:most].tolist())
    texts = labels(history.names)
    return [Named(place, texts[place], colour) for place, colour in zip(places, PALETTE, strict=False)]


def weights(
    history: History,
    title: str = "Weights over time",
    note: str = "Each expert's share of the action, among those awake.",
) -> Figure:
    (x, axis), shares, named = time_axis(history), _weights(history), named_experts(history)
    places = [expert.place for expert in named]
    if shares.min() < 0 or not np.allclose(shares.sum(axis=1), 1):
        return _coefficients(history, title)
    if shares[:, places].sum() < _STACKED_SHARE * len(shares):
        return _weight_map(history, title, note)
    layers = [(name, shares[:, place], colour, 0.85) for place, name, colour in named]
    if others := len(history.names) - len(named):
        layers.append((count(others, "other"), np.delete(shares, places, axis=1).sum(axis=1), NEUTRAL, 0.3))
    data = [
        line(name, x, share, colour, 0, stackgroup="weights" if len(x) > 1 else None, fillcolor=tint(colour, opacity))
        for name, share, colour, opacity in layers
    ]
    y = {"range": [0, 1], "tickformat": ".0%", "hoverformat": ".1%", "dtick": 0.25}
    return Figure("weights", title, note, data, layout(axis, y))


def _coefficients(history: History, title: str) -> Figure:
    """A regression's weights are no shares of a whole, so they cannot be stacked."""
    note = "Each expert's coefficient. They may be negative, and need not sum to 100%."
    y = {"tickformat": ".0%", "hoverformat": ".1%"}
    return Figure("weights", title, note, _lines(history, _weights(history)), layout(time_axis(history).axis, y))


def _weight_map(history: History, title: str, note: str) -> Figure:
    (x, axis), shares = time_axis(history), _weights(history)
    heaviest = np.argsort(-shares.sum(axis=0), kind="stable")[:_MAPPED]
    # They are ordered by when they held their weight, so that one taking over from another reads as a diagonal.
    when = np.arange(len(shares)) @ shares[:, heaviest] / np.maximum(shares[:, heaviest].sum(axis=0), 1e-300)
    shown = heaviest[np.argsort(when, kind="stable")]
    z = shares[:, shown].T
    cells = {
        "type": "heatmap",
        "x": x,
        "z": z.tolist(),
        "zmin": 0,
        "zmax": float(np.quantile(z[z > 0], 0.98)),
        "ygap": 2,
        "colorscale": [[0, tint(PALETTE[0], 0.04)], [1, tint(PALETTE[0], 1)]],
        "colorbar": {"thickness": 8, "outlinewidth": 0, "tickformat": ".2~%", "xpad": 4, "ypad": 0, "nticks": 5},
        "hovertemplate": "%{y}: %{z:.1%}<br>%{x}<extra></extra>",
    }
    note += f" The {len(shown)} heaviest of {len(history.names):,} held {percent(z.sum() / len(shares))} of it."
    y = categories([history.names[i] for i in shown]) | {"showgrid": False, "tickfont": {"size": 11}}
    return Figure("weights", title, note, [cells], layout(axis, y, hovermode="closest", showlegend=False))


def regret(history: History, difference: str) -> Figure:
    """`difference` says what is summed."""
    (x, axis), regrets = time_axis(history), np.array([point.regrets for point in history.points])
    note = f"{difference}, summed. Below 0, the learner is ahead."
    data, top, y = _lines(history, regrets), max(regrets.max(), 0), {}
    if against := history.report["guarantee"].get("against"):
        bounds = np.array([point.allowances[history.names.index(against)] for point in history.points])
        bounds[np.isinf(bounds)] = np.nan  # While it was retired.
        in_view = bool(bounds[-1] <= _BOUND_IN_VIEW * np.abs(regrets).max())
        data.append(line("Theorem's bound", x, bounds, WRONG, dash="dash", visible=in_view or "legendonly"))
        note += f" The theorem's bound is on the regret to {shorten(against)}."
        note += "" if in_view else f" At {number(bounds[-1])} it is far above; its key turns it on."
        top = max(top, np.nanmax(bounds) * in_view)
    # The worst of hundreds would flatten the ones that matter.
    span = top - min(regrets[:, [expert.place for expert in named_experts(history)]].min(), 0)
    if 0 < 2 * span < top - regrets.min():
        y, note = {"range": [float(top - 1.5 * span), float(top + span / 20)]}, f"{note} The worst run off the chart."
    title = "Estimated regret against each expert" if history.report["estimated"] else "Regret against each expert"
    return Figure("regret", title, note, data, layout(axis, y | {"fixedrange": False}))


def _lines(history: History, values: Array) -> list[Trace]:
    """A line for each expert that is named, over a band that holds the others."""
    x, named = time_axis(history).x, named_experts(history)
    data = [line(name, x, values[:, place], colour) for place, name, colour in named]
    if (others := np.delete(values, [expert.place for expert in named], axis=1)).size:
        data[:0] = band(count(others.shape[1], "other"), x, others.min(axis=1), others.max(axis=1), NEUTRAL, 0.16)
    return data


def _weights(history: History) -> Array:
    return np.array([point.weights for point in history.points])


def arms(history: History, measure: str) -> Figure:
    """A bandit's arms, of which the most drawn are shown."""
    shown = sorted(history.report["metrics"]["arms"], key=lambda arm: -arm["draws"])[:_MAPPED]
    shown = [arm for arm in shown if arm["draws"]]
    above, below = [arm["high"] - arm["mean"] for arm in shown], [arm["mean"] - arm["low"] for arm in shown]
    points = dots("Mean", [arm["mean"] for arm in shown], range(len(shown)), PALETTE[0], 9) | {
        "error_x": {"type": "data", "array": above, "arrayminus": below, "color": PALETTE[0], "thickness": 1.5},
        "customdata": [arm["draws"] for arm in shown],
        "hovertemplate": "%{y}: %{x:.4~r} in %{customdata:,} draws<extra></extra>",
    }
    note = "Over its own draws, with a 95% interval. Where intervals overlap, the draws cannot tell the arms apart."
    x, y = {"fixedrange": True, "showgrid": True}, categories([arm["name"] for arm in shown])
    return Figure(
        "arms", f"Each arm's mean {measure}", note, [points], layout(x, y, hovermode="closest", showlegend=False)
    )

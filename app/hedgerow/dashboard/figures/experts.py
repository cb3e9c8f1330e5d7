"""Figures with a part for each expert. They name a few and gather the rest, so that hundreds stay readable."""

import numpy as np

from hedgerow.dashboard.figures.results import history, losses_in
from hedgerow.dashboard.figures.style import (
    NEUTRAL,
    PALETTE,
    WRONG,
    Figure,
    Trace,
    band,
    categories,
    label,
    layout,
    line,
    tint,
)
from hedgerow.dashboard.samples import Samples
from hedgerow.dashboard.wording import count, number, percent
from hedgerow.learning.jit import Array

_MAPPED = 16
_STACKED_SHARE = 0.5
"""Where the named experts hold less of the weight, a stack would be mostly one grey band."""
_BOUND_IN_VIEW = 15
"""A bound over so many times the regrets would flatten them."""


def colours(samples: Samples) -> dict[int, str]:
    """For the experts that are named: the best and those with the most weight, in the roster's order."""
    weight = np.abs(_weights(samples)).mean(axis=0)
    weight[samples.names.index(samples.best["name"])] = np.inf
    named = len(PALETTE) if len(weight) <= len(PALETTE) else len(PALETTE) - 2
    return dict(zip(sorted(np.argsort(-weight, kind="stable")[:named].tolist()), PALETTE, strict=False))


def weights(samples: Samples) -> Figure:
    (x, axis), shares, named = history(samples), _weights(samples), colours(samples)
    title, note = "Weights over time", "Each expert's share of the action, among those awake."
    if samples.learner.task.keeps_ledger:
        title, note = "Allocation over time", "Each asset's share of the wealth."
    if shares.min() < 0 or not np.allclose(shares.sum(axis=1), 1):
        return _coefficients(samples, title)
    if shares[:, list(named)].sum() < _STACKED_SHARE * len(shares):
        return _weight_map(samples, title, note)
    layers = [(label(samples.names[i]), shares[:, i], colour, 0.85) for i, colour in named.items()]
    if others := len(samples.names) - len(named):
        layers.append((count(others, "other"), np.delete(shares, list(named), axis=1).sum(axis=1), NEUTRAL, 0.3))
    data = [
        line(name, x, share, colour, 0, stackgroup="weights" if len(x) > 1 else None, fillcolor=tint(colour, opacity))
        for name, share, colour, opacity in layers
    ]
    y = {"range": [0, 1], "tickformat": ".0%", "hoverformat": ".1%", "dtick": 0.25}
    return Figure("weights", title, note, data, layout(axis, y))


def _coefficients(samples: Samples, title: str) -> Figure:
    """A regression's weights are no shares of a whole, so they cannot be stacked."""
    note = "Each expert's coefficient. They may be negative, and need not sum to 100%."
    y = {"tickformat": ".0%", "hoverformat": ".1%"}
    return Figure("weights", title, note, _lines(samples, _weights(samples)), layout(history(samples).axis, y))


def _weight_map(samples: Samples, title: str, note: str) -> Figure:
    (x, axis), shares = history(samples), _weights(samples)
    heaviest = np.argsort(-shares.sum(axis=0), kind="stable")[:_MAPPED]
    # In the order of their heydays, so that a change of guard reads as a diagonal.
    heyday = np.arange(len(shares)) @ shares[:, heaviest] / np.maximum(shares[:, heaviest].sum(axis=0), 1e-300)
    shown = heaviest[np.argsort(heyday, kind="stable")]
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
    note += f" The {len(shown)} heaviest of {len(samples.names):,} held {percent(z.sum() / len(shares))} of it."
    y = categories([samples.names[i] for i in shown]) | {"showgrid": False, "tickfont": {"size": 11}}
    return Figure("weights", title, note, [cells], layout(axis, y, hovermode="closest", showlegend=False))


def regret(samples: Samples) -> Figure:
    (x, axis), regrets = history(samples), np.array([moment.regrets for moment in samples.moments])
    note = f"The learner's {losses_in(samples.learner.task)} less each expert's, summed. Below 0, the learner is ahead."
    data, top, y = _lines(samples, regrets), max(regrets.max(), 0), {}
    if samples.report["guarantee"]["applies"]:
        bounds = np.array([moment.bound for moment in samples.moments])
        in_view = bool(bounds[-1] <= _BOUND_IN_VIEW * np.abs(regrets).max())
        data.append(line("Theorem's bound", x, bounds, WRONG, dash="dash", visible=in_view or "legendonly"))
        note += "" if in_view else f" The theorem's bound, {number(bounds[-1])}, is far above; its key turns it on."
        top = max(top, bounds.max() * in_view)
    # The worst of hundreds would flatten the ones that matter.
    span = top - min(regrets[:, list(colours(samples))].min(), 0)
    if 0 < 2 * span < top - regrets.min():
        y, note = {"range": [float(top - 1.5 * span), float(top + span / 20)]}, f"{note} The worst run off the chart."
    title = "Estimated regret against each expert" if samples.report["estimated"] else "Regret against each expert"
    return Figure("regret", title, note, data, layout(axis, y | {"fixedrange": False}))


def _lines(samples: Samples, values: Array) -> list[Trace]:
    """A line for each expert that is named, over a band that holds the others."""
    x, named = history(samples).x, colours(samples)
    data = [line(label(samples.names[i]), x, values[:, i], colour) for i, colour in named.items()]
    if (others := np.delete(values, list(named), axis=1)).size:
        data[:0] = band(count(others.shape[1], "other"), x, others.min(axis=1), others.max(axis=1), NEUTRAL, 0.16)
    return data


def _weights(samples: Samples) -> Array:
    return np.array([moment.weights for moment in samples.moments])

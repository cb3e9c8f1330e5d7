"""Each figure is defined once, as a function of a history, in the plain form that plotly's script takes.

Here is what they share. Colours are middle tones on a clear ground, so that they suit a light or a dark page.
"""

import html
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hedgerow.contract.base import time_of
from hedgerow.dashboard.wording import short_names

LEARNER, NEUTRAL, WRONG = "#1d9e6b", "#868e96", "#dd5a4e"
PALETTE = "#3f84dc", "#ec8b3b", "#9569d8", "#25b0c4", "#de63a0", "#cfae2e", "#a17c5b", "#6670a8"
_GRID, _ZERO, _CLEAR = "rgba(134,142,150,0.16)", "rgba(134,142,150,0.6)", "rgba(0,0,0,0)"
_FEW_POINTS = 16

Trace = dict[str, Any]


class Figure(NamedTuple):
    name: str
    title: str
    note: str
    """How to read it."""
    data: list[Trace]
    layout: dict[str, Any]


class Timeline(NamedTuple):
    x: list[Any]
    axis: dict[str, Any]


def label(text: str) -> str:
    """Plotly reads tags, `%{fields}` and `$formulas$` in a label, but shows entities as the text they stand for."""
    return html.escape(text, quote=False).replace("%", "&#37;").replace("$", "&#36;")


def labels(names: Sequence[object]) -> list[str]:
    short = short_names(map(str, names))
    return [label(short[str(name)]) for name in names]


def timeline(numbers: Sequence[int], ids: Sequence[str], rows: Sequence[int] | None = None) -> Timeline:
    """Times where the rounds' ids are rising times, or else their numbers. A block's rows share out its period."""
    parts = [np.arange(size) / size for size in rows or [1] * len(ids)]
    times = [time for name in ids if (time := clock_time(name))]
    step = min((later - earlier for earlier, later in pairwise(times)), default=timedelta(0))
    if len(times) == len(ids) and step > timedelta(0):
        x = [str(time + step * share) for time, shares in zip(times, parts, strict=True) for share in shares.tolist()]
        has_hours = not all(time.endswith("00:00:00") for time in x)
        return Timeline(x, {"type": "date", "hoverformat": "%-d %b %Y" + " %H:%M" * has_hours})
    places = np.concatenate([number + 1 + shares for number, shares in zip(numbers, parts, strict=True)])
    axis = {"title": axis_title("Round"), "hoverformat": ",.0f"}
    return Timeline(places.tolist(), axis | ({"dtick": 1} if places[-1] - places[0] < 6 else {}))


def line(name: str, x: list[Any], y: Any, colour: str, width: float = 1.5, dash: str = "solid", **more: Any) -> Trace:
    mode = "lines+markers" if len(x) < _FEW_POINTS else "lines"
    style = {"color": colour, "width": width, "dash": dash}
    return {"type": "scatter", "mode": mode, "name": name, "x": x, "y": _listed(y), "line": style, **more}


def dots(name: str, x: list[Any], y: Any, colour: str, size: float = 5, **marker: Any) -> Trace:
    style = {"color": colour, "size": size, **marker}
    return {"type": "scatter", "mode": "markers", "name": name, "x": x, "y": _listed(y), "marker": style}


def band(name: str, x: list[Any], low: Any, high: Any, colour: str, opacity: float) -> list[Trace]:
    edge: Trace = {"mode": "lines", "legendgroup": name}
    both: Trace = {"customdata": _listed(low), "hovertemplate": "%{customdata:,.8~r} to %{y}"}
    return [
        line(f"{name}, low", x, low, colour, 0, showlegend=False, hoverinfo="skip", **edge),
        line(name, x, high, colour, 0, fill="tonexty", fillcolor=tint(colour, opacity), **edge, **both),
    ]


def tint(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def layout(x: dict[str, Any], y: dict[str, Any] | None = None, **more: Any) -> dict[str, Any]:
    axis = {"automargin": True, "gridcolor": _GRID, "zerolinecolor": _ZERO, "zerolinewidth": 1}
    spike = {"spikecolor": _ZERO, "spikethickness": -1, "spikedash": "solid"}
    ticks = {"ticks": "outside", "ticklen": 4, "tickcolor": _ZERO, "tickangle": 0}
    return {
        "font": {"family": "Inter, system-ui, sans-serif", "size": 12, "color": NEUTRAL},
        "paper_bgcolor": _CLEAR,
        "plot_bgcolor": _CLEAR,
        "margin": {"l": 44, "r": 14, "t": 8, "b": 28},
        "hovermode": "x unified",
        "hoverlabel": {"namelength": -1},
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"}
        | {"traceorder": "normal", "font": {"size": 11.5}},
        "xaxis": axis | spike | ticks | {"showgrid": False, "zeroline": False} | x,
        "yaxis": axis | {"hoverformat": ",.8~r", "ticklabelstandoff": 6, "fixedrange": True} | (y or {}),
        **more,
    }


def axis_title(text: str) -> dict[str, Any]:
    return {"text": text, "standoff": 8, "font": {"size": 12}}


def categories(names: Sequence[object]) -> dict[str, Any]:
    """An axis of places and not of names, since names may look like numbers."""
    ticks = {"tickmode": "array", "tickvals": list(range(len(names))), "ticktext": labels(names)}
    return {**ticks, "range": [len(names) - 0.5, -0.5], "zeroline": False}


def clock_time(name: str) -> datetime | None:
    """The time that an id stands for, if any, on the clock that it was written in."""
    with suppress(ValueError):
        if isinstance(time := time_of(name.replace("-Q", "Q")), datetime):
            return time.replace(tzinfo=None)
    return None


def _listed(values: Any) -> list[Any]:
    return [value if value == value else None for value in np.asarray(values, np.float64).tolist()]

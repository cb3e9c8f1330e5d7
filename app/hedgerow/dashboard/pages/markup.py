"""HTML in which every plain string is escaped, and the parts that all pages are built from."""

from collections.abc import Iterable, Sequence
from html import escape, unescape
from typing import NamedTuple

import orjson

from hedgerow.dashboard.figures.style import Figure, Trace
from hedgerow.dashboard.verdict import Margin

_EMPTY_TAGS = {"input", "meta"}


class Html(str):
    """Markup, which is not escaped again."""


def join(parts: Iterable[str | None]) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(part) for part in parts if part))


def tag(kind: str, /, *children: str | None, **attributes: object) -> Html:
    """`kind` may carry classes, as in `p.note`. In an attribute's name, `_` stands for `-`."""
    name, *classes = kind.split(".")
    attributes["class"] = " ".join(classes) or None
    written = "".join(
        f' {key.replace("_", "-")}="{"" if value is True else escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None and value is not False
    )
    return Html(f"<{name}{written}>" + ("" if name in _EMPTY_TAGS else f"{join(children)}</{name}>"))


class Cell(NamedTuple):
    shown: str
    value: float | None
    """What it is sorted by."""


class Column(NamedTuple):
    heading: str
    kind: str = "text"
    """Classes: `text` or `number`, then `.extra` for one that a phone leaves out."""
    hint: str | None = None


def table(columns: Sequence[Column], rows: Iterable[Sequence[str | Cell]], sorted_by: int | None = None) -> Html:
    """It is sortable if `sorted_by` names the column that it starts in falling order of."""

    def heading(place: int, column: Column) -> Html:
        content = column.heading if sorted_by is None else tag("button", column.heading, type="button")
        order = "descending" if place == sorted_by else None
        return tag(f"th.{column.kind}", content, scope="col", title=column.hint, aria_sort=order)

    def cell(column: Column, content: str | Cell) -> Html:
        if isinstance(content, Cell):
            return tag(f"td.{column.kind}", content.shown, data_value=content.value)
        return tag(f"td.{column.kind}", content)

    head = tag("thead", tag("tr", *(heading(*column) for column in enumerate(columns))))
    body = tag("tbody", *(tag("tr", *map(cell, columns, row)) for row in rows))
    return tag("div.scroll", tag("table", head, body), tabindex=0)


def card(name: str, title: str, note: str, *content: str | None, action: Html | None = None) -> Html:
    heading = tag("header", tag("div", tag("h2", title), note and tag("p.note", note)), action)
    return tag("section.card", heading, *content, data_name=name)


def chart(figure: Figure) -> Html:
    """Its key is the page's own, since plotly's takes half the height of a chart on a phone."""
    drawing = orjson.dumps({"data": figure.data, "layout": figure.layout | {"showlegend": False}}).decode()
    canvas = tag("div.chart", data_figure=drawing, role="figure", aria_label=figure.title)
    entries = (_key_entry(place, trace) for place, trace in enumerate(figure.data) if trace.get("showlegend", True))
    key = tag("div.key", *entries) if figure.layout["showlegend"] else None
    return card(figure.name, figure.title, figure.note, key, canvas)


def _key_entry(place: int, trace: Trace) -> Html:
    if trace["mode"] == "markers":
        mark = tag("circle", cx=7, cy=5, r=3.5, fill=trace["marker"]["color"])
    elif not trace["line"]["width"]:
        mark = tag("rect", x=2, width=10, height=10, rx=2, fill=trace["fillcolor"])
    else:
        dashes = "5 4" if trace["line"]["dash"] == "dash" else None
        mark = tag("path", d="M0 5h14", stroke=trace["line"]["color"], stroke_width=2, stroke_dasharray=dashes)
    shown = trace.get("visible") != "legendonly"
    switch = tag("input", type="checkbox", value=trace.get("legendgroup", place), checked=shown)
    return tag("label", switch, tag("svg", mark, width=14, height=10), unescape(trace["name"]))


def headline(tone: str, stressed: str, rest: str) -> Html:
    return tag("p.verdict", tag(f"strong.{tone}", stressed), rest)


def tiles(facts: Iterable[tuple[str, str, str]]) -> Html:
    """Each has a name, a value and a remark."""
    parts = ((tag("dt", name), tag("dd", value), tag("dd.note", remark)) for name, value, remark in facts)
    return tag("dl.tiles", *(tag("div", *part) for part in parts))


def badge(text: str, tone: str = "even") -> Html:
    return tag(f"span.badge.{tone}", text)


def toned(margin: Margin, noun: str = "") -> Html:
    return tag(f"span.{margin.tone}", margin.amount if margin.tone == "even" else f"{margin.amount} {noun}".strip())

"""A backtest as one HTML file, which needs neither a server nor a network."""

from base64 import b64encode
from hashlib import sha256
from typing import TYPE_CHECKING

from hedgerow.dashboard.pages.backtest import backtest_result
from hedgerow.dashboard.pages.markup import Html, tag
from hedgerow.dashboard.pages.shell import PLOTLY_STYLES, STATIC, plotly_folder

if TYPE_CHECKING:
    from hedgerow.history.backtest import BacktestRun

_MODULES = "charts.js", "tables.js", "panels.js"
"""These import nothing, so they can be joined into one."""


def backtest_page(run: "BacktestRun") -> str:
    style = (STATIC / "style.css").read_text("utf-8")
    plotly = (plotly_folder() / "plotly.min.js").read_text("utf-8")
    script = "".join((STATIC / name).read_text("utf-8") for name in _MODULES) + "drawCharts(document);"
    policy = (
        f"default-src 'none'; script-src {_digest(plotly)} {_digest(script)}; "
        f"style-src {_digest(style)} {PLOTLY_STYLES}; img-src data:; base-uri 'none'; form-action 'none'"
    )
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", "Hedgerow backtest"),
        tag("style", Html(style)),
    )
    main = tag("main.stack", tag("header.title", tag("h1", "Hedgerow backtest")), backtest_result(run, False))
    body = tag("body", main, tag("script", Html(plotly)), tag("script", Html(script), type="module"))
    return f"<!doctype html>{tag('html', head, body, lang='en')}"


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"

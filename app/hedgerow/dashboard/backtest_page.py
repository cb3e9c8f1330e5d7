"""What a backtest found, for the dashboard or as one HTML file that needs neither a server nor a network."""

from base64 import b64encode
from hashlib import sha256
from typing import TYPE_CHECKING

from hedgerow.dashboard import samples
from hedgerow.dashboard.display import display_of, figures_of, panel_display_of
from hedgerow.dashboard.figures.panels import horizon_comparison, horizon_figures, in_unit, record_figure
from hedgerow.dashboard.history import Json
from hedgerow.dashboard.pages import PLOTLY_STYLES, STATIC, plotly_folder, render
from hedgerow.dashboard.session_page import LISTED_EXPERTS, expert_table
from hedgerow.dashboard.verdict import Margin, Verdict, compare, margin, rival_name
from hedgerow.dashboard.wording import reading_facts

if TYPE_CHECKING:
    from hedgerow.history.backtest import BacktestRun, PanelRun

CHARTED_SERIES = 8
"""How many of a panel's series are drawn. The page holds the record of each, for every algorithm."""
_MODULES = "charts.js", "tables.js", "ranking.js"
"""The scripts of a saved report. They import nothing, so they can be joined into one."""


def backtest_result(run: "BacktestRun | PanelRun", can_go_live: bool) -> str:
    from hedgerow.history.backtest import PanelRun  # Whoever has a run has loaded the readers of tables already.

    answer, baseline = run.answer, _benchmark(run.answer, run.answer["rival"])
    entries = sorted([*answer["results"], *answer["benchmarks"]], key=lambda entry: entry["rank"])
    template, own = _of_panel(run) if isinstance(run, PanelRun) else _of_rounds(run)
    return render(
        template,
        answer=answer,
        verdict=_verdict(answer),
        facts=reading_facts(answer["table"]),
        baseline=baseline,
        ranking=[(entry, _margin(answer, entry, baseline)) for entry in entries],
        can_go_live=can_go_live,
        **own,
    )


def _of_rounds(run: "BacktestRun") -> tuple[str, Json]:
    answer, series, details = run.answer, run.first_scored, []
    display = display_of(answer)
    for name, setup in run.setups.items():
        history = samples.of_backtest(run, name, series)
        details.append((name, setup.algorithm.summary, figures_of(history), expert_table(display, history.report)))
    return "backtest_of_rounds.html", {
        "comparison": display.comparison(answer, samples.leads_of(run, series)),
        "scored": [(found, _benchmark(found, answer["baseline"])) for found in answer["series"] if found["rows"]],
        "most_listed": LISTED_EXPERTS,
        "details": details,
    }


def _of_panel(run: "PanelRun") -> tuple[str, Json]:
    details = []
    for result in run.answer["results"]:
        name, spec = result["algorithm"], result["spec"]
        scored = [group for group in in_unit(run.breakdown(name, "series"), spec) if group["rows"]]
        losing = sorted(scored, key=lambda group: -(group["relative_to_mean"] or 0))[:CHARTED_SERIES]
        display = panel_display_of(spec)
        records = [record_figure(display, group["series"], run.record(name, group["series"])) for group in losing]
        details.append((result, horizon_figures(in_unit(result["by_horizon"], spec)), losing, records))
    own = {"comparison": horizon_comparison(run.answer["results"]), "by_expert": in_unit(run.answer["by_expert"], spec)}
    return "backtest_of_panel.html", {**own, "details": details}


def _benchmark(answer: Json, *names: str) -> Json:
    benchmarks: list[Json] = answer["benchmarks"]
    return next(entry for entry in benchmarks if entry["name"] in names)


def _margin(answer: Json, own: Json, other: Json) -> Margin:
    return margin(own["score"], other["score"], answer["higher_is_better"])


def _verdict(answer: Json) -> Verdict:
    winner, display = answer["results"][0], display_of(answer)
    rival = _margin(answer, winner, _benchmark(answer, answer["rival"])), rival_name(answer["rival"])
    best = _margin(answer, winner, _benchmark(answer, "best_expert", "best_asset")), display.best_name
    return compare(display.measure(answer), rival, best, winner["versus_rivals"], by=winner["algorithm"])


def backtest_page(run: "BacktestRun | PanelRun", file_name: str) -> str:
    style = (STATIC / "style.css").read_text("utf-8")
    plotly = (plotly_folder() / "plotly.min.js").read_text("utf-8")
    script = "".join((STATIC / name).read_text("utf-8") for name in _MODULES) + "drawCharts();"
    policy = (
        f"default-src 'none'; script-src {_digest(plotly)} {_digest(script)}; "
        f"style-src {_digest(style)} {PLOTLY_STYLES}; img-src data:; base-uri 'none'; form-action 'none'"
    )
    result = backtest_result(run, can_go_live=False)
    return render(
        "report.html", file_name=file_name, result=result, policy=policy, style=style, plotly=plotly, script=script
    )


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"

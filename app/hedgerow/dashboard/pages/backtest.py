"""What a backtest found: how the file was read, the ranking, and each algorithm's figures."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from hedgerow.contract.backtests import BacktestOptions
from hedgerow.dashboard import samples
from hedgerow.dashboard.display import display_of, figures_of
from hedgerow.dashboard.figures.panels import horizon_comparison, horizon_figures
from hedgerow.dashboard.history import Json
from hedgerow.dashboard.pages.experts import MOST_LISTED, expert_table
from hedgerow.dashboard.pages.panels import losing_most, record_figure
from hedgerow.dashboard.pages.templates import render
from hedgerow.dashboard.verdict import Margin, Verdict, compare, margin, rival_name
from hedgerow.dashboard.wording import count

if TYPE_CHECKING:
    from hedgerow.history.backtest import BacktestRun, PanelRun

CHARTED_SERIES = 8
"""Of a panel. Each one's record is part of the page, for every algorithm."""


def backtest_result(run: "BacktestRun | PanelRun", options: BacktestOptions, can_go_live: bool) -> str:
    from hedgerow.history.backtest import PanelRun  # Whoever has a run has loaded the readers of tables already.

    answer, baseline = run.answer, _benchmark(run.answer, run.answer["rival"])
    entries = sorted([*answer["results"], *answer["benchmarks"]], key=lambda entry: entry["rank"])
    template, own = _of_panel(run) if isinstance(run, PanelRun) else _of_rounds(run)
    return render(
        template,
        answer=answer,
        verdict=_verdict(answer),
        facts=_read_as(answer["table"], options),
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
        "most_listed": MOST_LISTED,
        "details": details,
    }


def _of_panel(run: "PanelRun") -> tuple[str, Json]:
    details = []
    for result in run.answer["results"]:
        name = result["algorithm"]
        losing = losing_most(run.breakdown(name, "series"), CHARTED_SERIES)
        records = [
            record_figure(result["spec"], group["series"], run.record(name, group["series"])) for group in losing
        ]
        details.append((result, horizon_figures(result["by_horizon"]), losing, records))
    return "backtest_of_panel.html", {"comparison": horizon_comparison(run.answer["results"]), "details": details}


def _benchmark(answer: Json, *names: str) -> Json:
    benchmarks: list[Json] = answer["benchmarks"]
    return next(entry for entry in benchmarks if entry["name"] in names)


def _margin(answer: Json, own: Json, other: Json) -> Margin:
    return margin(own["score"], other["score"], answer["higher_is_better"])


def _verdict(answer: Json) -> Verdict:
    winner, best = answer["results"][0], _benchmark(answer, "best_expert", "best_asset")
    first = _margin(answer, winner, _benchmark(answer, answer["rival"]))
    ending = f", with {winner['algorithm']}."
    if first.tone == "good" and winner["versus_rivals"]["verdict"] != "better":
        ending += " The lead may be luck."
    display = display_of(answer)
    second = _margin(answer, winner, best), display.best_name
    return compare(display.measure(answer), (first, rival_name(answer["rival"])), second, ending)


def _read_as(reading: Json, options: BacktestOptions) -> Iterator[tuple[str, Any]]:
    """Each fact is a text or a list. One that is empty is not shown."""
    yield "Task", reading["task"]
    yield "File", f"{reading['format']}, {reading['form']} form" + (", sorted by time" if reading["resorted"] else "")
    yield "Time column", reading["time"] or "none, so rows are in file order"
    yield "Outcome column", reading["outcome"]
    yield "Size", f"{count(reading['rows'], 'row')} in {count(reading['periods'], 'period')}"
    yield "Delay", count(reading["delay"], "period") if reading["delay"] else "none"
    yield "Block", reading["block"]
    yield "Series", f"{reading['series']:,}" if reading["series"] > 1 else None
    yield "No outcome yet", reading["open_periods"] and count(reading["open_periods"], "period")
    yield "Outcomes missing in mid-file", reading["missing_outcomes"] and count(reading["missing_outcomes"], "row")
    given = options.model_dump(exclude_defaults=True)
    yield "Options", "; ".join(f"{name}: {_written(value)}" for name, value in given.items()) or "none given"
    yield count(len(reading["experts"]), "expert"), reading["experts"]
    yield "Labels", reading["labels"]
    yield "Levels", reading["levels"]
    yield "Columns left out", reading["ignored"]
    yield "Rows skipped", "; ".join(f"{rows:,}: {reason}" for reason, rows in reading["skipped"].items())
    yield "Rows passed over", [f"row {row} ({text})" for row, text in reading["passed_over"].items()]
    yield "Sold at their last price", [f"{asset} in {period}" for asset, period in reading["delisted"].items()]


def _written(option: Any) -> str:
    return ", ".join(map(str, option)) if isinstance(option, list) else str(option)

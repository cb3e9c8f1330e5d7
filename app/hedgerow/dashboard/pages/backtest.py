"""What a backtest found: how the file was read, the ranking, and each algorithm's figures."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import orjson

from hedgerow.dashboard import verdict
from hedgerow.dashboard.figures import figures_of
from hedgerow.dashboard.figures.results import comparison
from hedgerow.dashboard.pages.experts import MOST_LISTED, experts_card
from hedgerow.dashboard.pages.markup import (
    Cell,
    Column,
    Html,
    badge,
    card,
    chart,
    headline,
    join,
    table,
    tag,
    toned,
)
from hedgerow.dashboard.samples import of_backtest
from hedgerow.dashboard.wording import capital, count, number, shorten, some
from hedgerow.learning.task import Task

if TYPE_CHECKING:
    from hedgerow.history.backtest import BacktestRun

_EVIDENCE = {
    "better": badge("better", "good"),
    "worse": badge("worse", "bad"),
    "noise": badge("may be luck"),
    "too short": badge("too few rounds"),
}


def backtest_result(run: "BacktestRun", can_go_live: bool) -> Html:
    answer, task, series = run.answer, run.task, run.first_scored
    return join(
        [
            _verdict(answer, task),
            _reading(answer["table"]),
            tag("div.grid", _ranking(answer, task), chart(comparison(run, series))),
            _series(answer) if answer["series"] else None,
            _going_live(answer) if can_go_live else None,
            *(_panel(run, name, series, place > 0) for place, name in enumerate(run.setups)),
        ]
    )


def _benchmark(answer: dict[str, Any], *names: str) -> dict[str, Any]:
    benchmarks: list[dict[str, Any]] = answer["benchmarks"]
    return next(entry for entry in benchmarks if entry["name"] in names)


def _margin(answer: dict[str, Any], own: dict[str, Any], other: dict[str, Any]) -> verdict.Margin:
    return verdict.margin(own["score"], other["score"], answer["higher_is_better"])


def _verdict(answer: dict[str, Any], task: Task) -> Html:
    winner, best = answer["results"][0], _benchmark(answer, "best_expert", "best_asset")
    first, second = _margin(answer, winner, _benchmark(answer, answer["baseline"])), _margin(answer, winner, best)
    noun = "gain" if answer["higher_is_better"] and not task.keeps_ledger else verdict.measure(task)
    stressed, rest = verdict.sentence(task, first, second, f"the {best['name'].replace('_', ' ')}", noun)
    is_unsure = first.tone == "good" and winner["versus_baseline"]["verdict"] != "better"
    caveat = " The lead may be luck." * is_unsure
    return headline(first.tone, stressed, f"{rest.removesuffix('.')}, with {winner['algorithm']}.{caveat}")


def _reading(reading: dict[str, Any]) -> Html:
    facts = (tag("div", tag("dt", name), tag("dd", value)) for name, value in _read_as(reading) if value)
    note = "If any of this is wrong, so is the ranking."
    return card("reading", "How the file was read", note, tag("dl.facts", *facts))


def _read_as(reading: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
    def listed(names: list[Any] | None) -> str:
        return some([shorten(str(name)) for name in names or ()], most=4)

    yield "Task", reading["task"]
    yield "File", f"{reading['format']}, {reading['form']} form" + ", sorted by time" * reading["resorted"]
    yield "Time column", reading["time"] or "none, so rows are in file order"
    yield "Outcome column", reading["outcome"]
    yield "Size", f"{count(reading['rows'], 'row')} in {count(reading['periods'], 'period')}"
    yield "Delay", count(reading["delay"], "period") if reading["delay"] else "none"
    yield count(len(reading["experts"]), "expert"), listed(reading["experts"])
    yield "Labels", listed(reading["labels"])
    yield "Levels", listed(reading["levels"])
    yield "Block", reading["block"]
    yield "Series", f"{reading['series']:,}" * (reading["series"] > 1)
    yield "No outcome yet", count(reading["open_periods"], "period") * (reading["open_periods"] > 0)
    yield "Rows skipped", "; ".join(f"{rows:,}: {reason}" for reason, rows in reading["skipped"].items())
    yield "Columns left out", listed(reading["ignored"])


def _ranking(answer: dict[str, Any], task: Task) -> Html:
    baseline, rows = _benchmark(answer, answer["baseline"]), []
    for entry in sorted([*answer["results"], *answer["benchmarks"]], key=lambda entry: entry["rank"]):
        if "algorithm" in entry:
            is_first, evidence = entry is answer["results"][0], _EVIDENCE[entry["versus_baseline"]["verdict"]]
            choice = tag("input", type="radio", name="algorithm", value=entry["algorithm"], checked=is_first)
            name = tag("label.choice", choice, entry["algorithm"])
        else:
            name = tag("span.rival", entry["name"].replace("_", " "), title=entry.get("expert"))
            evidence = tag("span.note", "hindsight" * entry["hindsight"])
        standing = tag("span.note", "baseline") if entry is baseline else toned(_margin(answer, entry, baseline))
        rows.append([name, number(entry["score"]), standing, evidence])
    columns = (
        Column("Algorithm"),
        Column(capital(answer["unit"]), "number"),
        Column("Against baseline", "number"),
        Column("Evidence", "text.extra", f"A Diebold-Mariano test against {verdict.baseline_name(task)}, at 5%"),
    )
    reasons = [tag("p", tag("strong", entry["name"]), f": {entry['reason']}") for entry in answer["left_out"]]
    left_out = tag("details.note", tag("summary", f"{len(reasons)} left out"), *reasons) if reasons else None
    note = "Choose an algorithm to see it below. Grey rows are yardsticks; hindsight knew the outcomes."
    return card("ranking", "Ranking", note, table(columns, rows), left_out)


def _series(answer: dict[str, Any]) -> Html:
    scored, rows = [series for series in answer["series"] if series["rows"]], []
    for series in sorted(scored, key=lambda series: -series["rows"])[:MOST_LISTED]:
        winner, baseline = series["results"][0], _benchmark(series, answer["baseline"])
        scores = (Cell(number(entry["score"]), entry["score"]) for entry in (winner, baseline))
        rows.append([series["series"], Cell(f"{series['rows']:,}", series["rows"]), winner["algorithm"], *scores])
    columns = Column("Series"), Column("Rows", "number.extra"), Column("Best algorithm")
    scored_as = Column(capital(answer["unit"]), "number"), Column("Baseline's", "number")
    note = f"The ranking pools all {len(scored):,}. The charts show {scored[0]['series']} alone."
    note += f" The {MOST_LISTED} longest are listed." * (len(scored) > MOST_LISTED)
    return card("series", "Series", note, table([*columns, *scored_as], rows, sorted_by=1))


def _going_live(answer: dict[str, Any]) -> Html:
    if answer["series"]:
        return card("live", "Go live", "A session learns one series. Backtest a file with only that one to start it.")
    # Each stays text in the browser, whose numbers would round a large seed.
    texts = {result["algorithm"]: orjson.dumps(result["spec"]).decode() for result in answer["results"]}
    name = tag("input", name="session", required=True, maxlength=128, aria_label="Session id", spellcheck="false")
    controls = tag("button.primary", "Create live session"), tag("p.bad", role="alert")
    form = tag("form.live", name, *controls, data_specs=orjson.dumps(texts).decode())
    note = "Starts a session with the chosen algorithm, already taught by this file."
    return card("live", "Go live", note, action=form)


def _panel(run: "BacktestRun", algorithm: str, series: int, hidden: bool) -> Html:
    samples = of_backtest(run, algorithm, series)
    heading = tag("header.title", tag("h2", algorithm), tag("p.note", samples.learner.algorithm.summary))
    cards = tag("div.grid", *map(chart, figures_of(samples)), experts_card(samples, {}))
    return tag("div.stack", heading, cards, data_algorithm=algorithm, hidden=hidden)

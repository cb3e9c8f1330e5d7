"""`hedgerow backtest`."""

from pathlib import Path
from typing import Any

import click

from hedgerow.cli.options import NEW_FILE, TABLE, answered, options_from, with_json, with_outcomes, with_prices
from hedgerow.cli.panels import say_groups
from hedgerow.cli.terminal import number, progress, say, say_reading, table
from hedgerow.contract.answers import Verdict
from hedgerow.contract.backtests import AlgorithmResult, Backtest, BacktestOptions, Benchmark
from hedgerow.dashboard.wording import count
from hedgerow.errors import parse

_MOST_EXPERTS = 20


@click.command()
@click.argument("file", type=TABLE)
@with_outcomes
@with_prices
@options_from(BacktestOptions)
@click.option("--save", type=NEW_FILE, help="Write each round's actions and weights to this .csv or .parquet file.")
@click.option("--html", type=NEW_FILE, help="Write the results, with charts, as one page that needs no server.")
@with_json
def backtest(
    file: Path, outcomes: Path | None, prices: Path | None, save: Path | None, html: Path | None, **options: Any
) -> None:
    """Rank the algorithms on a table of past rounds. No server is needed.

    FILE is CSV, TSV, xlsx, Parquet or JSON, or a hub's folder.
    """
    for target in filter(None, (save, html)):
        if target.exists() and any(map(target.samefile, filter(None, (file, outcomes, prices)))):
            raise click.UsageError(f"{target} is the table itself. Name another file.")
    with progress("Backtesting") as advance:
        from hedgerow.history import backtest as backtests

        run = backtests.backtest(file, parse(BacktestOptions, options), advance, outcomes, prices)
        if save:
            run.save(save)
        if html:
            from hedgerow.dashboard.backtest_page import backtest_page

            html.write_text(backtest_page(run, file.name), encoding="utf-8")
    _show(Backtest(**answered(run.answer)))


def _show(answer: Backtest) -> None:
    entries: list[AlgorithmResult | Benchmark] = [*answer.results, *answer.benchmarks]
    best, own_columns = answer.results[0], range(3, 3 + len(answer.columns))
    say_reading(answer.table)
    say()
    table(
        ["Rank", "Name", answer.unit, *answer.columns.values(), "Kind", "Against the simple rivals"],
        [_cells(entry, answer) for entry in sorted(entries, key=lambda entry: entry.rank)],
        numeric=[0, 2, *own_columns],
    )
    say()
    shown = answer.experts[:_MOST_EXPERTS]
    table(["Expert", answer.unit, "Rows awake"], [[e.name, number(e.score), f"{e.rows:,}"] for e in shown], [1, 2])
    if len(answer.experts) > len(shown):
        say(f"These are the best of {len(answer.experts):,} experts. --json gives them all.")
    say()
    say(f"{'Higher' if answer.higher_is_better else 'Lower'} is better, over {count(answer.rows, 'row')}.")
    say(best.versus_rivals.reason)
    say("An oracle is chosen with hindsight, so nobody could have followed it.")
    if answer.series:
        say(f"These are totals over {len(answer.series):,} series. --json gives each one's results.")
    for entry in answer.left_out:
        say(f"Left out: {entry.name}. {entry.reason}")
    if best.by_horizon:
        say()
        say(f"{best.algorithm}, by horizon:")
        say_groups("horizon", best.by_horizon)


def _cells(entry: AlgorithmResult | Benchmark, answer: Backtest) -> list[str]:
    figures = [number(entry.score), *(number((entry.metrics or {}).get(key)) for key in answer.columns)]
    if isinstance(entry, AlgorithmResult):
        return [str(entry.rank), entry.algorithm, *figures, "algorithm", _in_brief(entry.versus_rivals)]
    name = f"{entry.name} ({entry.expert})" if entry.expert else entry.name
    kind = "oracle" if entry.hindsight else "strongest rival" if entry.name == answer.rival else "baseline"
    return [str(entry.rank), name, *figures, kind, ""]


def _in_brief(found: Verdict) -> str:
    """The verdict in a few words, with the p-value of the test that decided it."""
    p_values = {name: test.p_value or 0.0 for name, test in found.tests.items()}
    if found.verdict == "better":
        return f"better (p {_p(max(p_values.values()))})"
    if found.verdict == "worse":
        name = min((name for name in found.scores if found.tests[name].verdict == "worse"), key=p_values.__getitem__)
        return f"worse than {name} (p {_p(p_values[name])})"
    if found.verdict == "noise" and len(found.beaten) == len(found.scores):
        return "noise; it fails a further condition"
    return f"{found.verdict}; it beat only {', '.join(found.beaten)}" if found.beaten else str(found.verdict)


def _p(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"= {value:.3f}"

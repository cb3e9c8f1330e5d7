"""Every portfolio rule's final wealth over that of even rebalancing, as Markdown tables.

    python -m benchmarks.portfolios [DATA_FOLDER] [MORE_TABLES_OF_RELATIVES ...]

The folder holds the markets, `trading/` and `peers.json`, and is `../shared/data` by default.
"""

import json
import statistics
import sys
from pathlib import Path
from typing import Any

from benchmarks.harness import DATA, print_table
from hedgerow.contract.backtests import BacktestOptions
from hedgerow.history.backtest import backtest

MARKETS = "nyse_o", "djia", "msci"
FEE = 0.001
VARIANTS = {"no fee": {"fee": 0.0}, "fee 0.0025": {"fee": 0.0025}, "a delay of 1": {"fee": FEE, "delay": 1}}


def wealth(path: Path, prices: Path | None = None, **options: Any) -> dict[str, float]:
    """Of each algorithm and benchmark."""
    answer = backtest(path, BacktestOptions(**options), prices=prices).answer
    rules = {f"`{result['algorithm']}`": result["score"] for result in answer["results"]}
    for result in answer["results"]:
        if result["algorithm"] == "auto":
            rules["`auto`, trades one period late"] = result["metrics"]["delayed_wealth"]
    return dict(sorted(rules.items())) | {entry["name"]: entry["score"] for entry in answer["benchmarks"]}


def row(title: str, name: str, columns: list[dict[str, float]]) -> list[object]:
    ratios = [column[name] / column["even_rebalancing"] for column in columns]
    return [title, *(f"{ratio:.3g}" for ratio in (*ratios, statistics.geometric_mean(ratios)))]


def beside_even_rebalancing(tables: dict[Path, str]) -> None:
    """`tables` says what each holds."""
    found = [wealth(path, values=values, fee=FEE) for path, values in tables.items()]
    rows = [row(name, name, found) for name in found[0] if name != "even_rebalancing"]
    for title, options in VARIANTS.items():
        varied = [wealth(path, values=values, algorithm=["auto"], **options) for path, values in tables.items()]
        rows.append(row(f"`auto`, {title}", "`auto`", varied))
    print(f"Final wealth over that of even rebalancing, at a fee of {FEE} unless the row says otherwise.\n")
    print_table(["Rule", *(path.stem.removeprefix("market_") for path in tables), "Geometric mean"], rows)


def beside_published(data: Path) -> None:
    published = json.loads((data / "peers.json").read_text())["portfolio_wealth"]
    found = {market: wealth(data / f"market_{market}.csv", values="relatives") for market in MARKETS}
    rows = []
    for name in published["market_nyse_o"]:
        cells = []
        for market in MARKETS:
            ours = {title.strip("`"): score for title, score in found[market].items()}
            score = ours[name.replace("uniform_rebalanced", "even_rebalancing")]
            figure = published[f"market_{market}"][name]
            cells.append(f"{score:#.5g} / {figure:g} ({score / figure - 1:+.2%})")
        rows.append([name.replace("_", " "), *cells])
    print("Without fees, Hedgerow's wealth / the reference figure (the rules' are from universal-portfolios).\n")
    print_table(["Rule", *MARKETS], rows)


def main(data: Path = DATA, *more: Path) -> None:
    trading = data / "trading"
    tables = {data / f"market_{market}.csv": "relatives" for market in MARKETS}
    beside_even_rebalancing(tables | {trading / "prices.csv": "prices", trading / "strategies.csv": "relatives"})
    if more:
        beside_even_rebalancing(dict.fromkeys(more, "relatives"))
    print(f"Final wealth from netting the strategies' positions, at a fee of {FEE}.\n")
    netted = wealth(trading / "positions.parquet", trading / "prices.csv", fee=FEE)
    print_table(["Rule", "Wealth"], [[name, f"{score:.3g}"] for name, score in netted.items()])
    beside_published(data)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

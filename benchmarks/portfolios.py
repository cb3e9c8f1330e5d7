"""Every portfolio rule's final wealth on three markets, at fees of 0 and 25 basis points, as Markdown tables.

    python -m benchmarks.portfolios [DATA_FOLDER]

The folder holds the markets and `peers.json`, and is `../shared/data` by default.
"""

import json
import sys
from pathlib import Path
from typing import Any

from benchmarks.harness import DATA, print_table
from hedgerow.contract.backtests import BacktestOptions
from hedgerow.history.backtest import backtest

MARKETS = "nyse_o", "djia", "msci"
FEES = 0.0, 0.0025
DAMPED = {"algorithm": ["online_newton_step"], "inertia": 0.9}


def entries(path: Path, fee: float) -> dict[str, dict[str, Any]]:
    answer = backtest(path, BacktestOptions(task="portfolio", fee=fee)).answer
    (damped,) = backtest(path, BacktestOptions(task="portfolio", fee=fee, **DAMPED)).answer["results"]
    rules = {f"`{result['algorithm']}`": result for result in answer["results"]}
    rules[f"`{damped['algorithm']}`, inertia {DAMPED['inertia']}"] = damped
    return dict(sorted(rules.items())) | {entry["name"]: entry for entry in answer["benchmarks"]}


def cell(entry: dict[str, Any]) -> str:
    test = entry.get("versus_baseline")
    marks = "" if test is None else " ↓" * (test["gain"] < 0) + " *" * (test["verdict"] in ("better", "worse"))
    return f"{entry['score']:#.4g}{marks}"


def main(data: Path) -> None:
    found = {(market, fee): entries(data / f"market_{market}.csv", fee) for market in MARKETS for fee in FEES}
    print("Final wealth from 1. ↓ is below even rebalancing, and * differs from it by more than noise.\n")
    rows = []
    for name, entry in found["nyse_o", 0.0].items():
        turnover = f"{entry['metrics']['turnover']:.1%}" if "metrics" in entry else ""
        cells = (cell(column[name]) for column in found.values())
        rows.append([name if "metrics" in entry else name.replace("_", " "), *cells, turnover])
    print_table(["Rule", *(f"{market}, {fee * 1e4:g} bp" for market, fee in found), "Daily turnover, nyse_o"], rows)

    published = json.loads((data / "peers.json").read_text())["portfolio_wealth"]
    print("Without fees, Hedgerow's wealth / the reference figure (the rules' are from universal-portfolios).\n")
    rows = []
    for name in published["market_nyse_o"]:
        cells = []
        for market in MARKETS:
            ours = {title.strip("`"): entry["score"] for title, entry in found[market, 0.0].items()}
            wealth, figure = (
                ours[name.replace("uniform_rebalanced", "even_rebalancing")],
                published[f"market_{market}"][name],
            )
            cells.append(f"{wealth:#.5g} / {figure:g} ({wealth / figure - 1:+.2%})")
        rows.append([name.replace("_", " "), *cells])
    print_table(["Rule", *MARKETS], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else DATA)

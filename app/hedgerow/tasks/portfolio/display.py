"""How a portfolio is shown: by its wealth after fees, and not by its loss."""

import math
from collections.abc import Iterator

import numpy as np

from hedgerow.dashboard.display import Column, Display, RoundText, Tile, largest_shares
from hedgerow.dashboard.figures import (
    LEARNER,
    NEUTRAL,
    PALETTE,
    WRONG,
    Figure,
    Timeline,
    experts,
    layout,
    line,
    timeline,
    tint,
)
from hedgerow.dashboard.history import History, Json, unbooked
from hedgerow.dashboard.verdict import Margin, Verdict, margin, strongest_rival
from hedgerow.dashboard.wording import capital, count, number, percent, shorten
from hedgerow.learning.tasks.ledger import LARGEST_LOG

_LINES = (LEARNER, 2.25), (NEUTRAL, 1.5), (PALETTE[1], 1.25)
"""The colour and width for each strategy: the learner, its baseline, and one more."""
_WIDE_WEALTH = np.log(10)


class PortfolioDisplay(Display):
    expert, best_name = "asset", "the best asset"
    has_outcome = False
    needs_report = True

    def measure(self, answer: Json) -> str:
        return "wealth"

    def weights_figure(self, history: History) -> Figure:
        return experts.weights(history, "Allocation over time", "Each asset's share of the wealth.")

    def action_figures(self, history: History) -> list[Figure]:
        return [_wealth_figure(history)] if history.balances else []

    def result_figures(self, history: History) -> list[Figure]:
        return [_drawdown_figure(history)] if history.balances else []

    def difference(self, report: Json) -> str:
        return f"Each {self.expert}'s log return less the learner's, before fees"

    def saving(self, answer: Json) -> str:
        return "log wealth gained, after fees"

    def result_heading(self, report: Json) -> str:
        return "Return before fees"

    def round_text(self, round: Json) -> RoundText:
        return RoundText(*largest_shares(round["action"]))

    def result(self, round: Json) -> str:
        return percent(math.expm1(-round["loss"]))

    def against_rival(self, scores: Json) -> Margin | None:
        metrics = scores.get("metrics", {})
        return margin(metrics["wealth"], strongest_rival(scores)[1] or 0.0, True) if metrics.get("periods") else None

    def against_best(self, report: Json) -> tuple[Margin, str]:
        return margin(report["metrics"]["wealth"], report["metrics"]["best_asset"]["wealth"], True), self.best_name

    def verdict(self, report: Json) -> Verdict:
        if not unbooked(report):
            return super().verdict(report)
        rest = f" before round {report['metrics']['waiting_for']}, which is still open."
        if first := self.against_rival(report):
            return Verdict(first.tone, capital(first.than(strongest_rival(report)[0], "wealth")), rest)
        return Verdict("even", "No wealth is booked", rest)

    def tiles(self, report: Json) -> Iterator[Tile]:
        metrics, later = report["metrics"], unbooked(report)
        waiting = f"; {count(later, 'later round')} still to be booked" if later else ""
        yield Tile("Wealth", number(metrics["wealth"]), f"from 1, after {number(metrics['fees'], 2)} in fees{waiting}")
        yield Tile("Even rebalancing", number(metrics["even_rebalancing"]["wealth"]), "wealth")
        if not later:
            best = metrics["best_asset"]
            note = shorten(best["name"]) + ", with no limits" * (best.get("within_limits") is False)
            yield Tile(f"Best {self.expert}", number(best["wealth"]), note)
        if metrics.get("shortfall"):
            yield Tile("Shortfall", number(metrics["shortfall"], 3), "more wealth, had every action been held")
        if metrics["annual_growth"] is None:
            yield Tile("Sharpe ratio", number(metrics["sharpe"], 3), "a round")
        else:
            growth = f"a year; growth {percent(metrics['annual_growth'])}"
            yield Tile("Sharpe ratio", number(metrics["annual_sharpe"], 3), growth)
        yield Tile("Turnover", percent(metrics["turnover"]), "of wealth, a round")

    def expert_columns(self, report: Json, listed: list[Json]) -> list[Column]:
        hint = "What 1 would have grown to in this asset alone, over the rounds in which it could be traded"
        wealth = Column("Wealth", [math.exp(min(-expert["loss"], LARGEST_LOG)) for expert in listed], hint)
        return [wealth, *self.regret_columns(report, listed)]


def _wealth_figure(history: History) -> Figure:
    x, axis = _time_axis(history)
    logs = np.array([list(balance.log_wealth.values()) for balance in history.balances])
    data = [
        line(name, x, np.exp(np.minimum(values, LARGEST_LOG)), *style)
        for name, values, style in zip(_strategies(history), logs.T, _LINES, strict=False)
    ]
    is_wide = np.isfinite(logs).all() and np.ptp(logs) > _WIDE_WEALTH
    note = "What 1 has grown to, after fees" + (", on a log scale." if is_wide else ".")
    if unbooked(history.report):
        note += f" It stops before round {history.report['metrics']['waiting_for']}, which is still open."
    y = {"type": "log", "dtick": "D2" if np.ptp(logs) < 3 * _WIDE_WEALTH else None} if is_wide else {}
    return Figure("wealth", "Wealth", note, data, layout(axis, y | {"minorloglabels": "complete"}))


def _drawdown_figure(history: History) -> Figure:
    x, axis = _time_axis(history)
    falls = np.array([list(balance.drawdown.values()) for balance in history.balances])
    data = [
        line(name, x, -values, colour, width - 0.75)
        for name, values, (colour, width) in zip(_strategies(history), falls.T, _LINES[:2], strict=False)
    ]
    data[0] |= {"fill": "tozeroy", "fillcolor": tint(LEARNER, 0.12)}
    # The deepest point may lie between two samples, so it is drawn from the report.
    worst = history.report["metrics"]["max_drawdown"]
    data.append(line("Learner's worst", x, [-worst] * len(x), WRONG, 1, "dash", mode="lines", hoverinfo="skip"))
    note = f"How far wealth stood below its peak. The learner's worst fall was {percent(worst)}."
    return Figure("drawdown", "Drawdown", note, data, layout(axis, {"tickformat": ".1~%", "hoverformat": ".1%"}))


def _time_axis(history: History) -> Timeline:
    return timeline([balance.number for balance in history.balances], [balance.id for balance in history.balances])


def _strategies(history: History) -> list[str]:
    return [capital(name.replace("_", " ")) for name in history.balances[0].log_wealth]

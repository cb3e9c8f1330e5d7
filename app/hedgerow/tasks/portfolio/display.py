"""How a portfolio is shown: by its wealth after fees, and not by its loss."""

import math
from collections.abc import Iterator

from hedgerow.dashboard.display import Column, Display, RoundText, Tile, largest_shares
from hedgerow.dashboard.figures import experts, money
from hedgerow.dashboard.figures.money import LARGEST_LOG
from hedgerow.dashboard.figures.style import Figure
from hedgerow.dashboard.history import History, Json, unbooked
from hedgerow.dashboard.verdict import Margin, Verdict, margin, strongest_rival
from hedgerow.dashboard.wording import capital, count, number, percent, shorten


class PortfolioDisplay(Display):
    expert, best_name = "asset", "the best asset"
    has_outcome = False
    needs_report = True

    def measure(self, answer: Json) -> str:
        return "wealth"

    def weights_figure(self, history: History) -> Figure:
        return experts.weights(history, "Allocation over time", "Each asset's share of the wealth.")

    def action_figures(self, history: History) -> list[Figure]:
        return [money.wealth(history)] if history.balances else []

    def result_figures(self, history: History) -> list[Figure]:
        return [money.drawdown(history)] if history.balances else []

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
            yield Tile(
                f"Best {self.expert}", number(metrics["best_asset"]["wealth"]), shorten(metrics["best_asset"]["name"])
            )
        if metrics["annual_growth"] is None:
            yield Tile("Sharpe ratio", number(metrics["sharpe"], 3), "a round")
        else:
            growth = f"a year; growth {percent(metrics['annual_growth'])}"
            yield Tile("Sharpe ratio", number(metrics["annual_sharpe"], 3), growth)
        yield Tile("Turnover", percent(metrics["turnover"]), "of wealth, a round")

    def expert_columns(self, report: Json, listed: list[Json]) -> list[Column]:
        hint = "What 1 would have grown to in this asset alone, over every settled round"
        wealth = Column("Wealth", [math.exp(min(-expert["loss"], LARGEST_LOG)) for expert in listed], hint)
        return [wealth, *self.regret_columns(report, listed)]

"""How a netted book is shown."""

from hedgerow.dashboard.display import Column
from hedgerow.dashboard.figures import Figure, experts
from hedgerow.dashboard.history import History, Json
from hedgerow.tasks.portfolio.display import PortfolioDisplay


class PositionsDisplay(PortfolioDisplay):
    """Its experts are strategies, and its action is their netted book."""

    expert, best_name = "strategy", "the best strategy"

    def weights_figure(self, history: History) -> Figure:
        return experts.weights(history, note="Each strategy's share of the book.")

    def holdings(self, round: Json) -> list[tuple[str, float, float]]:
        largest = sorted(round["action"].items(), key=lambda holding: -abs(holding[1]))
        return [(asset, share, round["trades"][asset]) for asset, share in largest]

    def expert_columns(self, report: Json, listed: list[Json]) -> list[Column]:
        alone = report["metrics"].get("strategy_wealth", {})
        hint = "What 1 would have grown to in this strategy alone, after its fees"
        wealth = Column("Wealth", [alone.get(expert["name"]) for expert in listed], hint)
        return [wealth, *self.regret_columns(report, listed)]

"""How a bandit is shown."""

from hedgerow.dashboard.display import Column
from hedgerow.dashboard.figures import Figure, experts
from hedgerow.dashboard.history import History, Json
from hedgerow.dashboard.verdict import Margin, Verdict, strongest_rival
from hedgerow.dashboard.wording import capital
from hedgerow.tasks.choice.display import ChoiceDisplay


class BanditDisplay(ChoiceDisplay):
    """Only the arm that is drawn is seen, so each arm is shown with its uncertainty."""

    experts_note = "each known only from its own draws"

    def action_figures(self, history: History) -> list[Figure]:
        return [experts.arms(history, self.measure(history.report)), *super().action_figures(history)]

    def judged(self, report: Json, first: Margin) -> Verdict:
        best = report["best_expert"]
        rest = "No arm is clearly best yet." if best is None else f"The best arm is {best}."
        return Verdict(
            first.tone, capital(first.than(strongest_rival(report)[0], self.measure(report))), f", by estimate. {rest}"
        )

    def expert_columns(self, report: Json, listed: list[Json]) -> list[Column]:
        arms = {arm["name"]: arm for arm in report["metrics"].get("arms", ())}

        def values(key: str) -> list[float | None]:
            return [arms.get(expert["name"], {}).get(key) for expert in listed]

        return [
            Column("Draws", values("draws")),
            Column("Open", values("open"), "Draws that still wait for their result"),
            Column(capital(report["unit"]), values("mean")),
            Column("Low", values("low"), "The low end of a 95% interval for the mean", is_extra=True),
            Column("High", values("high"), "Its high end", is_extra=True),
        ]

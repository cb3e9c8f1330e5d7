"""How the choice of one expert a round is shown."""

from hedgerow.dashboard.display import Display, RoundText
from hedgerow.dashboard.figures import Figure, actions
from hedgerow.dashboard.history import History, Json
from hedgerow.dashboard.wording import short_names


class ChoiceDisplay(Display):
    has_outcome = False

    def measure(self, answer: Json) -> str:
        unit: str = answer["unit"]
        return unit.removeprefix("mean ")

    def action_figures(self, history: History) -> list[Figure]:
        return [actions.draws(history, self.measure(history.report))]

    def round_text(self, round: Json) -> RoundText:
        return RoundText(short_names(round["weights"])[round["action"]])

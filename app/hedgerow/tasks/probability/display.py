"""How probabilities of labels are shown."""

from hedgerow.dashboard.display import Display, RoundText, first_row, label_text, largest_shares
from hedgerow.dashboard.figures import Figure, actions, results
from hedgerow.dashboard.history import History, Json
from hedgerow.dashboard.wording import percent


class ProbabilityDisplay(Display):
    def action_figures(self, history: History) -> list[Figure]:
        return [actions.chances(history)]

    def result_figures(self, history: History) -> list[Figure]:
        note = "Larger dots hold more forecasts."
        calibration = results.calibration(history, "Stated probability", "How often it happened", note)
        return [*super().result_figures(history), calibration]

    def round_text(self, round: Json) -> RoundText:
        is_block = isinstance(round["action"], list)
        action, outcome = (first_row(round.get(key), is_block) for key in ("action", "outcome"))
        text, detail = largest_shares(action) if isinstance(action, dict) else (percent(action), "")
        return RoundText(text, detail, label_text(outcome), len(round["action"]) if is_block else 1)

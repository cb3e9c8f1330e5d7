"""How votes for a label are shown."""

from hedgerow.dashboard.display import Display, RoundText, label_text
from hedgerow.dashboard.figures import actions
from hedgerow.dashboard.figures.style import Figure
from hedgerow.dashboard.history import History, Json
from hedgerow.dashboard.wording import shorten


class VoteDisplay(Display):
    def action_figures(self, history: History) -> list[Figure]:
        return [actions.votes(history)]

    def round_text(self, round: Json) -> RoundText:
        return RoundText(shorten(str(round["action"])), outcome=label_text(round.get("outcome")))

"""How votes for a label are shown."""

from hedgerow.dashboard.display import Display, RoundText, label_text, largest_shares
from hedgerow.dashboard.figures import PALETTE, Figure, actions, categories, dots, label, layout, results
from hedgerow.dashboard.history import History, Json
from hedgerow.dashboard.wording import count, shorten

_SHOWN = 16
_SHARES = {"range": [0, 1.03], "tickformat": ".0%", "dtick": 0.25, "showgrid": True, "fixedrange": True}


class VoteDisplay(Display):
    def action_figures(self, history: History) -> list[Figure]:
        return [actions.votes(history)]

    def result_figures(self, history: History) -> list[Figure]:
        metrics, figures = history.report["metrics"], super().result_figures(history)
        if "calibration" in metrics:
            note = "Larger dots hold more rounds."
            figures.append(results.calibration(history, "Probability of the action", "How often it was right", note))
        figures.append(_accuracies(metrics["voters"]))
        if any(voter["confusions"] for voter in metrics["voters"].values()):
            figures.append(_confusions(metrics["voters"]))
        return figures

    def round_text(self, round: Json) -> RoundText:
        detail = ", ".join(filter(None, largest_shares(round["probabilities"]))) if round.get("probabilities") else ""
        return RoundText(shorten(str(round["action"])), detail, label_text(round.get("outcome")))


def _accuracies(voters: Json) -> Figure:
    busiest = sorted(voters, key=lambda name: -voters[name]["votes"])[:_SHOWN]
    names = sorted(busiest, key=lambda name: -voters[name]["accuracy"])
    points = dots("Accuracy", [voters[name]["accuracy"] for name in names], range(len(names)), PALETTE[0], 9) | {
        "customdata": [voters[name]["votes"] for name in names],
        "hovertemplate": "%{y}: %{x:.1%} of %{customdata:,} votes<extra></extra>",
    }
    note = "The share of its votes that were right."
    if len(names) < len(voters):
        note += f" These are the {len(names)} who voted most, of {count(len(voters), 'voter')}."
    axes = layout(_SHARES, categories(names), hovermode="closest", showlegend=False)
    return Figure("accuracies", "Each voter's accuracy", note, [points], axes)


def _confusions(voters: Json) -> Figure:
    usual = [(name, voter["confusions"][0]) for name, voter in voters.items() if voter["confusions"]]
    names, mistakes = zip(*sorted(usual, key=lambda pair: -pair[1]["count"])[:_SHOWN], strict=True)
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [mistake["share"] for mistake in mistakes],
        "y": list(range(len(names))),
        "marker": {"color": PALETTE[1]},
        "text": [label(f"{label_text(mistake['vote'])} for {label_text(mistake['outcome'])}") for mistake in mistakes],
        "customdata": [mistake["count"] for mistake in mistakes],
        "hovertemplate": "%{y} voted %{text}: %{customdata:,} times, or %{x:.1%}<extra></extra>",
    }
    note = "Each voter's commonest mistake: the label that it gave for an outcome, and how often that outcome got it."
    axes = layout(_SHARES, categories(names), hovermode="closest", showlegend=False)
    return Figure("confusions", "Usual confusions", note, [bars], axes)

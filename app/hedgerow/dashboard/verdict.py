"""How the learner compares with a rival, in a few words."""

import math
from typing import Any, Literal, NamedTuple

from hedgerow.dashboard.wording import capital, number, percent

Tone = Literal["good", "bad", "even"]
_NAMES = {"mean": "the plain mean", "majority": "the plain majority"}


class Margin(NamedTuple):
    """Such as "4.1% less", and whether that is good."""

    amount: str
    tone: Tone

    def than(self, rival: str, noun: str = "") -> str:
        if self.tone == "even":
            return f"level with {rival}"
        return " ".join(filter(None, [self.amount, noun, "than", rival]))


class Verdict(NamedTuple):
    """The sentence at the top of a page, whose first part is stressed."""

    tone: Tone
    stressed: str
    rest: str


def margin(own: float, other: float, higher_is_better: bool = False) -> Margin:
    if math.isclose(own, other):
        return Margin("level", "even")
    # A percentage of a negative loss, or of none, would mean nothing.
    if other <= 0 or own < 0:
        amount = number(abs(own - other), 3)
    else:
        amount = f"{number(own / other, 3)} times" if own > 11 * other else percent(abs(own / other - 1))
    return Margin(
        f"{amount} {'more' if own > other else 'less'}", "good" if (own > other) == higher_is_better else "bad"
    )


def baseline_name(answer: dict[str, Any]) -> str:
    """The name of the baseline of a report, a backtest or a session's summary."""
    return rival_name(answer["baseline"].replace(" ", "_"))


def rival_name(name: str) -> str:
    from hedgerow.tasks.report import in_words  # The command line takes its margins from here, without numba.

    return _NAMES.get(name) or in_words(name)


def strongest_rival(scores: dict[str, Any]) -> tuple[str, float | None]:
    """Its name and its score, for a report or a session's summary."""
    found = scores.get("versus_rivals") or scores
    if not found.get("rival"):
        return baseline_name(scores), scores["baseline_score"]
    return rival_name(found["rival"]), found["rival_score"]


def compare(
    noun: str, rival: tuple[Margin, str], best: tuple[Margin, str], tested: dict[str, Any] | None, by: str = ""
) -> Verdict:
    """Sets the learner against its strongest rival and against the best expert, each given as a margin and a name.

    `tested` is the verdict against the simple rivals, and `by` names the algorithm where there were several.
    """
    (first, rival_text), (second, best_text) = rival, best
    rest = ", " + second.than(best_text, noun if first.tone == "even" else "") + (f", with {by}." if by else ".")
    if first.tone == "good" and tested and tested["verdict"] not in ("better", None):
        rest += " The lead may be luck."
    return Verdict(first.tone, capital(first.than(rival_text, noun)), rest)

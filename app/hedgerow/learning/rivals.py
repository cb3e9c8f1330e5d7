"""The simple rules that a user could have followed in place of a learner. Kernels score them on every settled row.

None depends on the algorithm, so a backtest, a what-if and a live session find the same losses for them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from hedgerow.learning.compiled import exact, inline
from hedgerow.learning.fields import EXPERTS, WIDTH, Array, Fields, array, number
from hedgerow.learning.losses import loss_of
from hedgerow.learning.numerics import ROUNDING, awake, median
from hedgerow.learning.rule import Row

BASELINE, CONSENSUS, LEADER, SCREENED = range(4)
"""The places of the rivals' losses. The baseline is the task's own, such as the mean. The consensus is the median or
the majority. The last is the mean without stray experts, which is no rival but a further condition for `better`."""
NOBODY = 0.0
"""In a memo, the leader is its place among the experts counted from 1, or this where there is none."""


class State(Fields):
    credits: Array = array(EXPERTS)
    """How much less each expert has lost than following the leader did, in the rows that it was awake in."""
    skills: Array = array(EXPERTS)
    """The same against the usual outcome. An expert that cannot beat this constant is a stray."""
    usual_outcome: Array = array(WIDTH)
    rows: float = number()


class Rivals(NamedTuple):
    names: tuple[str, str]
    """Those of the consensus and the leader, or "" for one that the task does not have."""
    score: Callable[[State, Row, float], tuple[float, float]]
    """The losses of the consensus and of the screened mean. It gets the baseline's, to give where it has no other."""
    screens: bool = False

    @property
    def has_leader(self) -> bool:
        return bool(self.names[1])


@inline
def leader(state: State, row: Row) -> float:
    """The expert awake with the most credit. It is chosen when the row is served, so it knows no later outcome."""
    first, most, least = 0, -math.inf, math.inf
    for i in range(len(state.credits)):
        if awake(row.predictions[0, i]):
            own = state.credits[i]
            least = min(least, own)
            if own - ROUNDING * abs(own) > most:
                first, most = i, own
    return first + 1.0 if most - ROUNDING * abs(most) > least else NOBODY


@inline
def follow(state: State, row: Row, chosen: float, consensus_loss: float) -> float:
    """The loss of the leader that was chosen for the row. Until there is one, the consensus stands in."""
    # An imported memo may hold any number, and a kernel checks no index.
    loss = row.losses[int(chosen) - 1] if 1 <= chosen <= len(row.losses) else consensus_loss
    credit(state.credits, row.losses, loss)
    return loss


@inline
def credit(credits: Array, losses: Array, reference: float) -> None:
    for i in range(len(losses)):
        credits[i] += reference - losses[i] if awake(losses[i]) else 0.0


@exact
def _score_mixes(state: State, row: Row, baseline_loss: float) -> tuple[float, float]:
    """Probabilities have several labels. Their medians are scaled to sum to 1."""
    labels, scale = len(row.predictions), 1.0
    if labels > 2:
        scale = 0.0
        for label in range(labels):
            scale += median(row.predictions[label], row.work[0])
    state.rows += 1
    of_median = of_screened = of_usual = 0.0
    for label in range(labels):
        forecasts, truth = row.predictions[label], row.outcome[0] if labels == 1 else 1.0 * (label == row.outcome[0])
        middle = median(forecasts, row.work[0]) / scale if scale > 0 else 1 / labels
        state.usual_outcome[label] += (truth - state.usual_outcome[label]) / state.rows
        of_median += loss_of(row, middle, truth)
        of_screened += loss_of(row, _screened_mean(forecasts, state.skills, middle), truth)
        of_usual += loss_of(row, state.usual_outcome[label], truth)
    credit(state.skills, row.losses, of_usual)
    return of_median, of_screened


@inline
def _screened_mean(forecasts: Array, skills: Array, otherwise: float) -> float:
    total, count = 0.0, 0
    for i in range(len(forecasts)):
        is_sound = awake(forecasts[i]) & (skills[i] > 0)
        total += forecasts[i] if is_sound else 0.0
        count += is_sound
    return total / count if count else otherwise


@exact
def _score_majority(state: State, row: Row, baseline_loss: float) -> tuple[float, float]:
    """A tie goes to the earliest label."""
    votes, outcome, wrong = row.predictions[0], row.outcome[0], row.work[0]
    right = left = 0
    for i in range(len(votes)):
        wrong[left] = votes[i]
        right += votes[i] == outcome
        left += awake(votes[i]) and votes[i] != outcome
    # Each pass counts the votes for one wrong label and removes them, until too few are left to win.
    while left >= max(right, 1):
        label, before, left = wrong[0], left, 0
        for i in range(before):
            wrong[left] = wrong[i]
            left += wrong[i] != label
        if before - left > right or (before - left == right and label < outcome):
            return 1.0, 1.0
    return 0.0, 0.0


@inline
def _score_baseline(state: State, row: Row, baseline_loss: float) -> tuple[float, float]:
    return baseline_loss, baseline_loss


OF_MIXES = Rivals(("median", "leader"), _score_mixes, screens=True)
OF_VOTES = Rivals(("majority", "leader"), _score_majority)
OF_CHOICES = Rivals(("", "leader"), _score_baseline)
BASELINE_ALONE = Rivals(("", ""), _score_baseline)

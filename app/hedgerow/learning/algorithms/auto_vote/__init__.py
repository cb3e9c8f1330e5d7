"""The default for votes: it learns what each vote is worth, and plays the likeliest label.

`evidence` keeps the voters' records, the `Pool` turns them into probabilities, and `guard` overrules those where the
mistake bound is at risk. It is weakest where one simple rule is already the best, since it pays a little to find that
out. `docs/reference/votes.md` has the design.

A. P. Dawid and A. M. Skene, "Maximum likelihood estimation of observer error-rates using the EM algorithm", Applied
Statistics 28, 1979. N. Littlestone and M. Warmuth, "The weighted majority algorithm", 1994.

>>> from hedgerow import Learner
>>> learner = Learner("vote", ["liar", "yes", "no"], algorithm="auto")
>>> for outcome in [0, 1] * 10:
...     _ = learner.settle(learner.open({"liar": 1 - outcome, "yes": 1, "no": 0}).id, outcome)
>>> answer = learner.predict({"liar": 0, "yes": 0, "no": 0})
>>> answer.action, answer.probabilities["1"] > 0.9
(1, True)
"""

import math

import numpy as np

from hedgerow.learning import logistic
from hedgerow.learning.algorithms.auto_vote import evidence, guard
from hedgerow.learning.algorithms.auto_vote.evidence import KINDS, LEADER, MAJORITY, Evidence
from hedgerow.learning.algorithms.auto_vote.guard import Guard
from hedgerow.learning.bounds import SLACK
from hedgerow.learning.compiled import exact, inline
from hedgerow.learning.fields import EXPERTS, LABELS, Array, Fields, array, part
from hedgerow.learning.numerics import awake, copy, fill, normalise
from hedgerow.learning.rule import Algorithm, Row, Rule

_LEAST_SAY = 1e-9
"""Every voter has this much, so that a weight of 0 can only mean that a bound has muted it."""
_EDGE = 1e-6
"""By how much the guard's label is made the likeliest."""
MODELS = 3
_WHOLE = 2
"""The place of the regression on all the evidence. Each of the others has that of its one kind."""
# The kinds in order are majority, leader, confusions, logit and frequency.
_FIRST_SLOPES, _FIRST_VARIANCES = (0.3, 0.0, 0.4, 0.4, 0.5), (0.1, 0.5, 0.1, 0.1, 0.1)
_FIRST_LONE_SLOPE, _FIRST_LONE_VARIANCE = (1.5,), (1.0,)
_FIRST_SHARES = 0.2, 0.2, 0.6


class Pool(Fields):
    """Three logistic regressions, which are averaged by their records. Each number is its change since the start.

    One has all the evidence. The others have only the majority and only the leader: where one of those is all there is
    to know, they are spared the noise of learning the rest.
    """

    shares: Array = array(MODELS)
    slopes: Array = array(KINDS)
    covariance: Array = array(KINDS, KINDS)
    lone_slopes: Array = array(2, 1)
    lone_variances: Array = array(2, 1, 1)


class State(Fields):
    crowd: evidence.Crowd = part(evidence.Crowd)
    pool: Pool = part(Pool)
    guard: Guard = part(Guard)


class Scratch(Fields):
    evidence: Evidence = part(Evidence)
    chances: Array = array(MODELS, LABELS)
    """Each regression's probabilities."""
    newton: Array = array(2, KINDS)
    says: Array = array(EXPERTS)
    """The weights in log-odds, before they are normalised or bounded."""
    heard: Array = array(EXPERTS)
    """The votes, without those of the retired or the muted."""
    tally: Array = array(LABELS)


@inline
def weigh(rule: Rule[State], row: Row) -> None:
    """A voter's weight is its share of what the votes add to the log-odds of their own labels."""
    votes, found, says = row.predictions[0], rule.scratch.evidence, rule.scratch.says
    evidence.gather(rule.state.crowd, rule.prior, votes, found)
    fill(says, 0.0)
    for kind in range(evidence.FREQUENCY):
        slope, values = _slope(rule.state.pool, kind), found.by_voter[kind]
        for i in range(len(votes)):
            says[i] += slope * values[i]
    for i in range(len(votes)):
        says[i] = max(says[i], _LEAST_SAY) if awake(votes[i]) else 0.0
    copy(says, row.weights)
    normalise(row.weights, rule.prior, votes)


@inline
def act(rule: Rule[State], row: Row) -> None:
    """The action is a label, followed by each label's probability."""
    state, scratch, votes, probabilities = rule.state, rule.scratch, row.predictions[0], row.action[1:]
    _forecast(state.pool, scratch, probabilities)
    likeliest = guard.first_largest(probabilities)
    label = guard.permitted(state.guard, rule.memo, votes, likeliest, row.work[0], scratch.tally)
    if label != likeliest:
        _favour(probabilities, label, likeliest)
    if _obey_bounds(state, scratch, rule.prior, votes, row.weights, probabilities):
        label = guard.first_largest(probabilities)
    row.action[0] = label


@exact
def _favour(probabilities: Array, label: int, likeliest: int) -> None:
    """Makes the label just the likeliest, so that an overruled item shows as a doubtful one."""
    added = probabilities[likeliest] - probabilities[label] + _EDGE
    probabilities[label] += added
    for other in range(len(probabilities)):
        probabilities[other] /= 1 + added


@exact
def _obey_bounds(
    state: State, scratch: Scratch, prior: Array, votes: Array, weights: Array, probabilities: Array
) -> bool:
    """Says whether an owner's bounds have moved the weights, and if so, writes the probabilities again.

    A voter that is held to 0 is taken to be asleep. Any other move leaves a plain vote by the bounded weights.
    """
    total, has_muted, is_moved = 0.0, False, False
    for i in range(len(votes)):
        total += scratch.says[i] if weights[i] > 0 else 0.0
        has_muted |= awake(votes[i]) and weights[i] == 0
    for i in range(len(votes)):
        is_moved |= weights[i] > 0 and abs(weights[i] - scratch.says[i] / total) > SLACK
    if is_moved:
        guard.count_votes(votes, weights, probabilities)
        for label in range(len(probabilities)):
            probabilities[label] *= max(total, 1.0)
        logistic.to_probabilities(probabilities)
    elif has_muted:
        _hear(votes, weights, scratch.heard)
        evidence.gather(state.crowd, prior, scratch.heard, scratch.evidence)
        _forecast(state.pool, scratch, probabilities)
    return is_moved or has_muted


@exact
def _hear(votes: Array, weights: Array, heard: Array) -> bool:
    """Leaves out the votes that have no weight, and says whether any is left."""
    is_any_left = False
    for i in range(len(votes)):
        heard[i] = votes[i] if weights[i] > 0 else math.nan
        is_any_left |= awake(heard[i])
    return is_any_left


@inline
def reconsider(rule: Rule[State], row: Row) -> None:
    row.action[0] = rule.memo.action


@inline
def update(rule: Rule[State], row: Row) -> None:
    """The guard answers for the action as it was given. The rest learn from what they would say now."""
    state, scratch, outcome = rule.state, rule.scratch, int(row.outcome[0])
    guard.learn(state.guard, rule.memo, row.predictions[0], outcome)
    if _hear(row.predictions[0], rule.prior, scratch.heard):
        evidence.gather(state.crowd, rule.prior, scratch.heard, scratch.evidence)
        _forecast(state.pool, scratch, scratch.tally)
        _fit(state.pool, scratch, outcome)
        evidence.learn(state.crowd, scratch.heard, outcome, scratch.evidence)


@exact
def _share(pool: Pool, model: int) -> float:
    return float(_FIRST_SHARES[model] + pool.shares[model])


@exact
def _slope(pool: Pool, kind: int) -> float:
    """What one unit of this kind of evidence adds to a label's log-odds, on average over the regressions."""
    total: float = _share(pool, _WHOLE) * (_FIRST_SLOPES[kind] + pool.slopes[kind])
    if kind in (MAJORITY, LEADER):
        total += _share(pool, kind) * (_FIRST_LONE_SLOPE[0] + pool.lone_slopes[kind, 0])
    return total


@exact
def _forecast(pool: Pool, scratch: Scratch, probabilities: Array) -> None:
    chances, by_label = scratch.chances, scratch.evidence.by_label
    logistic.predict(_FIRST_SLOPES, pool.slopes, by_label, chances[_WHOLE])
    for kind in (MAJORITY, LEADER):
        logistic.predict(_FIRST_LONE_SLOPE, pool.lone_slopes[kind], by_label[kind : kind + 1], chances[kind])
    fill(probabilities, 0.0)
    for model in range(MODELS):
        for label in range(len(probabilities)):
            probabilities[label] += _share(pool, model) * chances[model, label]


@exact
def _fit(pool: Pool, scratch: Scratch, outcome: int) -> None:
    """It follows `_forecast`."""
    chances, by_label, total = scratch.chances, scratch.evidence.by_label, 0.0
    for model in range(MODELS):
        total += logistic.credence(_share(pool, model), chances[model, outcome])
    for model in range(MODELS):
        share = logistic.credence(_share(pool, model), chances[model, outcome]) / total
        pool.shares[model] = (1 - logistic.RETURNING) * (share - _FIRST_SHARES[model])
    logistic.newton_step(
        _FIRST_VARIANCES, pool.slopes, pool.covariance, by_label, chances[_WHOLE], outcome, scratch.newton
    )
    for kind in (MAJORITY, LEADER):
        slopes, variance, alone = pool.lone_slopes[kind], pool.lone_variances[kind], by_label[kind : kind + 1]
        logistic.newton_step(_FIRST_LONE_VARIANCE, slopes, variance, alone, chances[kind], outcome, scratch.newton)


def bound(rule: Rule[State], mistakes: Array) -> Array:
    return guard.most_regret(rule.state.guard, mistakes)


def baselines(rule: Rule[State]) -> dict[str, tuple[float, float]]:
    mistakes = np.asarray(rule.state.guard.majority_mistakes)
    return {"majority": (mistakes.item(), bound(rule, mistakes).item())}


ALGORITHM = Algorithm(
    name="auto",
    tasks=("vote",),
    summary="Learns how reliable each voter is, which labels it confuses and whom it repeats, and gives probabilities.",
    source="After Dawid and Skene 1979, and Littlestone and Warmuth 1994",
    state=State,
    memo=guard.Memo,
    scratch=Scratch,
    weigh=weigh,
    act=act,
    reconsider=reconsider,
    update=update,
    acts_within_bounds=True,
    learns_labels=True,
    guarantee=(
        "mistakes ≤ 2.41(m + (3W − 2)·log₂(4N + 4)) + S, where m may be the plain majority's, and W = 1 and S = 0 "
        "unless outcomes come late"
    ),
    bound=bound,
    baselines=baselines,
)

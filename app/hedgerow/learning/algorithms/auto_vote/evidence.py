"""What the voters' records say for each label, as five kinds of evidence.

Each kind has a blind spot that another covers. The majority needs no record, and learns nothing. Confusions use all
that a vote tells, but take voters for more independent than they are. The logit weighs each voter by what it adds to
the others, but needs many rounds. The leader is right where one voter is far ahead, and the frequencies where a label
is rare.
"""

import math

from hedgerow.learning.compiled import exact
from hedgerow.learning.fields import CONFUSED, EXPERTS, LABELS, Array, Fields, array, number, part
from hedgerow.learning.logistic import softened, to_probabilities
from hedgerow.learning.numerics import awake, copy, fill, largest

KINDS = 5
MAJORITY, LEADER, CONFUSIONS, LOGIT, FREQUENCY = range(KINDS)
KEPT = 1 - 1 / 2_000
"""The share of a record that is kept each time that it is added to."""
_FEW, _SOME = 4.0, 10.0
"""How many votes a prior belief counts as, where the record soon shows the truth and where it is slow to."""
_LEADER_RATE = 0.4
_LOGIT_VARIANCE = 0.5
_RECENT_RATE = 0.06
_CHANGED = 6.0
"""The log of the likelihood ratio at which a voter is taken to have changed."""


class Record(Fields):
    """Votes set against outcomes. The tables are empty where there are too many voters and labels to keep them."""

    votes: float = number()
    right: float = number()
    outcomes: Array = array(CONFUSED)
    confusions: Array = array(CONFUSED, CONFUSED)
    """`[outcome, vote]`."""


class Voter(Fields):
    record: Record = part(Record)
    recent_accuracy: float = number()
    change: float = number()
    """Page's cumulative sum: the log of how much better the recent accuracy has lately foretold its votes."""
    variance: float = number()
    """That of its being right, summed over its votes."""
    covariance: float = number()
    """Likewise, between its being right and the number of others who are."""
    logit: float = number()
    logit_variance: float = number(_LOGIT_VARIANCE)


class Crowd(Fields):
    voters: Voter = part(Voter, EXPERTS)
    leads: Array = array(EXPERTS)
    """The logs of exponential weights on the voters' mistakes."""
    everyone: Record = part(Record)
    """A voter with a short record is taken to be like this."""
    frequencies: Array = array(LABELS)


class Evidence(Fields):
    """Of one row. The arrays by voter are filled for those awake."""

    by_label: Array = array(KINDS, LABELS)
    by_voter: Array = array(KINDS, EXPERTS)
    """What each vote adds to its own label. For confusions, that is as if all mistakes were alike."""
    accuracies: Array = array(EXPERTS)
    voters: float = number()
    """How many are awake."""
    chances: Array = array(LABELS)
    """Work space for the logit's own probabilities."""


@exact
def gather(crowd: Crowd, prior: Array, votes: Array, evidence: Evidence) -> None:
    by_label, by_voter, labels = evidence.by_label, evidence.by_voter, len(crowd.frequencies)
    count = priors = leads = 0.0
    top = largest(crowd.leads, votes)
    for i in range(len(votes)):
        if awake(votes[i]):
            by_voter[LEADER, i] = prior[i] * math.exp(crowd.leads[i] - top)
            count, priors, leads = count + 1, priors + prior[i], leads + by_voter[LEADER, i]
    evidence.voters = count
    for kind in range(KINDS):
        fill(by_label[kind], 0.0)
    for label in range(labels):
        by_label[FREQUENCY, label] = math.log(crowd.frequencies[label] + _FEW)

    # Before any outcome, voters are taken to be two fifths of the way from chance to perfection.
    usual = _shrunk(crowd.everyone.right, crowd.everyone.votes, 0.4 + 0.6 / labels, _FEW)
    has_tables = len(crowd.everyone.outcomes) > 0
    for i in range(len(votes)):
        if not awake(votes[i]):
            continue
        voter, vote = crowd.voters[i], int(votes[i])
        record = voter.record
        accuracy = evidence.accuracies[i] = _shrunk(record.right, record.votes, usual, _FEW)
        voice = _shrunk(record.votes, record.votes, prior[i] * count / priors, _FEW)
        discount = voice / _copies(voter, count)
        by_voter[MAJORITY, i] = voice / math.sqrt(count)
        by_voter[LEADER, i] /= leads
        by_voter[CONFUSIONS, i] = discount * math.log(_odds(accuracy) * (labels - 1))
        by_voter[LOGIT, i] = voter.logit
        for kind in range(FREQUENCY):
            if kind != CONFUSIONS or not has_tables:
                by_label[kind, vote] += by_voter[kind, i]
        for label in range(len(record.outcomes)):
            expected = _expected_share(crowd.everyone, usual, accuracy, label, vote)
            share = _shrunk(record.confusions[label, vote], record.outcomes[label], expected, _SOME)
            by_label[CONFUSIONS, label] += discount * math.log(share)


@exact
def _shrunk(part: float, whole: float, belief: float, strength: float) -> float:
    return (part + strength * belief) / (whole + strength)


@exact
def _odds(chance: float) -> float:
    return chance / (1 - chance)


@exact
def _copies(voter: Voter, count: float) -> float:
    """How many voters are right and wrong together with this one, itself included.

    That is 1 plus the slope of the others' being right on its own. A new voter is taken to have √count copies, which
    lies halfway between independence and everyone being the same.
    """
    strength = _SOME / 5  # A vote's variance is about a fifth.
    belief = (math.sqrt(count) - 1) * _SOME / (_SOME + voter.record.votes)
    return 1 + max(_shrunk(voter.covariance, voter.variance, belief, strength), 0.0)


@exact
def _expected_share(everyone: Record, usual: float, accuracy: float, outcome: int, vote: int) -> float:
    """How often a voter of this accuracy would cast `vote` for `outcome`, if it confused labels as everyone does."""
    right, seen = everyone.confusions[outcome, outcome], everyone.outcomes[outcome]
    odds = _odds(_shrunk(right, seen, usual, _SOME)) * _odds(accuracy) / _odds(usual)
    if vote == outcome:
        return odds / (1 + odds)
    evenly = 1 / (len(everyone.outcomes) - 1)
    return _shrunk(everyone.confusions[outcome, vote], seen - right, evenly, _SOME) / (1 + odds)


@exact
def learn(crowd: Crowd, votes: Array, outcome: int, evidence: Evidence) -> None:
    """`evidence` is that which was gathered for these votes."""
    _learn_logits(crowd, votes, outcome, evidence)
    surprises, leaders_right = 0.0, evidence.by_label[LEADER, outcome]
    for i in range(len(votes)):
        if awake(votes[i]):
            surprises += (votes[i] == outcome) - evidence.accuracies[i]
    _fade(crowd.everyone, outcome)
    for i in range(len(votes)):
        if not awake(votes[i]):
            continue
        voter, vote, accuracy = crowd.voters[i], int(votes[i]), evidence.accuracies[i]
        is_right = 1.0 if vote == outcome else 0.0
        surprise = is_right - accuracy
        voter.variance = KEPT * voter.variance + surprise**2
        voter.covariance = KEPT * voter.covariance + surprise * (surprises - surprise)
        crowd.leads[i] = KEPT * crowd.leads[i] + _LEADER_RATE * (is_right - leaders_right)
        if _has_changed(voter, accuracy, is_right):
            _start_again(voter)
            crowd.leads[i] = 0.0
        _fade(voter.record, outcome)
        _count(voter.record, outcome, vote, 1.0)
        _count(crowd.everyone, outcome, vote, 1 / evidence.voters)
    for label in range(len(crowd.frequencies)):
        crowd.frequencies[label] = KEPT * crowd.frequencies[label] + (label == outcome)


@exact
def _fade(record: Record, outcome: int) -> None:
    """Only the outcome's own row of the table fades, so that a rare label is not forgotten between its visits."""
    record.votes, record.right = KEPT * record.votes, KEPT * record.right
    if len(record.outcomes):
        record.outcomes[outcome] *= KEPT
        for vote in range(len(record.outcomes)):
            record.confusions[outcome, vote] *= KEPT


@exact
def _count(record: Record, outcome: int, vote: int, amount: float) -> None:
    record.votes += amount
    record.right += amount * (vote == outcome)
    if len(record.outcomes):
        record.outcomes[outcome] += amount
        record.confusions[outcome, vote] += amount


@exact
def _has_changed(voter: Voter, accuracy: float, is_right: float) -> bool:
    if voter.record.votes == 0:
        voter.recent_accuracy = accuracy
    # A little of the long record keeps the recent one from being certain.
    recent = 0.9 * voter.recent_accuracy + 0.1 * accuracy
    voter.change = max(voter.change + math.log(recent / accuracy if is_right else (1 - recent) / (1 - accuracy)), 0.0)
    voter.recent_accuracy += _RECENT_RATE * (is_right - voter.recent_accuracy)
    return voter.change > _CHANGED


@exact
def _start_again(voter: Voter) -> None:
    """Leaves the voter a short record at its recent accuracy."""
    record = voter.record
    kept = min(_SOME / record.votes, 1.0)
    record.votes *= kept
    record.right = voter.recent_accuracy * record.votes
    voter.variance, voter.covariance = kept * voter.variance, kept * voter.covariance
    voter.change, voter.logit, voter.logit_variance = 0.0, 0.0, _LOGIT_VARIANCE
    fill(record.outcomes, 0.0)
    for outcome in range(len(record.outcomes)):
        fill(record.confusions[outcome], 0.0)


@exact
def _learn_logits(crowd: Crowd, votes: Array, outcome: int, evidence: Evidence) -> None:
    """A Kalman step on the log loss, with one variance a voter. The voters of a row share the step among them."""
    chances, doubt = evidence.chances, 1.0
    copy(evidence.by_label[LOGIT], chances)
    to_probabilities(chances)
    for i in range(len(votes)):
        if awake(votes[i]):
            doubt += crowd.voters[i].logit_variance * _curvature(chances[int(votes[i])], votes[i] == outcome)
    for i in range(len(votes)):
        if awake(votes[i]):
            voter, chance, is_right = crowd.voters[i], chances[int(votes[i])], votes[i] == outcome
            step = voter.logit_variance / doubt
            voter.logit += step * (is_right - chance)
            # Only half of the usual gain in certainty is taken, as the filter cannot see that voters are alike.
            narrowed = voter.logit_variance * (1 - step * _curvature(chance, is_right) / 2)
            voter.logit_variance = KEPT * narrowed + (1 - KEPT) * _LOGIT_VARIANCE


@exact
def _curvature(chance: float, has_happened: bool) -> float:
    return softened(chance, has_happened) * (1 - chance) ** 2 + softened(1 - chance, not has_happened) * chance**2

"""The best expert and the best fixed weights with hindsight, traded at a session's fee and within its limits."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array
from hedgerow.learning.numerics import FLOOR
from hedgerow.learning.oracles import best_log_mix
from hedgerow.learning.results import Played, Rounds
from hedgerow.learning.schedule import BOOK, each
from hedgerow.learning.tasks.ledger import LEARNER, Account, Sums

if TYPE_CHECKING:
    from hedgerow.tasks.wealth import Wealth

_CANDIDATES = 8
"""Under limits, the best expert is looked for among so many of those that are the best without them."""


class Recorded(NamedTuple):
    """What a report can ask of a session's record."""

    rounds: int
    """How many it covers."""
    start: Callable[[], Engine | None]
    """The books just before them. None if none of them is booked, or some have been pruned."""
    pages: Callable[[], Iterable[Rounds]]
    """Reads those of them that are booked."""
    hindsight: bool | None
    waiting_for: str | None
    """The id of the open round that holds up the books."""
    engine: Engine
    """The session's own."""
    pending: int
    open_rounds: Callable[[], Iterable[Played]]


class Best(NamedTuple):
    expert: int
    alone: Account
    weights: Array
    rebalanced: Account
    growths: Array
    """`[period, expert]`: what 1 became in each expert by itself."""
    sums: Sums
    """Those of the rounds as they were served."""


def book(engine: Engine, rounds: Rounds) -> None:
    """Books all of the rounds. Those without an outcome leave no trace."""
    engine.play(each(BOOK, np.arange(len(rounds.numbers))), rounds)


def find_best(task: "Wealth", start: Engine, pages: Callable[[], Iterable[Rounds]], names: Sequence[str]) -> Best:
    """`start` has the holdings before the first round, and no sums. The rounds' weights are overwritten."""
    engine, found = start.copy(), []
    for rounds in pages():
        book(engine, rounds)
        found.append(engine.task_memos(rounds).growths[~np.isnan(rounds.outcomes).all(axis=1)])
    growths = np.maximum(np.concatenate(found), FLOOR)
    experts = np.argsort(-np.log(growths).sum(axis=0), kind="stable")[: 1 if task.experts_stand_alone else _CANDIDATES]
    weights = best_log_mix(growths, np.array([task.most_share(name) for name in names]))
    mixes = [weights, *(np.arange(len(names)) == expert for expert in experts)]
    trials = [start.copy() for _ in mixes]
    for trial in trials:
        trial.task_state.is_trial = trial.task_state.follows_weights = 1.0
    for rounds in pages():
        for trial, mix in zip(trials, mixes, strict=True):
            rounds.served.weights[:] = mix
            book(trial, rounds)
    rebalanced, *alone = (trial.task_state.sums.accounts[LEARNER] for trial in trials)
    best = int(np.argmax([account.log_wealth for account in alone]))
    if task.experts_stand_alone:  # It is then in cash while it sleeps, as in a report that has no hindsight.
        with np.errstate(divide="ignore"):
            alone[best].log_wealth = np.log(engine.task_state.sums.expert_wealth[experts[best]])
    if alone[best].log_wealth > rebalanced.log_wealth:  # The weights were found without the fees of rebalancing.
        weights, rebalanced = 1.0 * mixes[1 + best], alone[best]
    return Best(int(experts[best]), alone[best], weights, rebalanced, growths, engine.task_state.sums)

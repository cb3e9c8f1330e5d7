"""The steps that the kernel takes with a row: weigh the experts, serve the action, score it and learn from it.

Each is built for a task or an algorithm, so that what they lack is not compiled. Two views of a row go through them:
`served` is the row as it was sent and answered, and `row` is what the rule sees now.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from hedgerow.learning.bounds import Bounds, confine_shares, confine_weights, follow_majority
from hedgerow.learning.compiled import inline, nothing
from hedgerow.learning.engine.layout import Sums
from hedgerow.learning.fields import EXPERTS, Array
from hedgerow.learning.game import Books, Game
from hedgerow.learning.losses import loss_of
from hedgerow.learning.numerics import ROUNDING, awake, copy, mix
from hedgerow.learning.rule import Algorithm, Row, Rule


def weighing(game: Game, algorithm: Algorithm) -> Callable[..., bool]:
    weigh, rule_act = algorithm.weigh, algorithm.act or nothing
    acts_last = algorithm.acts_within_bounds
    acts_first, follows = algorithm.act is not None and not acts_last, algorithm.act is None
    keeps_offset = algorithm.offsets and algorithm.convex and not game.has_width
    # Once a bound has moved its weights, a rule's own action no longer fits them.
    follow = follow_majority if game.draws and acts_first else game.act
    knows_delay = algorithm.knows_delay

    @inline
    def weigh_row(
        rule: Rule[Any], row: Row, acts: bool, bounds: Bounds, confines: bool, chance: float, own: Any
    ) -> bool:
        """Writes the row's weights and, if it `acts`, its action. Says whether a bound moved them."""
        weigh(rule, row)
        if acts_first and acts:
            rule_act(rule, row)
        if follows and acts:
            follow(row, chance)
        if knows_delay:
            copy(row.weights[: len(own.weights)], own.weights)
            copy(row.action, own.action)
        is_moved = False
        if confines:
            offset = row.action[0] - mix(row.weights, row.predictions[0]) if keeps_offset else 0.0
            is_moved = confine_weights(row, bounds)
            if is_moved and acts and not acts_last:
                follow(row, chance)
                row.action[0] += offset
        if acts_last and acts:
            rule_act(rule, row)
        return is_moved

    return weigh_row


@cache
def serving(game: Game) -> Callable[..., None]:
    finish, hold, acts_in_shares = game.finish, game.hold, game.action == EXPERTS

    @inline
    def serve_row(served: Row, weights: Array, books: Books, actions: Array, intervals: Array, bounds: Bounds) -> None:
        """Completes the rule's `actions` at all levels. In a replay they are scratch, so what was served stays."""
        finished = recast(served, served.predictions, served.outcome, weights, actions[-1])
        finish(finished, books, actions, intervals)
        if acts_in_shares and bounds.are_set > 0:
            confine_shares(finished, bounds)
        hold(served, books)

    return serve_row


def learning(game: Game, algorithm: Algorithm, is_panel: bool) -> Callable[..., float]:
    score_experts, score_action, rounding_of = game.score_experts, game.score_action, game.rounding
    charge, linearise = game.charge, game.linearise if algorithm.linearised else nothing
    update, reconsider = algorithm.update, algorithm.reconsider or nothing
    reweighs, knows_delay, has_levels = algorithm.reweighs, algorithm.knows_delay, game.has_levels
    draws = game.draws and algorithm.act is None

    @inline
    def learn_row(
        rule: Rule[Any], row: Row, books: Books, session: Any, memo: Any, action: float, loss: float, differs: bool
    ) -> float:
        """Gives how much more the served `action`, whose `loss` is given, lost than the rule's own now would.

        `differs` says whether the rule sees other numbers than were sent.
        """
        reconsider(rule, row)
        if knows_delay:
            own = recast(row, row.predictions, row.outcome, memo.own.weights, memo.own.action)
            own_loss = score_action(own, draws)[1]
        if differs:
            score_experts(row, books)
        unit = 1.0
        if is_panel and memo.unit[0] > 0:
            unit = memo.unit[0]
            loss = loss_of(row, action / unit, row.outcome[0])
            tally(session.panel.scaled, row.losses, loss)
        if has_levels and memo.sorting_shift[0] != 0:
            unsorted = loss_of(row, (action - memo.sorting_shift[0]) / unit, row.outcome[0])
            session.costs.sorting += loss - unsorted
            loss = unsorted
        present_loss = loss
        if reweighs:
            session.rounding += rounding_of(row) + ROUNDING * abs(loss)
            present_loss = score_action(row, draws)[1]
        if knows_delay:
            rule.scratch.delay_cost = own_loss - present_loss
        charge(row, books)
        linearise(row)
        update(rule, row)
        return loss - present_loss

    return learn_row


@inline
def recast(row: Row, predictions: Array, outcome: Array, weights: Array, action: Array) -> Row:
    return Row(predictions, outcome, weights, action, *row[4:])


@inline
def tally(sums: Sums, losses: Array, learner_loss: float) -> None:
    sums.loss += learner_loss
    rows, own, learner = sums.rows, sums.losses, sums.learner_losses
    for i in range(len(losses)):
        present = awake(losses[i])
        rows[i] += 1.0 if present else 0.0
        own[i] += losses[i] if present else 0.0
        learner[i] += learner_loss if present else 0.0


@inline
def blame(session: Any, memo: Any, number: int, cost: float) -> None:
    """Puts a row's cost down to the first thing that set its action apart from the rule's own."""
    if number < session.switched_at:
        session.costs.switch += cost
    elif memo.was_confined > 0:
        session.costs.bounds += cost
    else:
        session.costs.delay += cost


@inline
def excuse_retired(regrets: Array, losses: Array, prior: Array, learner_loss: float) -> None:
    """The rule never hears of an expert that retired while its round was open, so no bound covers that regret."""
    for i in range(len(prior)):
        if prior[i] == 0 and awake(losses[i]):
            regrets[i] += learner_loss - losses[i]

"""The one loop that plays rounds. Live rounds, uploads, replays, backtests and panels all run this code.

It does what a list of events says, and takes each row of an event's round through the steps of `steps.py`. It is built
for each pairing of a task and an algorithm, and runs compiled or as it is.
"""

import math
from collections.abc import Callable
from typing import Any

from hedgerow.learning import panel, scoreboard
from hedgerow.learning.compiled import inline, nothing
from hedgerow.learning.engine import steps
from hedgerow.learning.engine.layout import layout_of
from hedgerow.learning.engine.lowering import FieldsType, view
from hedgerow.learning.fields import Array, Indexes, Sizes
from hedgerow.learning.game import Books, Game
from hedgerow.learning.numerics import awake, copy, fill, uniform
from hedgerow.learning.results import DRAWN, UPLOADED, Keys, Totals
from hedgerow.learning.rule import Algorithm, Row, Rule
from hedgerow.learning.schedule import BOOK, COUNT, JUDGE, KINDS, LEARN, RECALL, SERVE, WEIGH


def specialise(game: Game, algorithm: Algorithm, is_panel: bool) -> Callable[..., int]:
    state_type, session_type, series_type, horizon_type, memo_type, fixed_type, scratch_type = map(
        FieldsType, layout_of(game, algorithm)[:-1]
    )
    weigh_row, serve_row = steps.weighing(game, algorithm), steps.serving(game)
    note_opening, compare_row = scoreboard.steps(game.rivals)
    learn_row = steps.learning(game, algorithm, is_panel)
    score_experts, score_action, measure, observe = game.score_experts, game.score_action, game.measure, game.observe
    book_row, has_levels, has_width = game.account or _no_books, game.has_levels, game.has_width
    reweighs, weighs_again = algorithm.reweighs, algorithm.reweighs and algorithm.reconsider is None
    hold = algorithm.hold or nothing
    checks_range = algorithm.needs_range and game.sees_every_loss

    # The arguments are those of `Rounds` and `Memory`, one by one, since numba takes five times as long over tuples.
    def play(
        events: Indexes, starts: Indexes, numbers: Indexes, flags: Indexes, predictions: Array, outcomes: Array,
        actions: Array, weights: Array, intervals: Array, memo_data: Array, keys: Keys, scores: Totals,
        standings: Array, rival_losses: Array, totals: Totals, session_data: Array, state_data: Array,
        series_data: Array, horizon_data: Array, fixed_data: Array, scratch_data: Array, lengths: Indexes, seed: int,
    ) -> int:  # fmt: skip
        """Gives -1, or the row at which it stopped because a loss is outside the session's range."""
        # Lengths that the compiler knows to be 1 or 0 cost nothing.
        width, levels = lengths[1] if has_width else 1, lengths[2] if has_levels else 1
        sizes = Sizes(lengths[0], width, levels, lengths[3], lengths[4], 1 if is_panel else 0, lengths[6], lengths[7])
        session, fixed = view(session_type, session_data, sizes), view(fixed_type, fixed_data, sizes)
        scratch, memos = view(scratch_type, scratch_data, sizes), view(memo_type, memo_data, sizes)
        states, by_series = view(state_type, state_data, sizes), view(series_type, series_data, sizes)
        by_horizon, horizons = view(horizon_type, horizon_data, sizes), len(horizon_data)
        series_slots, horizon_slots = state_data.shape[:2] if is_panel else (1, 1)
        prior, bounds, board, scales = session.prior, session.bounds, session.scoreboard, is_panel and fixed.scales > 0
        has_retired, is_bounded = _has_zero(prior), bounds.are_set > 0
        hides_retired = weighs_again and has_retired

        just_opened, was_served = -1, False  # Such a row needs no weighing again, as nothing has been learned since.
        for event in events:
            index, kind = event // KINDS, event % KINDS
            opens, is_scored = (kind == SERVE) | (kind == RECALL), (kind == LEARN) | (kind == COUNT) | (kind == JUDGE)
            first, stop = starts[index], starts[index + 1]
            if kind == WEIGH:  # It takes no row, and visits each state instead.
                first, stop = 0, series_slots * horizon_slots
                fill(scratch.standing, 0.0)
            rows = loss_sum = expected_sum = baseline_sum = 0.0
            of_rivals = rival_losses[index] if len(rival_losses) else scratch.rival_losses
            if kind in (LEARN, COUNT):
                fill(of_rivals, 0.0)

            for place in range(first, stop):
                r = 0 if kind == WEIGH else place
                outcome = outcomes[min(r, len(outcomes) - 1)]
                if is_scored and not _any_awake(outcome):
                    continue
                number = period = numbers[index]
                series, horizon, size = 0, min(r - first, horizons - 1), stop - first
                if is_panel and kind == WEIGH:
                    series, horizon, size = place // horizon_slots, place % horizon_slots, 1
                elif is_panel:
                    series, horizon, size, number, period = _locate(keys[place], fixed, horizons)
                slot = min(series, series_slots - 1) * horizon_slots + min(horizon, horizon_slots - 1)
                weighs = opens or kind == WEIGH or (weighs_again and kind == LEARN and r != just_opened)
                is_present = reweighs or kind != LEARN
                # Weights that are served are written and read in place, as a copy would slow wide rows by a fifth.
                in_place = kind == SERVE or not is_present or (kind == LEARN and was_served and r == just_opened)
                just_opened, was_served = r if opens and not is_bounded else -1, kind == SERVE
                rows += 1

                for level in range(levels):
                    memo = memos[r * levels + level]
                    of_series, of_horizon = by_series[series * levels + level], by_horizon[horizon * levels + level]
                    if is_panel and kind == WEIGH:  # A panel's standing weights are those of no series in particular.
                        of_series = scratch.new_series
                    books = Books(
                        session.task, session.measures[level], of_series.task, of_horizon.task, memo.task, prior
                    )
                    served = Row(
                        predictions[r, level * width : (level + 1) * width], outcome, weights[r, level],
                        actions[r, level], scratch.losses, scratch.regrets, scratch.work, fixed.settings,
                        fixed.levels[level], r - first, size, number, period,
                    )  # fmt: skip

                    # The rule sees a row in its series' unit, and without those who have retired since it opened.
                    unit, shown, told = 1.0, served.predictions, outcome
                    if is_panel and scales and (opens or kind == LEARN):
                        if opens:
                            memo.unit[0] = panel.unit_of(of_series.usual_error, served)
                        unit, told = memo.unit[0], scratch.outcome
                        told[0] = outcome[0] / unit
                    if scales or hides_retired or kind == WEIGH:
                        shown = scratch.predictions
                        _show(served.predictions, prior, unit, kind == WEIGH, shown)
                    row = steps.recast(
                        served, shown, told, served.weights if in_place else scratch.weights[level],
                        scratch.actions[level] if is_present else served.action,
                    )  # fmt: skip
                    is_heard = not (hides_retired and kind == LEARN) or _any_awake(shown[0])
                    state = states[slot * levels + level]

                    if weighs and is_heard:
                        noted = memo if opens else scratch.memo
                        rule = Rule(
                            state, fixed.params, prior, noted.rule, of_series.rule, of_horizon.rule, scratch.rule
                        )
                        confines, chance = is_bounded and kind != LEARN, uniform(seed, number)
                        noted.was_confined = weigh_row(rule, row, kind != WEIGH, bounds, confines, chance, noted.own)
                        if kind == WEIGH:
                            _add_share(scratch.standing, row.weights, stop * levels)

                    if opens:
                        note_opening(board, served, prior, memo.leader)
                    if opens and level == levels - 1:
                        given = actions[r] if kind == SERVE else scratch.recalled_actions
                        ends = intervals[r] if kind == SERVE else scratch.recalled_intervals
                        _propose(scratch.actions, memos[r * levels], scales, given)
                        serve_row(served, row.weights, books, given, ends, bounds)
                        hold(rule, served)
                        if has_levels:
                            _note_sorting(scratch.actions, memos[r * levels], scales, given)
                        session.latest = max(session.latest, number)

                    if kind == BOOK:
                        loss_sum, baseline_sum = book_row(served, books)
                        expected_sum = loss_sum
                    if not is_scored:
                        continue

                    score_experts(served, books)
                    if checks_range and kind != COUNT and _is_outside_range(served):
                        return r
                    loss, expected = score_action(served, flags[index] & DRAWN != 0)
                    loss_sum += loss
                    expected_sum += expected
                    if kind == JUDGE:
                        continue
                    baseline = measure(served, books, intervals[r])
                    baseline_sum += baseline
                    consensus = compare_row(
                        board, served, level, expected, baseline, memo.leader, intervals[r], sizes, of_rivals
                    )
                    steps.tally(session.tallies, served.losses, expected)
                    if is_panel:
                        errors = of_series.errors, of_horizon.errors, session.panel.levels[level].experts
                        panel.count(served, intervals[r], (loss, baseline, consensus), *errors)
                    if is_panel and scales:
                        panel.learn_unit(of_series.usual_error, served)
                    if kind == COUNT:
                        continue

                    if hides_retired and not scales:
                        steps.excuse_retired(session.excused, served.losses, prior, expected)
                    if is_heard:
                        rule = Rule(
                            state, fixed.params, prior, memo.rule, of_series.rule, of_horizon.rule, scratch.rule
                        )
                        differs = scales or hides_retired
                        cost = learn_row(rule, row, books, session, memo, served.action[0], expected, differs)
                        steps.blame(session, memo, number, cost)
                    observe(served, books)

            session.opened += opens
            session.booked += kind == BOOK
            if kind == WEIGH and len(standings):
                copy(scratch.standing, standings[index])
            sums = rows, loss_sum / levels, expected_sum / levels, baseline_sum / levels
            if len(scores) and (is_scored or (kind == BOOK and scores[index]["rounds"] > 0)):
                _add_round(scores[index], False, *sums)
            if is_scored and kind != JUDGE:
                _add_round(totals[flags[index] & UPLOADED], True, *sums)
        return -1

    return play


@inline
def _locate(key: Any, fixed: Any, horizons: int) -> tuple[int, int, int, int, int]:
    """A panel row's series, horizon, size, number and period."""
    size = horizons if fixed.by_series else key["cutoff_rows"]
    size = max(size // horizons, 1) if fixed.by_horizon else size
    return key["series"], key["horizon"], size, key["cutoff"], key["period"]


@inline
def _show(predictions: Array, prior: Array, unit: float, all_agree: bool, shown: Array) -> None:
    for label in range(len(predictions)):
        for i in range(len(prior)):
            value = 1 / len(predictions) if all_agree else predictions[label, i] / unit
            shown[label, i] = value if prior[i] > 0 else math.nan


@inline
def _propose(own: Array, memos: Any, scales: bool, given: Array) -> None:
    """Copies the rule's actions at all levels, in the unit that the row was sent in."""
    for level in range(len(own)):
        copy(own[level], given[level])
        if scales:
            given[level, 0] *= memos[level].unit[0]


@inline
def _note_sorting(own: Array, memos: Any, scales: bool, given: Array) -> None:
    for level in range(len(own)):
        memos[level].sorting_shift[0] = given[level, 0] - own[level, 0] * (memos[level].unit[0] if scales else 1.0)


@inline
def _add_share(standing: Array, weights: Array, count: int) -> None:
    for i in range(len(standing)):
        standing[i] += weights[i] / count


@inline
def _add_round(totals: Any, keeps: bool, rows: float, loss: float, expected_loss: float, baseline_loss: float) -> None:
    """Adds a round to the totals or, unless it `keeps` them, puts it in their place."""
    if not keeps:
        totals["rounds"] = totals["rows"] = totals["loss"] = totals["expected_loss"] = totals["baseline_loss"] = 0.0
    totals["rounds"] += 1
    totals["rows"] += rows
    totals["loss"] += loss
    totals["expected_loss"] += expected_loss
    totals["baseline_loss"] += baseline_loss


@inline
def _is_outside_range(row: Row) -> bool:
    outside = 0
    for i in range(len(row.losses)):
        outside += (row.losses[i] < row.settings.low) | (row.losses[i] > row.settings.high)
    return outside > 0


@inline
def _has_zero(prior: Array) -> bool:
    zeros = 0
    for i in range(len(prior)):
        zeros += prior[i] == 0
    return zeros > 0


@inline
def _any_awake(values: Array) -> bool:
    for i in range(len(values)):  # noqa: SIM110 - numba has no generator expressions
        if awake(values[i]):
            return True
    return False


@inline
def _no_books(*_: Any) -> tuple[float, float]:
    return 0.0, 0.0

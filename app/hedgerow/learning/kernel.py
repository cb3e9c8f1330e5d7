"""The one loop that plays rounds. A live round, an upload, a replay and a backtest all run this code.

It is specialised for each pairing of a task and an algorithm, and does what a list of events says.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from hedgerow.learning.jit import Array, Indexes, compile_kernel, inline
from hedgerow.learning.numerics import awake, uniform
from hedgerow.learning.rule import Algorithm, Row, State

OPEN, SETTLE, ACCOUNT, SCORE, STAND = range(5)
"""An event is `round * KINDS + kind`. ACCOUNT books a closed round in opening order, SCORE counts a
settled round without learning from it, and STAND weighs all experts as they stand."""
KINDS = 8

NUMBER, SEEN, UPLOADED, STAMP = range(4)
"""A served row starts with: rounds opened and rounds settled before it, and whether it was uploaded."""
OPENED, SETTLED, OVERLAPS, BLOCKS, CLOCK = range(5)
ROUNDS, ROWS, LOSS, EXPECTED, BASELINE, TOTALS = range(6)
EXPERT_ROWS, EXPERT_LOSS, LEARNER_LOSS, TALLIES = range(4)
LOSS_CODE, LOW, HIGH, SETTINGS = range(4)
"""The settings that every task has; its own follow."""


@inline
def nothing(*_: Any) -> None:
    pass


class Moves(NamedTuple):
    """A task's part in the kernel. `settings` are the task's numbers and `book` is its own memory."""

    act: Callable[[Row, float], None]
    """Turns the weights, and a uniform random number, into the action."""
    score: Callable[[Row, Array], tuple[float, float, float]]
    """Fills `row.losses`, adds to the task's measures, and gives the loss, the expected loss and the loss
    of the baseline."""
    linearise: Callable[[Row], None]
    finish: Callable[[Array, Array, Array, Row, Array], None] = nothing
    """(settings, book, prior, row, all levels as served): completes the action."""
    hold: Callable[[Array, Row], None] = nothing
    """(book, row as served): notes that the action was given out."""
    observe: Callable[[Array, Array, Row, Row], None] = nothing
    """(settings, book, row as learned, row as served): notes the outcome."""
    account: Callable[[Array, Array, Row], None] = nothing
    notes: int = 0
    keeps_draws: bool = False
    """Whether a replay learns from the action that was served, not from the one it would now give."""


Kernel = Callable[..., int]
_SIGNATURE = (
    "i8(i8[::1], i8[::1], f8[:,:,::1], f8[:,::1], f8[:,:,::1], f8[:,:,::1], b1, f8[:,::1],"
    " i8, f8[::1], f8[::1], f8[::1], f8[:,:,::1], f8[:,:,::1], f8[:,::1],"
    " f8[::1], f8[::1], f8[:,::1], f8[:,:,::1], f8[::1], f8[:,::1], f8[:,::1], f8[:,::1])"
)
compiled: dict[tuple[str, str], Kernel] = {}
precompile: Callable[[str, str], None] = nothing
"""Called with a pairing that is not in the cache. A server has another process compile it."""


def kernel_for(task: str, moves: Moves, algorithm: Algorithm) -> Kernel:
    """The first call for a pairing loads it from the cache, or takes seconds to compile it."""
    pairing = task, algorithm.name
    if pairing not in compiled:
        play = _specialise(moves, algorithm)
        compiled[pairing] = compile_kernel(play, "_".join(pairing), _SIGNATURE, lambda: precompile(*pairing))
    return compiled[pairing]


@inline
def _tally(tallies: Array, losses: Array, expected: float) -> None:
    rows, own, learner = tallies[EXPERT_ROWS], tallies[EXPERT_LOSS], tallies[LEARNER_LOSS]
    for i in range(len(losses)):
        present = awake(losses[i])
        rows[i] += 1.0 if present else 0.0
        own[i] += losses[i] if present else 0.0
        learner[i] += expected if present else 0.0


@inline
def _outside_range(row: Row) -> bool:
    outside = 0
    for i in range(len(row.losses)):
        outside += (row.losses[i] < row.low) | (row.losses[i] > row.high)
    return outside > 0


@inline
def _anyone_left(prior: Array, presence: Array) -> bool:
    left = 0
    for i in range(len(prior)):
        left += awake(presence[i]) & (prior[i] > 0)
    return left > 0


@inline
def _known(outcome: Array) -> bool:
    for i in range(len(outcome)):  # noqa: SIM110 - numba has no generator expressions
        if awake(outcome[i]):
            return True
    return False


@inline
def _view(
    predictions: Array, outcome: Array, sheet: Array, work: Array, settings: Array, level: float,
    notes: int, memo: int, position: int, size: int,
) -> Row:  # fmt: skip
    """Names the parts of `sheet`, a served row: its stamp, notes, memo, action and weights."""
    action, weights = STAMP + notes + memo, len(sheet) - predictions.shape[1]
    return Row(
        predictions, outcome, sheet[weights:], sheet[action:weights], sheet[STAMP + notes : action],
        sheet[STAMP : STAMP + notes], work[0], work[1], work[2:], int(settings[LOSS_CODE]), level,
        settings[LOW], settings[HIGH], position, size, sheet[NUMBER],
    )  # fmt: skip


def _specialise(moves: Moves, algorithm: Algorithm) -> Kernel:
    task_act, score, linearise, finish, hold, observe, account, notes, keeps_draws = moves
    weigh, update, rule_act = algorithm.weigh, algorithm.update, algorithm.act or nothing
    memo, reweighs, bounded = algorithm.memo, algorithm.reweighs, algorithm.bounded and not keeps_draws
    rule_acts, linearised = algorithm.act is not None, algorithm.linearised

    def play(
        events: Indexes, starts: Indexes, predictions: Array, outcomes: Array, served: Array,
        replayed: Array, uploaded: bool, scores: Array,
        seed: int, settings: Array, levels: Array, params: Array, everyone: Array, spare: Array,
        work: Array,
        clock: Array, prior: Array, shared: Array, cells: Array, book: Array, totals: Array,
        measures: Array, tallies: Array,
    ) -> int:  # fmt: skip
        """Gives -1, or the row at which it stopped because a loss is outside the range.

        Openings are written to `replayed` and learned from there; losses are counted from `served`. The two
        are one array except when a correction is replayed. Each round's totals go to its row of `scores`.
        """
        lanes = len(levels)
        width = predictions.shape[1] // lanes
        learned = served if keeps_draws else replayed
        for e in range(len(events)):
            index, kind = events[e] // KINDS, events[e] % KINDS
            first = starts[index]
            size = 1 if kind == STAND else starts[index + 1] - first
            settling = (kind == SETTLE) | (kind == SCORE)
            loss_sum = expected_sum = baseline_sum = rows = 0.0
            for position in range(size):
                r: int = first + position
                outcome = outcomes[min(r, len(outcomes) - 1)]
                if settling and not _known(outcome):
                    continue
                afresh = kind == STAND or (reweighs and kind == SETTLE and size > 1)
                given = everyone[0] if kind == STAND else predictions[r]
                sheets = spare[0] if afresh else replayed[r] if kind == OPEN else learned[r]
                for lane in range(lanes):
                    part, level = given[lane * width : (lane + 1) * width], levels[lane]
                    if kind == OPEN:
                        sheets[lane, NUMBER], sheets[lane, SEEN] = clock[OPENED], clock[SETTLED]
                        sheets[lane, UPLOADED] = uploaded
                    state = State(params, prior, shared[lane], cells[lane], clock[OPENED], clock[SETTLED])
                    row = _view(part, outcome, sheets[lane], work, settings, level, notes, memo, position, size)
                    told = _view(part, outcome, served[r, lane], work, settings, level, notes, memo, position, size)
                    if kind == OPEN or afresh:
                        weigh(state, row)
                        if kind == STAND:
                            continue
                        if rule_acts:
                            rule_act(state, row)
                        else:
                            task_act(row, uniform(seed, int(clock[OPENED])))
                    if kind == OPEN and lane == lanes - 1:
                        finish(settings, book, prior, row, sheets)
                        hold(book, told)
                    elif kind == ACCOUNT:
                        account(settings, book, told)
                    elif settling:
                        loss, expected, baseline = score(told, measures[lane])
                        if bounded and _outside_range(told):
                            return r
                        _tally(tallies, told.losses, expected)
                        loss_sum += loss
                        expected_sum += expected
                        baseline_sum += baseline
                        if kind == SETTLE:
                            if _anyone_left(prior, part[0]):
                                if linearised:
                                    linearise(row)
                                update(state, row)
                            kept = _view(
                                part, outcome, learned[r, lane], work, settings, level, notes, memo, position, size
                            )  # fmt: skip
                            observe(settings, book, kept, told)
                rows += 1
            if kind == OPEN:
                clock[OPENED] += 1
            elif settling:
                latest = scores[min(index, len(scores) - 1)]
                latest[ROUNDS], latest[ROWS], latest[LOSS] = 1, rows, loss_sum / lanes
                latest[EXPECTED], latest[BASELINE] = expected_sum / lanes, baseline_sum / lanes
                for total in range(TOTALS):
                    totals[int(served[first, 0, UPLOADED]), total] += latest[total]
                clock[OVERLAPS] += served[first, 0, SEEN] != clock[SETTLED]
                clock[BLOCKS] += rows > 1
                clock[SETTLED] += 1
        return -1

    return play

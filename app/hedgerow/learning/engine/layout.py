"""How the engine packs what a task and an algorithm have declared into a few arrays."""

import hashlib
from functools import cache
from typing import Any, NamedTuple

from hedgerow.learning import panel
from hedgerow.learning.bounds import Bounds
from hedgerow.learning.fields import (
    ACTION,
    COVERAGES,
    EXPERTS,
    LEVELS,
    PANEL,
    WIDTH,
    Array,
    Fields,
    array,
    number,
    part,
)
from hedgerow.learning.game import Game
from hedgerow.learning.results import Totals
from hedgerow.learning.rivals import SCREENED
from hedgerow.learning.rule import WORK_ROWS, Algorithm
from hedgerow.learning.running import Mean
from hedgerow.learning.scoreboard import Scoreboard

VERSION = 1
"""Raise it when the engine or a task learns differently and no declared state changes."""


class Sums(Fields):
    """Over rows and levels. The arrays cover the rows in which each expert was awake."""

    loss: float = number()
    rows: Array = array(EXPERTS)
    losses: Array = array(EXPERTS)
    learner_losses: Array = array(EXPERTS)


class Costs(Fields):
    """How much more the served actions have lost than the rule's own, by cause."""

    delay: float = number()
    bounds: float = number()
    switch: float = number()
    sorting: float = number()


class ExpertErrors(Fields):
    experts: panel.Errors = part(panel.Errors, EXPERTS)


class PanelSums(Fields):
    scaled: Sums = part(Sums)
    levels: ExpertErrors = part(ExpertErrors, LEVELS)


class Memory(NamedTuple):
    """All that a learner remembers. Only `totals` keeps its layout from one release to the next."""

    totals: Totals
    """Those of the live rounds, and those of the uploaded ones."""
    session: Array
    states: Array
    """`[series, horizon, level, :]`. An axis has the length 1 where the algorithm's state is shared along it."""
    by_series: Array
    """`[series, level, :]`."""
    by_horizon: Array

    def copy(self) -> "Memory":
        return Memory(self.totals.copy(), *(values.copy() for values in self[1:]))


class Layout(NamedTuple):
    state: type[Fields]
    session: type[Any]
    series: type[Any]
    horizon: type[Any]
    memo: type[Any]
    fixed: type[Any]
    scratch: type[Any]
    tag: str
    """Stored state is read only under the tag that it was written with."""


@cache
def layout_of(game: Game, algorithm: Algorithm) -> Layout:
    class Session(Fields):
        opened = number()
        booked = number()
        prior = array(EXPERTS)
        bounds = part(Bounds)
        tallies = part(Sums)
        costs = part(Costs)
        excused = array(EXPERTS)  # The regret to each in the rounds that it retired from.
        latest = number(-1)  # The number of the latest round or cutoff to be opened.
        switched_at = number()  # That of the first one since the rule was last switched.
        rounding = number()
        scoreboard = part(Scoreboard)
        task = part(game.state)
        measures = part(game.measures, LEVELS)
        panel = part(PanelSums, PANEL)

    class Series(Fields):
        rule = part(algorithm.series)
        task = part(game.series)
        usual_error = part(Mean, PANEL)
        errors = part(panel.Errors, PANEL)

    class Horizon(Fields):
        rule = part(algorithm.horizon)
        task = part(game.horizon)
        errors = part(panel.Errors, PANEL)

    class Own(Fields):
        """What the rule itself proposed, whatever was served."""

        weights = array(EXPERTS if algorithm.knows_delay and game.draws else 0)
        action = array(ACTION if algorithm.knows_delay else 0)

    class Memo(Fields):
        rule = part(algorithm.memo)
        task = part(game.memo)
        own = part(Own)
        was_confined = number()
        leader = array(int(game.rivals.has_leader))
        unit = array(PANEL)
        sorting_shift = array(int(game.has_levels))

    class Fixed(Fields):
        settings = part(game.settings)
        params = part(type("Params", (Fields,), {name: number() for name in algorithm.params.model_fields}))
        levels = array(LEVELS)
        scales = number()
        by_series = number()
        by_horizon = number()

    class Scratch(Fields):
        standing = array(EXPERTS)
        predictions = array(WIDTH, EXPERTS)
        outcome = array(1)
        weights = array(LEVELS, EXPERTS)
        actions = array(LEVELS, ACTION)
        recalled_actions = array(LEVELS, ACTION)
        recalled_intervals = array(COVERAGES, 2)
        losses = array(EXPERTS)
        regrets = array(EXPERTS)
        rival_losses = array(SCREENED + 1)
        work = array(WORK_ROWS, EXPERTS)
        memo = part(Memo)
        rule = part(algorithm.scratch)
        new_series = part(Series, PANEL)

    stored = algorithm.state, Session, Series, Horizon, Memo
    described = repr((VERSION, algorithm.version, [kind.signature() for kind in stored]))
    tag = f"{algorithm.name}-{hashlib.sha256(described.encode()).hexdigest()[:12]}"
    return Layout(*stored, Fixed, Scratch, tag)

"""What is fixed about a learner."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from hedgerow.learning.engine.compiler import Kernel, kernel_of
from hedgerow.learning.engine.layout import Layout, layout_of
from hedgerow.learning.fields import Array, Sizes
from hedgerow.learning.game import Game
from hedgerow.learning.results import DRAWN, OFFSET
from hedgerow.learning.rule import Algorithm

CONFUSION_CELLS = 250_000
"""The most numbers that a rule may keep of which labels the experts confuse."""


class LearnBy(NamedTuple):
    """Whether a panel has weights of its own for each series, and for each horizon."""

    series: bool = False
    horizon: bool = False


@dataclass(frozen=True, eq=False)
class Design:
    game: Game
    algorithm: Algorithm
    params: Mapping[str, float | None] = field(default_factory=dict)
    settings: Mapping[str, float | Sequence[float]] = field(default_factory=dict)
    """Values for the fields of the game's `settings`."""
    levels: Sequence[float] = (math.nan,)
    width: int = 1
    coverages: int = 0
    panel: LearnBy | None = None
    """None for a plain session."""
    labels: int = 0

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.game, self.algorithm)

    @property
    def tag(self) -> str:
        """Names the layout and the meaning of stored state."""
        return self.layout.tag

    @cached_property
    def flags(self) -> int:
        """Those of the rounds that it serves."""
        return DRAWN * (self.game.draws and self.algorithm.act is None) | OFFSET * self.algorithm.offsets

    @property
    def scales(self) -> bool:
        """Whether the rule sees rows in their series' unit, so that a series in millions cannot drown one in tens."""
        shares_weights = self.panel is not None and not self.panel.series
        return shares_weights and not (self.algorithm.pools_itself or self.algorithm.needs_range)

    @cached_property
    def kernel(self) -> Kernel:
        return kernel_of(self.game, self.algorithm, self.panel is not None)

    @lru_cache(256)  # noqa: B019 - Designs are few, and shared by their sessions.
    def sizes(self, experts: int, width: int | None = None) -> Sizes:
        labels, is_panel = self.labels * self.algorithm.learns_labels, int(self.panel is not None)
        confused = labels if experts * labels**2 <= CONFUSION_CELLS else 0
        sizes = Sizes(experts, width or self.width, len(self.levels), self.coverages, 1, is_panel, labels, confused)
        return sizes._replace(action=length_of(self.game.action, sizes))

    def fixed(self, sizes: Sizes) -> Array:
        fixed = self.layout.fixed.new(sizes)
        for fields, values in ((fixed.settings, self.settings), (fixed.params, self.params)):
            for name, value in values.items():
                setattr(fields, name, math.nan if value is None else value)
        fixed.levels, fixed.scales = self.levels, self.scales
        fixed.by_series, fixed.by_horizon = self.panel or LearnBy()
        data: Array = fixed.data
        return data


def length_of(axis: int | str | Callable[[Sizes], int], sizes: Sizes) -> int:
    return axis if isinstance(axis, int) else int(getattr(sizes, axis)) if isinstance(axis, str) else axis(sizes)

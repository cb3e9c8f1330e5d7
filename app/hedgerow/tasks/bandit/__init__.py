"""`bandit`: one expert is drawn, and only its loss or reward is told."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow.errors import InvalidError
from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array
from hedgerow.learning.results import Served, Tallies
from hedgerow.learning.tasks import bandit
from hedgerow.tasks.base import GAINS, Recorded, RowError
from hedgerow.tasks.evidence import mean_interval
from hedgerow.tasks.picking import Drawing
from hedgerow.tasks.roster import Roster

MISSED_RESULTS = 10.0
"""An arm gets a notice once it should have had so many results and has had none. By chance that is 1 in 22,000."""


class Bandit(Drawing):
    name = "bandit"
    default_algorithm = "auto"
    settled_with = ("loss", "reward")
    gains_field = "reward"
    no_guarantee = "A bandit's bound holds on average over its draws, and compares with losses it never sees."
    game = bandit.GAME

    def opposite(self, values: Any) -> Any:
        """Without a gain_range, rewards lie in the loss_range, turned over: by default a loss is 1 − reward."""
        return (0 if self.fields["gain_range"] else sum(self.loss_range)) - values

    def read_outcome(self, given: Any, predictions: Array, served: Served, form: int, roster: Roster) -> Array:
        loss = given
        if form & GAINS:
            low, high = self.fields["gain_range"] or self.loss_range
            if not low <= given <= high:
                raise InvalidError(
                    f"reward: {given:g} is outside [{low:g}, {high:g}]. Scale it, or use a session with a wider "
                    "gain_range."
                )
            loss = min(max(self.opposite(given), self.loss_range[0]), self.loss_range[1])  # Rounding may leave it.
        outcomes = np.full((1, len(roster.names)), np.nan)
        outcomes[0, int(served.actions.item())] = loss
        return outcomes

    def check_outcomes(self, outcomes: Array, confirmed: bool) -> None:
        low, high = self.loss_range
        outside = (outcomes < low) | (outcomes > high)
        if outside.any():
            row, expert = np.argwhere(outside)[0]
            if self.of_gains:
                reward, high, low = map(self.opposite, (outcomes[row, expert], low, high))
                fault = f"has a reward of {reward:g}, outside [{low:g}, {high:g}]. Scale it, or set a wider gain_range"
                raise RowError(fault, row, expert)
            raise RowError(
                f"has a loss of {outcomes[row, expert]:g}, outside the session's loss_range [{low:g}, {high:g}]. "
                "Scale the loss, or use a session with a wider loss_range",
                row,
                expert,
            )

    def revealed(self, outcomes: Array, served: Served) -> Array:
        return np.where(np.arange(outcomes.shape[1]) == served.actions[:, 0], outcomes, np.nan)

    def write_action(self, served: Served, form: int, names: Sequence[str]) -> dict[str, Any]:
        chosen = int(served.actions.item())
        return {"action": names[chosen], "probability": served.weights.item(chosen)}

    def write_outcome(self, outcomes: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        loss = float(np.nanmax(outcomes))
        if not form & GAINS:
            return {"loss": loss}
        # 1 − (1 − 0.1) is not 0.1, so the reward is given as the shortest number that stands for this loss.
        roundings = (float(f"{self.opposite(loss):.{digits}g}") for digits in range(1, 17))
        return {"reward": next((reward for reward in roundings if self.opposite(reward) == loss), self.opposite(loss))}

    def metrics(self, engine: Engine, rows: float, names: Sequence[str]) -> dict[str, Any]:
        arms = []
        for name, draws, losses in zip(names, engine.measures[0].draws.tolist(), self._arms(engine), strict=True):
            low, mean, high = sorted(map(self.quote, losses.tolist())) if draws else (None, None, None)
            arms.append({"name": name, "draws": int(draws), "open": 0, "mean": mean, "low": low, "high": high})
        return {"arms": arms, "gains": self.of_gains}

    def recorded_metrics(self, recorded: Recorded, names: Sequence[str], metrics: dict[str, Any]) -> dict[str, Any]:
        counts = recorded.engine.task_state.unanswered
        if counts.sum() != recorded.pending:  # Some are void, and only the record says which.
            drawn = [int(round.served.actions.item()) for round in recorded.open_rounds()]
            counts = np.bincount(np.array(drawn, np.int64), minlength=len(names))
        return metrics | {"arms": [arm | {"open": int(counts[place])} for place, arm in enumerate(metrics["arms"])]}

    def notices(self, engine: Engine, names: Sequence[str]) -> dict[str, dict[str, Any]]:
        state = engine.task_state
        if state.most_missed < MISSED_RESULTS:
            return {}
        places = np.flatnonzero((state.missed >= MISSED_RESULTS) & (state.unanswered > 0) & (engine.prior > 0))
        if not (arms := [names[place] for place in places.tolist()]):
            return {}
        detail = (
            f"Results come for other arms but not for {arms[0]}, which has {state.unanswered[places[0]]:,.0f} draws "
            "without one. Settle its rounds, failures included."
        )
        detail += f" The same goes for others, {len(arms):,} in all." * (len(arms) > 1)
        return {"no_feedback": {"detail": detail, "experts": arms[:100]}}

    def tallies(self, engine: Engine) -> Tallies:
        """An arm is taken to have lost, in every round that it was awake in, the mean of its own draws."""
        tallies = engine.tallies
        return tallies._replace(losses=self._arms(engine)[:, 1] * tallies.rows)

    def is_shown_best(self, engine: Engine, expert: int) -> bool:
        """Its interval must lie wholly below that of every arm that is still in play."""
        lows, _, highs = self._arms(engine).T
        rivals = (engine.tallies.rows > 0) & (engine.prior > 0)
        rivals[expert] = False
        return bool((highs[expert] < lows[rivals]).all())

    def _arms(self, engine: Engine) -> Array:
        """`[arm, :]`: the low end of the interval for its mean loss, that mean, and the high end."""
        sums: bandit.Measures = engine.measures[0]
        lows, highs = mean_interval(sums.draws, sums.losses, sums.squares)
        means = sums.losses / np.where(sums.draws > 0, sums.draws, np.nan)
        low, high = self.loss_range
        return np.asarray(low + (high - low) * np.column_stack([lows, means, highs]))

    @property
    def unit(self) -> str:
        return "mean reward" if self.of_gains else "mean loss"

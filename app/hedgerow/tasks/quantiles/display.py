"""How forecasts of quantiles are shown."""

import numpy as np

from hedgerow.dashboard.display import NumberDisplay, RoundText, first_row
from hedgerow.dashboard.figures import Figure, actions, results
from hedgerow.dashboard.history import Estimate, History, Json


class QuantilesDisplay(NumberDisplay):
    def _nearest(self, *wanted: float) -> list[int]:
        return [int(np.abs(np.array(self.spec["levels"]) - level).argmin()) for level in wanted]

    @property
    def range_name(self) -> str:
        return " to ".join(f"{100 * self.spec['levels'][place]:g}%" for place in self._nearest(0.05, 0.95))

    def estimate(self, row: Json) -> Estimate:
        middle, low, high = (row["action"][place] for place in self._nearest(0.5, 0.05, 0.95))
        return Estimate(middle, low, high) if len(row["action"]) > 1 else Estimate(middle, None, None)

    def action_figures(self, history: History) -> list[Figure]:
        return [actions.quantiles(history)]

    def result_figures(self, history: History) -> list[Figure]:
        note = "How often the outcome fell under each quantile."
        calibration = results.calibration(history, "Quantile level", "Outcomes at or below", note)
        return [*super().result_figures(history), calibration]

    def round_text(self, round: Json) -> RoundText:
        is_block = isinstance(round["action"][0], list)
        row = {key: first_row(round.get(key), is_block) for key in ("action", "outcome")}
        return self.row_text(row, len(round["action"]) if is_block else 1)

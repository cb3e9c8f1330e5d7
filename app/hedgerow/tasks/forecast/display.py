"""How forecasts of a number are shown."""

from collections.abc import Iterator

from hedgerow.dashboard.display import NumberDisplay, RoundText, Tile, first_row
from hedgerow.dashboard.figures import Figure, actions
from hedgerow.dashboard.history import Estimate, History, Json
from hedgerow.dashboard.wording import number, percent


class ForecastDisplay(NumberDisplay):
    @property
    def coverages(self) -> list[float]:
        asked = self.spec.get("coverage") or []
        return asked if isinstance(asked, list) else [asked]

    @property
    def range_name(self) -> str:
        return f"{100 * self.coverages[0]:g}% interval" if self.coverages else ""

    def estimate(self, row: Json) -> Estimate:
        return Estimate(row["action"], row.get("low"), row.get("high"))

    def action_figures(self, history: History) -> list[Figure]:
        return [actions.forecasts(history, self.coverages)]

    def round_text(self, round: Json) -> RoundText:
        is_block = isinstance(round["action"], list)
        row = {key: first_row(round.get(key), is_block) for key in ("action", "interval", "outcome")}
        row["low"], row["high"] = row["interval"] or (None, None)
        return self.row_text(row, len(round["action"]) if is_block else 1)

    def further_tiles(self, report: Json) -> Iterator[Tile]:
        metrics = report["metrics"]
        for coverage in self.coverages:
            held = metrics.get("intervals", {}).get(str(coverage), metrics)["coverage"]
            yield Tile("Interval coverage", percent(held), f"{100 * coverage:g}% asked for")
        if breaches := metrics.get("breaches"):
            remark = f"{breaches['verdict']} (p = {number(breaches['p_value'], 2)})"
            yield Tile("Breaches", percent(breaches["rate"]), remark)

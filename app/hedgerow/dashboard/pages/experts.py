"""The table of experts, for a page and for a spreadsheet."""

import csv
import io
from collections.abc import Mapping
from typing import Any

from hedgerow.dashboard.pages.markup import Cell, Column, Html, badge, card, join, table, tag
from hedgerow.dashboard.samples import Samples
from hedgerow.dashboard.wording import capital, count, number, percent
from hedgerow.history.writing import texts
from hedgerow.learning import ledger

MOST_LISTED = 500


def experts_card(samples: Samples, remarks: Mapping[str, Html], download: Html | None = None) -> Html:
    report, best = samples.report, samples.best.get("name")
    ranked = sorted(report["experts"], key=lambda expert: -abs(expert["weight"]))
    listed = [expert for place, expert in enumerate(ranked) if place < MOST_LISTED or expert["name"] == best]
    listed.sort(key=lambda expert: -expert["weight"])
    over_same_rows = f"The learner's {report['unit']} over the same rows, with the luck of any draw averaged out"
    figures = {
        "score": Column(capital(report["unit"]), "number"),
        "learner_score": Column("Learner's", "number.extra", over_same_rows),
    }
    if samples.learner.task.keeps_ledger:
        figures = {"wealth": Column("Wealth", "number", "What 1 would have grown to in this asset alone")}
        listed = [expert | {"wealth": ledger.wealth(-expert["loss"])} for expert in listed]
    figures["regret"] = Column("Regret", "number.extra", "The learner's total loss less the expert's")
    weight = Column("Weight", "number", "Its weight if every expert were awake")
    columns = Column("Expert"), weight, *figures.values(), Column("Rows", "number.extra", "Those it was awake in")

    def row(expert: dict[str, Any]) -> list[str | Cell]:
        name, weight = expert["name"], expert["weight"]
        bar = tag("meter", value=weight, max=abs(ranked[0]["weight"]), aria_hidden="true")
        return [
            join([tag("span.name", name), badge("best", "good") if name == best else None, remarks.get(name)]),
            Cell(join([bar, tag("span.share", percent(weight))]), weight),
            *(Cell(number(expert[key]), expert[key]) for key in figures),
            Cell(f"{expert['rows']:,.0f}", expert["rows"]),
        ]

    note = f"{count(len(ranked), 'expert')}, each scored over the rows that it was awake in."
    if len(listed) < len(ranked):
        note += f" The best and the {MOST_LISTED} with the most weight are listed."
    if report["estimated"]:
        note += " A bandit sees one loss a round, so these are estimates."
    return card("experts", "Experts", note, table(columns, map(row, listed), sorted_by=1), action=download)


def experts_csv(report: dict[str, Any]) -> bytes:
    """With a byte order mark, without which Excel misreads names that are not ASCII."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(report["experts"][0]))
    writer.writeheader()
    names = texts([expert["name"] for expert in report["experts"]], "csv")
    writer.writerows(expert | {"name": name} for expert, name in zip(report["experts"], names, strict=True))
    return text.getvalue().encode("utf-8-sig")

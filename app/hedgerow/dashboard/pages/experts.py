"""The table of experts, for a page and for a spreadsheet."""

import csv
import io
from collections.abc import Mapping
from typing import Any

from hedgerow.dashboard.pages.markup import Cell, Column, Html, badge, card, join, table, tag
from hedgerow.dashboard.samples import Samples
from hedgerow.dashboard.wording import capital, count, number, percent

MOST_LISTED = 500
_FORMULA_STARTS = "=", "+", "-", "@"


def experts_card(samples: Samples, remarks: Mapping[str, Html], download: Html | None = None) -> Html:
    report, unit = samples.report, capital(samples.report["unit"])
    ranked = sorted(report["experts"], key=lambda expert: -expert["weight"])
    best, heaviest = report["best_expert"], ranked[0]["weight"]
    listed = [expert for place, expert in enumerate(ranked) if place < MOST_LISTED or expert["name"] == best]
    columns = (
        Column("Expert"),
        Column("Weight", "number", "Its weight if every expert were awake"),
        Column(unit, "number"),
        Column("Learner's", "number.extra", f"The learner's {report['unit']} over the same rows"),
        Column("Regret", "number.extra", "The learner's total loss less the expert's"),
        Column("Rows awake", "number.extra"),
    )

    def row(expert: dict[str, Any]) -> list[str | Cell]:
        name, weight = expert["name"], expert["weight"]
        bar = tag("meter", value=weight, max=heaviest, aria_hidden="true")
        return [
            join([tag("span.name", name), badge("best", "good") if name == best else None, remarks.get(name)]),
            Cell(join([bar, tag("span.share", percent(weight))]), weight),
            *(Cell(number(expert[key]), expert[key]) for key in ("score", "learner_score", "regret")),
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
    for expert in report["experts"]:
        name = expert["name"]
        is_formula = name.lstrip().startswith(_FORMULA_STARTS) or name[0] in "\t\r\n"
        writer.writerow(expert | {"name": "'" * is_formula + name})
    return text.getvalue().encode("utf-8-sig")

"""The table of experts, for a page and for a spreadsheet."""

import csv
import io
from typing import NamedTuple

from hedgerow.dashboard.display import Column, Display
from hedgerow.dashboard.history import Json, best_expert
from hedgerow.history.tables.writer import texts

MOST_LISTED = 500


class ExpertTable(NamedTuple):
    listed: list[Json]
    total: int
    best: str | None
    columns: list[Column]
    note: str


def expert_table(display: Display, report: Json) -> ExpertTable:
    best = best_expert(report).get("name")
    ranked = sorted(report["experts"], key=lambda expert: -abs(expert["weight"]))
    listed = [expert for place, expert in enumerate(ranked) if place < MOST_LISTED or expert["name"] == best]
    listed.sort(key=lambda expert: -expert["weight"])
    return ExpertTable(listed, len(ranked), best, display.expert_columns(report, listed), display.experts_note)


def experts_csv(report: Json) -> bytes:
    """With a byte order mark, without which Excel misreads names that are not ASCII."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(report["experts"][0]))
    writer.writeheader()
    names = texts([expert["name"] for expert in report["experts"]], "csv")
    writer.writerows(expert | {"name": name} for expert, name in zip(report["experts"], names, strict=True))
    return text.getvalue().encode("utf-8-sig")

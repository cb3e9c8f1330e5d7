"""What a task says about how it is shown. The defaults suit one that is scored by a mean loss."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from hedgerow.dashboard.figures import Figure, experts, results
from hedgerow.dashboard.history import Estimate, History, Json, Lead, best_expert
from hedgerow.dashboard.verdict import Margin, Verdict, baseline_name, compare, margin, strongest_rival
from hedgerow.dashboard.wording import capital, count, digits_for, number, percent, short_names, shorten
from hedgerow.tasks import TASKS, part_of

_LOSSES = {"RMSE": "squared error", "MAE": "absolute error", "MAPE": "relative error", "error rate": "mistakes"}


class Tile(NamedTuple):
    """One of the large numbers under a page's verdict."""

    name: str
    value: str
    remark: str


class Column(NamedTuple):
    """A column of numbers in a table."""

    heading: str
    values: list[float | None]
    hint: str = ""
    is_extra: bool = False
    """Whether a phone leaves it out."""


class RoundText(NamedTuple):
    """A round's action and outcome, in a few characters. Of a block, it is the first row's."""

    action: str
    detail: str = ""
    outcome: str | None = None
    rows: int = 1


class Display(ABC):
    best_name = "the best expert"
    experts_note = "each scored over the rows that it was awake in"
    has_outcome = True
    """Whether a round's outcome is short enough for a column."""
    needs_report = False
    """Whether a session's summary is too little to compare it with its baseline."""

    def __init__(self, spec: Json) -> None:
        self.spec = spec

    def measure(self, answer: Json) -> str:
        """The noun in "4% less error than the plain mean". `answer` is a report, a summary or a backtest."""
        return "error"

    @abstractmethod
    def round_text(self, round: Json) -> RoundText: ...

    @abstractmethod
    def action_figures(self, history: History) -> list[Figure]: ...

    def figures(self, history: History) -> list[Figure]:
        """In the order of a page. There are none until a round is settled."""
        if not history.points:
            return []
        regret = experts.regret(history, self.difference(history.report))
        return [self.weights_figure(history), *self.action_figures(history), regret, *self.result_figures(history)]

    def weights_figure(self, history: History) -> Figure:
        return experts.weights(history)

    def result_figures(self, history: History) -> list[Figure]:
        return [results.lead(history, self.saving(history.report))]

    def comparison(self, backtest: Json, leads: Mapping[str, Lead]) -> Figure:
        return results.leads(leads, baseline_name(backtest), self.saving(backtest))

    def difference(self, report: Json) -> str:
        """What regret consists of."""
        if report["higher_is_better"]:
            return f"Each expert's {_summed(report)} less the learner's"
        return f"The learner's {_summed(report)} less each expert's"

    def saving(self, answer: Json) -> str:
        """What a lead over the baseline consists of."""
        return f"extra {_summed(answer)}" if answer["higher_is_better"] else f"{_summed(answer)} saved"

    def result_heading(self, report: Json) -> str:
        return capital(_summed(report)) if report["higher_is_better"] else "Loss"

    def result(self, round: Json) -> str:
        return number(round.get("gain", round["loss"]))

    def holdings(self, round: Json) -> list[tuple[str, float, float]]:
        """Each asset with its share and its trade, for a task whose action is a book."""
        return []

    def against_rival(self, scores: Json) -> Margin | None:
        """`scores` is a report or a session's summary. It gives None until there is something to compare."""
        if scores["score"] is None:
            return None
        return margin(scores["score"], strongest_rival(scores)[1] or 0.0, scores["higher_is_better"])

    def against_best(self, report: Json) -> tuple[Margin, str]:
        best, is_gain = best_expert(report), report["higher_is_better"]
        if best["rows"] < report["rows"]:
            return margin(best["learner_score"], best["score"], is_gain), f"{self.best_name} while it was awake"
        return margin(report["score"], best["score"], is_gain), self.best_name

    def verdict(self, report: Json) -> Verdict:
        if (first := self.against_rival(report)) is None:
            return Verdict("even", "Nothing to judge yet.", " The verdict and the charts come with the first outcomes.")
        return self.judged(report, first)

    def judged(self, report: Json, first: Margin) -> Verdict:
        """`first` is the margin over the strongest rival."""
        rival = first, strongest_rival(report)[0]
        return compare(self.measure(report), rival, self.against_best(report), report["versus_rivals"])

    def tiles(self, report: Json) -> Iterator[Tile]:
        best, estimated = best_expert(report), ", estimated" if report["estimated"] else ""
        rival, rival_score = strongest_rival(report)
        digits = digits_for([report["score"], rival_score, best.get("score")])
        yield Tile("Learner", number(report["score"], digits), report["unit"])
        yield Tile(capital(rival.removeprefix("the ")), number(rival_score, digits), report["unit"] + estimated)
        if best:
            remark = short_names(expert["name"] for expert in report["experts"])[best["name"]] + estimated
            if best["rows"] < report["rows"]:
                remark += f"; the learner had {number(best['learner_score'])} in its {count(best['rows'], 'row')}"
            yield Tile("Best expert", number(best["score"], digits), remark)
        yield from self.further_tiles(report)

    def further_tiles(self, report: Json) -> Iterator[Tile]:
        yield from ()

    def expert_columns(self, report: Json, listed: list[Json]) -> list[Column]:
        same_rows = f"The learner's {report['unit']} over the same rows, with the luck of any draw averaged out"
        return [
            Column(capital(report["unit"]), [expert["score"] for expert in listed]),
            Column("Learner's", [expert["learner_score"] for expert in listed], same_rows, is_extra=True),
            *self.regret_columns(report, listed),
        ]

    def regret_columns(self, report: Json, listed: list[Json]) -> list[Column]:
        return [
            Column("Regret", [expert["regret"] for expert in listed], self.difference(report), is_extra=True),
            Column("Rows", [expert["rows"] for expert in listed], "Those it was awake in", is_extra=True),
        ]


def _summed(answer: Json) -> str:
    """What a score is the mean of."""
    unit: str = answer["unit"]
    return _LOSSES.get(unit, unit.removeprefix("mean "))


def first_row(value: Any, is_block: bool) -> Any:
    return value[0] if is_block and value is not None else value


def label_text(label: Any) -> str | None:
    return None if label is None else shorten(str(label))


def largest_shares(shares: Mapping[str, float]) -> tuple[str, str]:
    """The largest share with its name, and the next two."""
    if not shares:
        return "all in cash", ""
    largest, short = sorted(shares, key=lambda name: -abs(shares[name]))[:3], short_names(shares, 16)
    first, *rest = (f"{short[name]}\N{NO-BREAK SPACE}{percent(shares[name])}" for name in largest)
    return first, ", ".join(rest) + ("…" if len(shares) > 3 else "")


class NumberDisplay(Display):
    """The tasks that forecast a number, which are those that a panel can have."""

    @property
    @abstractmethod
    def range_name(self) -> str:
        """What the range of an estimate is."""

    @abstractmethod
    def estimate(self, row: Json) -> Estimate:
        """`row` has an `action`, and for an interval `low` and `high`."""

    def row_text(self, row: Json, rows: int = 1) -> RoundText:
        (middle, *ends), outcome = self.estimate(row), row.get("outcome")
        digits = digits_for([middle, outcome])
        detail = " to ".join(number(end, digits) for end in ends if end is not None)
        return RoundText(number(middle, digits), detail, number(outcome, digits), rows)


def display_of(answer: Json) -> Display:
    """For any answer that names its task: a session, its summary, a spec or a backtest."""
    display: type[Display] = part_of(TASKS[answer["task"]], "display", Display)
    return display(answer)


def panel_display_of(spec: Json) -> NumberDisplay:
    display = display_of(spec)
    assert isinstance(display, NumberDisplay)
    return display


def figures_of(history: History) -> list[Figure]:
    return display_of(history.spec).figures(history)

"""How to run a backtest, and what it found."""

from typing import Any, Literal

from pydantic import Field, field_validator

from hedgerow import limits
from hedgerow.contract.answers import Opened, Significance, Verdict
from hedgerow.contract.base import Answer, Id, Label, TaskName
from hedgerow.contract.panels import ForecastRow, Group, Overall
from hedgerow.contract.requests import Coverage
from hedgerow.contract.tables import HistoryOptions, Reading


class SetupOptions(HistoryOptions):
    """How to read a table and set up a learner for it. The task's fields are checked as a new session's are."""

    task: TaskName | None = Field(None, description="Default: inferred from the table.")
    params: str | None = Field(None, description='The parameters of a single algorithm, as JSON: `{"eta": 0.1}`.')
    learn_by: Literal["pooled", "series", "horizon", "both"] | None = Field(
        None, description="What a panel's weights are kept by. Default: they are pooled. `auto` decides for itself."
    )
    seed: int = Field(0, description="Fixes every random draw.")
    loss: str | None = Field(None, description="square, absolute, percentage, pinball, qlike, brier or log.")
    level: float | None = Field(None, description="The level of a forecast's pinball loss.")
    coverage: Coverage | None = Field(None, description="Asks for intervals: `0.9`, or `0.5,0.9`.")
    loss_range: list[float] | None = Field(None, description="`low,high`, for algorithms that need one.")
    gain_range: list[float] | None = Field(None, description="loss_range, for a table of gains.")
    fee: float | None = Field(None, description="A portfolio's cost, a fraction of the value traded.")
    max_share: float | None = Field(None, description="The most that a portfolio puts in one asset.")
    max_gross: float | None = Field(None, description="For positions: the most that shares add up to, signs aside.")
    max_net: float | None = Field(None, description="For positions: the most that shares add up to, long less short.")
    max_turnover: float | None = Field(None, description="The most that one period trades, as a share of wealth.")
    delist_after: int | None = Field(None, description="Periods without a price after which an asset is sold.")
    cash: str | None = Field(None, description="A portfolio's asset that is cash. It is added if the table lacks it.")
    inertia: float | None = Field(None, description="The fraction of each trade that is not made.")

    @field_validator("loss_range", "gain_range", mode="before")
    @classmethod
    def _split(cls, given: Any) -> Any:
        """Several numbers come as so many values, or as one text with a comma."""
        parts = [given] if isinstance(given, str) else given
        if isinstance(parts, list | tuple) and len(parts) == 1 and isinstance(parts[0], str):
            return parts[0].strip("[] ").split(",")
        return parts or None

    @field_validator("coverage", mode="before")
    @classmethod
    def _one_or_more(cls, given: Any) -> Any:
        parts = cls._split(given) if isinstance(given, str | list | tuple) else given
        return parts[0] if isinstance(parts, list | tuple) and len(parts) == 1 else parts


class BacktestOptions(SetupOptions):
    algorithm: list[str] = Field([], description="The algorithms to run. Default: every one that fits.")
    switches: int | None = Field(
        None, ge=0, le=limits.SWITCHES, description="Adds the best sequence of experts with so many switches at most."
    )
    actions: bool = Field(False, description="Includes each round's action and weights in the answer.")


class NewFromTable(SetupOptions):
    id: Id = Field(description="The new session's.", examples=["hail"])
    algorithm: str | None = Field(None, description="Default: the task's own.")
    new_experts: Literal["refuse", "add"] | None = Field(
        None, description="What an unknown name meets. Default: refuse."
    )
    expire_after: int | None = Field(None, description="Voids a round that is still open this many openings later.")
    tags: list[str] = Field([], description="A word to find the session by.")


class Ranked(Answer):
    rank: int = Field(description="Its place among results and benchmarks together, from 1.")
    mean_loss: float = Field(description="The mean over rows, after fees, with the luck of each draw averaged out.")
    score: float = Field(description="The same, in the backtest's unit.")


class BacktestRound(Opened):
    loss: float | None = Field(description="Null while the round is open.")


class AlgorithmResult(Ranked):
    algorithm: str
    expected_mean_loss: float = Field(description="The same as mean_loss.")
    drawn_mean_loss: float | None = Field(None, description="The mean loss of the actions that this seed drew.")
    versus_rivals: Verdict
    versus_baseline: Significance = Field(description="Its verdict is `better` only if that of versus_rivals is.")
    versus_median: Significance | None = Field(None, description="For the tasks whose experts have a median.")
    versus_commonest_label: Significance | None = Field(None, description="For votes.")
    spec: dict[str, Any] | None = Field(None, description="The body that creates the same session. Not in a series.")
    weights: dict[str, float] | None = Field(None, description="The last ones. With several series, see each.")
    metrics: dict[str, Any] | None = Field(None, description="As in a report. With several series, see each.")
    rounds: list[BacktestRound] | None = Field(None, description="With `actions`. With several series, see each.")
    measures: Group | Overall | None = Field(None, description="In a panel.")
    by_horizon: list[Group] | None = Field(None, description="In a panel. Not in a series.")
    forecasts: list[ForecastRow] | None = Field(None, description="In a panel, with `actions`, in place of `rounds`.")


class Benchmark(Ranked):
    name: str = Field(description="Such as mean, median, leader, best_expert, best_mix or best_switching.")
    hindsight: bool = Field(description="Whether it is an oracle, chosen with all outcomes known.")
    expert: str | None = Field(None, description="The best expert or asset.")
    label: Label | None = Field(None, description="The commonest label.")
    weights: dict[str, float] | None = Field(None, description="The best mix, over the experts that are in it.")
    metrics: dict[str, Any] | None = Field(None, description="Those of the answer's `columns` that it has.")


class ExpertScore(Answer):
    """Over the rows in which the expert was awake."""

    name: str
    rows: int
    mean_loss: float
    score: float


class LeftOut(Answer):
    name: str = Field(description="An algorithm or an oracle.")
    reason: str


class SeriesResult(Answer):
    series: str
    rows: int = Field(description="Those that were scored. Without any, the lists are empty.")
    results: list[AlgorithmResult]
    benchmarks: list[Benchmark]
    experts: list[ExpertScore] = Field([], description="Not in a panel.")


class Backtest(Answer):
    table: Reading
    task: TaskName
    unit: str = Field(description="What a score is, such as RMSE or wealth.")
    higher_is_better: bool = Field(description="True of wealth and of gains.")
    baseline: str = Field(description="The task's plainest rival, such as the mean.")
    rival: str = Field(description="The strongest of the simple rivals that each algorithm is tested against.")
    columns: dict[str, str] = Field({}, description="The metrics to show beside a score, with their headings.")
    rows: int = Field(description="Those that were scored.")
    results: list[AlgorithmResult] = Field(description="The best first.")
    benchmarks: list[Benchmark] = Field(description="The best first.")
    experts: list[ExpertScore] = Field(description="The best first.")
    left_out: list[LeftOut]
    series: list[SeriesResult] = Field(description="Empty unless the table has several series.")
    panel: bool = False
    by_expert: list[Group] | None = Field(None, description="In a panel, each expert over the rows it was awake in.")

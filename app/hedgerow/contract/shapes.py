"""The shapes of predictions, actions, outcomes and metrics, as the OpenAPI document gives them.

Which one applies depends on the session, so the session's task checks them and not the request's model.
"""

from typing import Annotated, Any

from pydantic import GetJsonSchemaHandler, TypeAdapter
from pydantic.json_schema import JsonSchemaValue
from typing_extensions import TypedDict

from hedgerow.contract.base import Label
from hedgerow.contract.panels import Overall, Time


class Documented:
    """Annotates a field with the shape that the document shows for it."""

    def __init__(self, shape: Any) -> None:
        self._shape = shape

    def __get_pydantic_json_schema__(self, _: Any, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        return handler(TypeAdapter(self._shape).core_schema)


_Numbers = list[float | None]
_NumbersByName = dict[str, float | None]
_Block = list[float | _Numbers | _NumbersByName | None]
_Prediction = Label | _NumbersByName | _Block | None

Predictions = Annotated[dict[str, Any], Documented(dict[str, _Prediction])]
Action = Annotated[Any, Documented(_Prediction)]
Offset = Annotated[Any, Documented(float | _NumbersByName | _Block | None)]
BlockOutcomes = Annotated[list[Any], Documented(list[Label | None])]
Outcome = Annotated[Any, Documented(Label | list[Label | None] | _NumbersByName | None)]
ByExpert = Annotated[dict[str, Any], Documented(_NumbersByName)]


class IntervalMetrics(TypedDict, total=False):
    coverage: float
    interval_width: float
    interval_score: float


class Breaches(TypedDict, total=False):
    level: float
    count: int
    ties: int
    rows: int
    rate: float
    expected_rate: float
    p_value: float
    verdict: str


class CalibrationBin(TypedDict, total=False):
    forecast: float
    observed: float
    count: float
    ties: float
    p_value: float


class Confusion(TypedDict):
    outcome: Label
    vote: Label
    count: int
    share: float


class Voter(TypedDict):
    accuracy: float | None
    votes: int
    confusions: list[Confusion]


class Account(TypedDict, total=False):
    wealth: float
    fees: float
    sharpe: float | None
    annual_sharpe: float | None
    annual_growth: float | None
    max_drawdown: float
    drawdown: float
    turnover: float


class Holding(TypedDict, total=False):
    """What one asset, one part of an algorithm or one mix would have made."""

    name: str
    wealth: float
    share: float
    weights: dict[str, float]


class Arm(TypedDict, total=False):
    name: str
    draws: int
    open: int
    mean: float | None
    low: float | None
    high: float | None


class TaskMetrics(IntervalMetrics, Account, total=False):
    """Each task gives some of these."""

    rmse: float | None
    mae: float | None
    baseline_rmse: float
    baseline_mae: float
    breaches: Breaches
    intervals: dict[str, IntervalMetrics]
    calibration: list[CalibrationBin]
    calibration_error: float
    voters: dict[str, Voter]
    periods: int
    periods_per_year: float | None
    even_rebalancing: Account
    buy_and_hold: Account
    inverse_volatility: Account
    as_served: Account
    shortfall: float
    best_asset: Holding
    best_rebalanced: Holding | None
    parts: dict[str, Holding] | None
    strategy_wealth: dict[str, float]
    waiting_for: str | None
    arms: list[Arm]
    gains: bool
    series: int
    panel: Overall | None
    latest_cutoff: Time | None
    oldest_open_time: Time | None


Metrics = Annotated[dict[str, Any], Documented(TaskMetrics)]

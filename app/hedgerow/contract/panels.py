"""What a panel's routes take and answer."""

from typing import Any, Literal

from pydantic import Field

from hedgerow import limits
from hedgerow.contract.base import Answer, NoWeight, Query, Reason, RequestId
from hedgerow.contract.tables import TableOptions

AnswerFormat = Literal["json", "csv", "parquet", "hubverse", "hubverse-parquet"]
Grouping = Literal["horizon", "series", "expert", "cutoff"]
OnConflict = Literal["refuse", "keep", "amend"]
RowStatus = Literal["open", "settled", "expired", "void", "replaced"]
Time = int | str


class ForecastsQuery(TableOptions):
    format: AnswerFormat = Field("json", description="The answer's. `hubverse` is a hub's submission file, in CSV.")
    weights: bool = Field(False, description="Adds each row's weights and offset to the answer.")
    on_conflict: OnConflict = Field(
        "refuse",
        description="For a key that was sent before with other predictions: `keep` gives the answer that it has, and "
        "`amend` replaces its predictions if it is open. Under both, rows whose outcome is known are only marked.",
    )
    reason: Reason = None
    request_id: RequestId = None


class OutcomesQuery(TableOptions):
    as_of: str | None = Field(
        None, description="When these values became known. An older vintage never replaces a newer one."
    )
    reason: Reason = None
    request_id: RequestId = None


class Selection(Query):
    """The rows that pass every filter given. At least one must be, and each may be repeated."""

    series: list[str] = Field([], description="These series. Several parts of a name are joined by `/`.")
    cutoff: list[str] = Field([], description="These cutoffs. For outcomes: those that were forecast from them.")
    time: list[str] = Field([], description="These times.")
    after: str | None = Field(None, description="The times after this one.")
    reason: Reason = None
    request_id: RequestId = None


class RecordQuery(Query):
    series: str | None = Field(None, description="Only this series. Several parts are joined by `/`.")
    cutoff: str | None = Field(None, description="Only this cutoff.")
    time: str | None = Field(None, description="Only this time.")
    status: RowStatus | None = Field(None, description="Only these rows. Default: all but the void and the replaced.")
    format: Literal["json", "csv", "parquet"] = "json"
    weights: bool = Field(False, description="Adds each row's weights and offset, and why an expert has no weight.")
    limit: int = Field(limits.PAGE, ge=1, le=limits.PAGE, description="For JSON. A table holds every row.")
    cursor: str | None = Field(None, description="The previous page's next_cursor.")


class WeightsQuery(Query):
    series: str | None = Field(None, description="Leave it out only in a panel of one series.")
    horizon: int | None = Field(None, description="Default: every horizon that has been forecast.")


class ForecastRow(Answer):
    series: str | None = Field(None, description="Absent in a panel whose tables have no column of series.")
    cutoff: Time
    time: Time
    action: float | list[float | None] | None = Field(
        description="For quantiles, one value a level. Null for a row that came after its outcome, and was not served."
    )
    low: float | None = Field(None, description="With `coverage`.")
    high: float | None = None
    offset: float | list[float | None] | None = Field(None, description="With `weights`: what was added to the mix.")
    weights: dict[str, float] | None = Field(None, description="With `weights`. They are averaged over levels.")
    result: Literal["served", "repeated", "kept", "amended", "outcome_known"] | None = Field(
        None, description="With `on_conflict` other than `refuse`: what became of the row."
    )
    status: RowStatus | None = Field(None, description="In the record.")
    outcome: float | None = Field(None, description="In the record: the latest value, or null.")
    predictions: dict[str, Any] | None = Field(None, description="In the record: those that it was served from.")
    backfilled: dict[str, Any] | None = Field(None, description="In the record: those that were added afterwards.")
    no_weight: dict[str, NoWeight] | None = Field(
        None, description="In the record: why each expert that had no weight had none."
    )


class ForecastRows(Answer):
    rows: list[ForecastRow]
    counts: dict[str, int] | None = Field(
        None, description="With `on_conflict` other than `refuse`: how many rows have each `result`."
    )
    left_out: list[str] = Field([], description="The retired experts whose predictions were in the table.")
    skipped: dict[str, int] = Field({}, description="How many of the table's rows were not answered, by reason.")
    passed_over: dict[str, str] = Field({}, description="By row number, the rows of units, totals or notes.")
    warnings: list[str] = Field([], description="Where the table may have been read otherwise than it was meant.")
    next_cursor: str | None = Field(None, description="In the record.")


class Voided(Answer):
    voided: int = Field(description="The rows that this call voided.")
    settled: int = Field(description="Those of them that had been learned, and are now unlearned.")


class Retracted(Answer):
    retracted: int = Field(description="The outcomes that this call took back.")
    reopened: int = Field(description="The rows that they had settled, which wait for an outcome again.")


class OwnWeights(Answer):
    horizon: int
    level: float | None = Field(None, description="For quantiles.")
    weights: dict[str, float]


class SeriesWeights(Answer):
    """What a series' next rows would be served with, if all experts were awake and agreed."""

    series: str
    groups: list[OwnWeights]


class OutcomesTold(Answer):
    """Each of the table's outcomes is counted once."""

    new: int
    revised: int
    unchanged: int = Field(description="Those with the value that was known, or of an older vintage.")
    unmatched: int = Field(description="Those that no forecast is for. They are kept as their series' history.")


class Measures(Answer):
    """Over the rows that have an outcome. A measure that does not apply is null."""

    rows: int
    mean_loss: float
    relative_to_mean: float | None = Field(description="The loss over that of the experts' mean, on the same rows.")
    relative_to_median: float | None = Field(description="The same for the experts' median.")
    mae: float | None = Field(description="The mean absolute error. For quantiles, that of the level 0.5.")
    rmse: float | None
    bias: float | None = Field(description="The mean of the forecast less the outcome.")
    wape: float | None = Field(None, description="The sum of the absolute errors over that of the outcomes' sizes.")
    wis: float | None = Field(description="For quantiles, the weighted interval score: twice the mean pinball loss.")
    coverage: dict[str, float] = Field(description="For each central interval, such as 0.9, the share that it held.")


class OverSeries(Answer):
    """A summary in which each series counts once, whatever its unit."""

    series: int
    relative_to_mean: float | None = Field(description="The geometric mean of the series' own.")
    relative_to_median: float | None
    wape: float | None = Field(description="The median of the series' own.")
    ahead_of_median: float = Field(description="The share of the series that lost less than the experts' median.")


class Overall(Measures):
    over_series: OverSeries | None = None


class Group(Measures):
    """One of `horizon`, `series`, `expert` and `cutoff` is given."""

    horizon: int | None = None
    series: str | None = None
    expert: str | None = None
    cutoff: Time | None = None
    backfilled: int | None = Field(None, description="By expert: its rows whose prediction was not made live.")
    breaches: dict[str, Any] | None = Field(None, description="By series, for one quantile: as in a report's metrics.")
    calibration: list[dict[str, Any]] | None = Field(None, description="By series, for quantiles: likewise.")


class Breakdown(Answer):
    by: Grouping
    groups: list[Group]
    next_cursor: str | None = None

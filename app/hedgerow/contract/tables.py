"""How to read a table of past rounds, and how one was read."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from hedgerow.contract.base import Answer, Label, TaskName
from hedgerow.errors import advised

BLOCK_PATTERN = r"^(row|([1-9][0-9]{0,3})(s|min|h|d|w|mo|q|y))$"
PERIOD_PATTERN = r"^[1-9][0-9]{0,8}(s|min|h|d|b|w|mo|q|y)?$"
PROBABILITY_SLACK = 0.0201
"""How far from 1 a rounded distribution may sum. It is then scaled to sum to 1."""

Block = Annotated[
    str,
    Field(pattern=BLOCK_PATTERN),
    advised("write a count and one of s, min, h, d, w, mo, q or y, such as 1d; or write row"),
]
Period = Annotated[
    str, Field(pattern=PERIOD_PATTERN), advised("write a count and one of s, min, h, d, b, w, mo, q or y, such as 1d")
]
TableFormat = Literal["csv", "tsv", "xlsx", "parquet", "json"]
TimeFormat = Literal["day-first", "month-first", "year-first", "serial", "number", "text"]
PriceForm = Literal["prices", "returns", "percent", "relatives", "log"]


class TableOptions(BaseModel):
    """These are also query parameters and command options, so values may arrive as text."""

    model_config = ConfigDict(extra="forbid")

    time: list[str] = Field(
        [],
        description="The column of times, or one of dates and then one of clock times. "
        "Default: `time`, `date`, `timestamp` or the like.",
    )
    cutoff: str | None = Field(
        None,
        description="In a panel, the column of the latest time whose outcome could be known when each forecast "
        "was made, or that time itself. Default: `cutoff`.",
    )
    window: str | None = Field(
        None,
        description="The column that says which rows were forecast together, as the folds of a cross-validation do. "
        "Default: `window`, `fold`, `split` or `.id`.",
    )
    period: Period | None = Field(
        None,
        description="In a panel, the step in which horizons are counted, such as `1h`, `1d`, `1b` (business days), "
        "`1w`, `1mo` or `1`. Default: they count the panel's own times.",
    )
    first_horizon: int | None = Field(
        None,
        ge=-1000,
        le=1000,
        description="The first horizon whose outcome was unknown. A hub's earlier ones are left out. "
        "Default: the lowest, or 1 if that is less.",
    )
    round: str | None = Field(
        None, description="In a hub's files, the reference date of the only round to read. Default: all."
    )
    outcome: str | None = Field(None, description="The column of outcomes. Default: `outcome`.")
    expert: str | None = Field(None, description="In the long form, the column of experts' names. Default: `expert`.")
    prediction: str | None = Field(
        None, description="In the long form, the column of predictions. Default: `prediction`."
    )
    quantile: str | None = Field(
        None, description="In the long form, the column of quantile levels. Default: `level` or `quantile`."
    )
    series: list[str] = Field(
        [], description="The column or columns that split the table into separate series. Default: `series`."
    )
    experts: list[str] = Field(
        [], description="The experts to read, whatever their values look like. The others are left out. Default: all."
    )
    ignore: list[str] = Field([], description="Columns to leave out.")
    block: Block | None = Field(
        None,
        description="The rows that were predicted together: those in one period such as `15min`, `1h`, "
        "`1d`, `1w`, `1mo`, `1q` or `1y`, or `row` for each row alone. Default: rows that share a time.",
    )
    delay: int | None = Field(
        None,
        ge=0,
        le=10**9,
        description="How many further periods open before a period's outcome is known. Default: 0.",
    )
    sheet: str | None = Field(None, description="The workbook's sheet. Default: the only one that holds a table.")
    time_format: TimeFormat | None = Field(
        None,
        description="How to read times, where the table does not show it: dates such as 01/02/03 as "
        "`day-first`, `month-first` or `year-first`; numbers as spreadsheet dates (`serial`) or as just a "
        "`number`; or any `text` as names of periods that are in order already.",
    )
    decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal mark of numbers such as 1,234, where the table does not show it."
    )
    timezone: str | None = Field(
        None,
        description="The zone, such as `Europe/Berlin` or `+01:00`, whose days and clock changes the table follows. "
        "Default: the clock that the times are written in.",
    )
    encoding: str | None = Field(None, description="The text's encoding, such as `windows-1252`. Default: UTF-8.")
    missing: list[str] = Field(
        [], description="Cells that mean a missing value, such as `NaN` or `-999`, besides empty ones and `NA`."
    )
    values: PriceForm | None = Field(
        None,
        description="What a table of assets holds: `prices`, `returns` (0.01 for a gain of 1%), `percent` (1), "
        "price `relatives` (1.01) or `log` returns. Default: relatives, if the table behaves like them.",
    )
    confirm: bool = Field(False, description="Accepts price relatives that look like returns or prices.")
    rescale: bool = Field(
        False, description="Divides each expert's probabilities by their sum, which removes a bookmaker's margin."
    )

    @field_validator("time", "series", "experts", "ignore", "missing", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [] if given is None else [given] if isinstance(given, str) else given


class Reading(Answer):
    """How a table was read. Counts are totals over all series."""

    format: TableFormat
    form: Literal["wide", "long"]
    task: TaskName
    time: str | None = Field(None, description="The column of times; null where rows were taken in file order.")
    outcome: str | None = Field(None, description="The column of outcomes; null for a task that has none.")
    experts: list[str]
    labels: list[Label] | None = None
    levels: list[float] | None = None
    series: int
    periods: int
    rows: int
    open_periods: int = Field(0, description="The last periods, which have no outcome yet.")
    block: str | None = None
    delay: int = 0
    skipped: dict[str, int] = Field({}, description="How many of the file's rows were left out, by reason.")
    ignored: list[str] = Field([], description="The columns that were left out.")
    resorted: bool = Field(False, description="Whether rows had to be sorted into time order.")
    period: str | None = Field(None, description="In a panel, its shortest step. Then `periods` counts its cutoffs.")
    series_columns: list[str] = Field([], description="The columns that name each row's series.")
    cutoff: str | None = Field(None, description="In a panel, the column that the cutoffs came from, if any.")
    horizons: list[int] = Field([], description="In a panel. A hub's are as the hub numbers them.")
    outcomes_file: str | None = Field(None, description="The name of the file of outcomes, if they came apart.")
    unmatched_outcomes: int = Field(0, description="Outcomes for which there is no forecast.")
    unscored_series: list[str] = Field([], description="The first 100 series of which no forecast has an outcome.")
    warnings: list[str] = Field(
        [], description="What did not match or is in doubt, in sentences to show beside any result."
    )
    missing_outcomes: int = Field(0, description="Rows with no outcome that come before a row that has one.")
    passed_over: dict[str, str] = Field({}, description="By row number, the rows of units, totals or notes.")
    delisted: dict[str, str] = Field(
        {}, description="Each asset that never trades again, and the period of its last price, at which it is sold."
    )
    options: dict[str, Any] = Field({}, description="The options that were given, other than the defaults.")


class HistoryOptions(TableOptions):
    gains: bool = Field(False, description="For choice and bandit: the table holds gains or rewards, not losses.")

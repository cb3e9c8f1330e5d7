"""What a panel keeps beyond a plain session: each series' unit, and its errors by horizon, series and expert."""

from hedgerow.learning.compiled import exact, inline
from hedgerow.learning.fields import COVERAGES, Array, Fields, array, number
from hedgerow.learning.numerics import awake, mean, median
from hedgerow.learning.rule import Row
from hedgerow.learning.running import NEGLIGIBLE, Mean, absorb, error_of

_UNIT_MEMORY = 0.98


class Errors(Fields):
    """Sums over rows at one level, for the learner's actions or for one expert's forecasts."""

    rows: float = number()
    loss: float = number()
    mean_loss: float = number()
    """That of the experts' mean, on the same rows."""
    median_loss: float = number()
    error: float = number()
    """The forecast less the outcome."""
    absolute_error: float = number()
    squared_error: float = number()
    absolute_outcome: float = number()
    steps: float = number()
    """The periods from each row's cutoff to its time, less one."""
    below: float = number()
    """Rows whose outcome was below the forecast."""
    at_or_below: float = number()
    covered: Array = array(COVERAGES)
    """Rows whose outcome lay in each interval. Only the learner has intervals."""


@exact
def unit_of(usual_error: Mean, row: Row) -> float:
    """What makes a series' errors comparable with the other series'. It is fixed when the row is served, since a unit
    that had seen the row's own error would favour whoever that error was measured on."""
    forecasts = row.predictions[0]
    centre, distances = mean(forecasts), row.work[0]
    for i in range(len(forecasts)):
        distances[i] = error_of(forecasts[i], centre) if awake(forecasts[i]) else forecasts[i]
    unit = usual_error.value + mean(distances)
    # A series of zeros has shown no unit yet, and a tiny one would let its first error drown every other loss.
    return float(unit if unit > 0 else abs(centre) if abs(centre) > NEGLIGIBLE else 1.0)


@exact
def learn_unit(usual_error: Mean, row: Row) -> None:
    absorb(usual_error, error_of(median(row.predictions[0], row.work[0]), row.outcome[0]), _UNIT_MEMORY)


@exact
def count(
    row: Row, intervals: Array, losses: tuple[float, float, float], series: Errors, horizon: Errors, experts: Errors
) -> None:
    """Adds a settled row to the errors of its series, of its horizon and of each expert awake.

    `losses` are those of the action, the mean and the median.
    """
    forecasts, outcome, (loss, mean_loss, median_loss) = row.predictions[0], row.outcome[0], losses
    for errors in (series, horizon):
        _add(errors, row, row.action[0], loss, mean_loss, median_loss)
        for coverage in range(len(intervals)):
            errors.covered[coverage] += intervals[coverage, 0] <= outcome <= intervals[coverage, 1]
    for i in range(len(forecasts)):
        if awake(forecasts[i]):
            _add(experts[i], row, forecasts[i], row.losses[i], mean_loss, median_loss)


@inline
def _add(errors: Errors, row: Row, forecast: float, loss: float, mean_loss: float, median_loss: float) -> None:
    outcome = row.outcome[0]
    errors.rows += 1
    errors.loss += loss
    errors.mean_loss += mean_loss
    errors.median_loss += median_loss
    errors.error += forecast - outcome
    errors.absolute_error += abs(forecast - outcome)
    errors.squared_error += (forecast - outcome) ** 2
    errors.absolute_outcome += abs(outcome)
    errors.steps += row.period - row.number
    errors.below += outcome < forecast
    errors.at_or_below += outcome <= forecast

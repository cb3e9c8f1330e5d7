"""Each figure, defined once as a function of samples, in the plain form that plotly's script and package take."""

from hedgerow.dashboard.figures import actions, experts, results
from hedgerow.dashboard.figures.style import Figure
from hedgerow.dashboard.samples import Samples

_OF_TASK = {
    "vote": (actions.votes, results.lead),
    "choice": (actions.draws, results.lead),
    "bandit": (actions.draws, results.lead),
    "forecast": (actions.forecasts, results.lead),
    "probability": (actions.chances, results.lead, results.calibration),
    "quantiles": (actions.quantiles, results.lead, results.calibration),
    "portfolio": (results.wealth, results.drawdown),
}


def figures_of(samples: Samples) -> list[Figure]:
    """In the order of a page. There are none until a round is settled."""
    if not samples.report["rows"]:
        return []
    first, *rest = _OF_TASK[samples.learner.task.name]
    return [draw(samples) for draw in (experts.weights, first, experts.regret, *rest)]

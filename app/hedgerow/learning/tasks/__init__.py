"""One file a task: predictions to an action, and an outcome to losses."""

from hedgerow.learning.task import Task
from hedgerow.learning.tasks.bandit import Bandit
from hedgerow.learning.tasks.choice import Choice
from hedgerow.learning.tasks.forecast import Forecast
from hedgerow.learning.tasks.portfolio import Portfolio
from hedgerow.learning.tasks.probability import Probability
from hedgerow.learning.tasks.quantiles import Quantiles
from hedgerow.learning.tasks.vote import Vote

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Vote, Choice, Forecast, Probability, Quantiles, Portfolio, Bandit)
}

"""Exponentiated gradient: multiply each share by exp(η·relative / the portfolio's growth).

At the usual η it moves slowly, trades little, and stays close to even rebalancing.
"""

from pydantic import Field

from hedgerow.learning.jit import inline
from hedgerow.learning.numerics import softmax
from hedgerow.learning.rule import Algorithm, Params, Row, State

ETA = 0
REGRET = 0


class Parameters(Params):
    eta: float = Field(0.05, gt=0, le=1e6, description="The rate.")


@inline
def weigh(state: State, row: Row) -> None:
    softmax(row.weights, state.prior, state.cells[REGRET], state.params[ETA], row.predictions[0])


@inline
def update(state: State, row: Row) -> None:
    regrets = state.cells[REGRET]
    for i in range(len(regrets)):
        regrets[i] += row.regrets[i]


ALGORITHM = Algorithm(
    name="exponentiated_gradient",
    tasks=("portfolio",),
    summary="Moves wealth slowly toward the assets that outgrow the portfolio.",
    source="Helmbold, Schapire, Singer and Warmuth 1998",
    params=Parameters,
    weigh=weigh,
    update=update,
    linearised=True,
)

import itertools

import numpy as np
import pytest
from scipy.optimize import linprog, nnls

from hedgerow.learning import oracles

SHAPES = [(1, 4), (3, 12), (40, 1), (40, 2), (200, 9), (60, 80)]


def errors_of(rows, experts, seed):
    """Biased and correlated, of very different sizes, and with a duplicate."""
    rng = np.random.default_rng(seed)
    errors = (rng.normal(size=(rows, experts)) + rng.normal(size=(rows, 1)) + rng.normal(size=experts)) / 2
    errors *= np.exp(rng.normal(size=experts))
    errors[:, -1] = errors[:, 0]
    return errors


def pinball(errors, level):
    return np.maximum((1 - level) * errors, -level * errors).mean()


def assert_on_simplex(weights):
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("unit", [1e-30, 1, 1e40])
def test_the_square_mix_is_that_of_nonnegative_least_squares(shape, unit):
    errors = errors_of(*shape, seed=1)
    # The nearest point of a convex hull is a scaled solution of this problem (Lawson and Hanson).
    expected, _ = nnls(np.vstack([errors, np.ones(shape[1])]), np.append(np.zeros(shape[0]), 1))
    weights = oracles.best_square_mix(errors * unit)
    assert_on_simplex(weights)
    least = np.mean((errors @ expected / expected.sum()) ** 2)
    assert np.mean((errors @ weights) ** 2) == pytest.approx(least, rel=1e-8, abs=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("level", [0.01, 0.5, 0.9])
def test_the_pinball_mix_is_that_of_a_linear_program(shape, level):
    (rows, experts), errors = shape, errors_of(*shape, seed=2)
    costs = np.concatenate([np.zeros(experts), np.full(rows, 1 - level), np.full(rows, level)]) / rows
    equations = np.block([[errors, -np.eye(rows), np.eye(rows)], [np.ones(experts), np.zeros(2 * rows)]])
    least = linprog(costs, A_eq=equations, b_eq=np.append(np.zeros(rows), 1)).fun
    weights = oracles.best_pinball_mix(errors, level)
    assert_on_simplex(weights)
    assert pinball(errors @ weights, level) == pytest.approx(least, rel=1e-6, abs=1e-10)


def test_a_wild_expert_does_not_spoil_the_mix():
    errors = errors_of(100, 5, seed=3)
    wild = np.column_stack([errors, errors[:, 0] + 1e30 * (np.arange(100) == 7)])
    for solve, loss in [
        (oracles.best_square_mix, lambda error: np.mean(error**2)),
        (lambda errors: oracles.best_pinball_mix(errors, 0.5), lambda error: pinball(error, 0.5)),
    ]:
        assert loss(wild @ solve(wild)) <= loss(errors @ solve(errors)) * (1 + 1e-7)


def test_a_perfect_expert_is_the_whole_mix():
    errors = errors_of(20, 3, seed=4) * [1, 0, 1]
    assert oracles.best_square_mix(errors).tolist() == [0, 1, 0]
    assert oracles.best_pinball_mix(errors, 0.3).tolist() == [0, 1, 0]


@pytest.mark.parametrize("shape", [*SHAPES, (30, 3000)])
@pytest.mark.parametrize("spread", [0.01, 1.0, 30.0])
def test_the_best_rebalanced_portfolio_meets_the_kuhn_tucker_conditions(shape, spread):
    relatives = np.exp(np.random.default_rng(5).normal(0, spread, shape).clip(-30, 30))
    weights = oracles.best_log_mix(relatives)
    assert_on_simplex(weights)
    growth = relatives @ weights
    assert (relatives / growth[:, None]).mean(axis=0).max() <= 1 + 1e-6


def test_rebalancing_between_cash_and_a_coin_that_doubles_or_halves():
    """Cover's example: half in each grows by 9/8 every two days."""
    assert oracles.best_log_mix(np.array([[1, 2], [1, 0.5]] * 10)) == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("cap", [0.1, 0.3])
def test_under_a_cap_no_weight_could_be_moved_to_an_asset_that_promises_more(cap):
    relatives = np.exp(np.random.default_rng(6).normal(0, 0.3, (200, 15)))
    weights = oracles.best_log_mix(relatives, np.full(15, cap))
    assert_on_simplex(weights)
    assert weights.max() <= cap + 1e-12
    promise = (relatives / (relatives @ weights)[:, None]).mean(axis=0)
    assert promise[weights < cap - 1e-4].max() <= promise[weights > 1e-4].min() + 1e-4


def test_a_horse_race_is_bet_in_proportion():
    """Kelly's result, in which every asset but one is a total loss each day."""
    weights = oracles.best_log_mix(3 * np.eye(3)[[0] * 5 + [1] * 3 + [2] * 2] + 1e-15)
    assert weights == pytest.approx([0.5, 0.3, 0.2])


@pytest.mark.parametrize("cost", [0.0, 0.4])
@pytest.mark.parametrize("seed", range(5))
def test_switching_agrees_with_brute_force(seed, cost):
    losses = np.random.default_rng(seed).normal(size=(7, 3))
    paths = np.array(list(itertools.product(range(3), repeat=7)))
    switches = np.count_nonzero(np.diff(paths), axis=1)
    totals = losses[range(7), paths].sum(axis=1) + cost * switches
    for most in range(9):
        assert oracles.best_switching(losses, most, cost) == pytest.approx(totals[switches <= most].min())

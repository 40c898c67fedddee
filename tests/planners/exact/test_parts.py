import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import plain
from tiercut.graphs.graph import TaskGraph
from tiercut.graphs.problem import Problem
from tiercut.planners.exact.game import solve_game
from tiercut.planners.exact.relaxation import Relaxation

seeds = st.integers(0, 10**6)


@given(seeds, st.integers(1, 8), st.integers(1, 8))
def test_neither_player_can_do_better(seed, rows, columns):
    losses = np.random.default_rng(seed).integers(0, 5, (rows, columns)).astype(float)
    row_shares, column_shares = solve_game(losses)
    assert (row_shares @ losses).max() == pytest.approx((losses @ column_shares).min())


@given(seeds, st.sampled_from(["always", "crossing"]))
def test_no_relaxation_is_above_the_optimum(seed, transfers):
    listed = plain.random_graph(seed, 6)
    problem = Problem(TaskGraph(**listed), transfers)
    least_loss = 1 - plain.best_profit(listed, problem.order, transfers)
    for relaxed in itertools.islice(Relaxation(problem.costs, np.zeros(1, np.int64)).ascend(), 10):
        assert relaxed.least_loss <= least_loss + 1e-9


@given(seeds)
def test_where_only_energy_counts_the_minimum_cut_is_the_optimum(seed):
    listed = plain.random_graph(seed, 7)
    listed["system"]["alpha"] = 0
    problem = Problem(TaskGraph(**listed))
    relaxed = next(Relaxation(problem.costs, np.zeros(1, np.int64)).ascend())
    optimum = plain.best_profit(listed, problem.order, "crossing")
    assert 1 - relaxed.least_loss == pytest.approx(optimum)
    assert problem.price_sides(relaxed.sides).profit == pytest.approx(optimum)

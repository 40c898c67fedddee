import math
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiercut.policies.agents import table as tables
from tiercut.policies.agents.recipes import AGENTS
from tiercut.policies.agents.table import best_column, empty_table, row_of, set_value
from tiercut.policies.agents.updates import Transition, epsilon_greedy, update


def prepared(agent, next_values=(-4, -1, -7), **parameters):
    """A table whose row 1 holds `next_values`, and the agent's rule."""
    rule = AGENTS[agent](**{"epsilon": 0.3, "gamma": 0.5} | parameters)._rule(
        seed=0, columns=len(next_values)
    )
    table = empty_table(len(next_values), 3 if agent == "double-q" else 1, agent == "weighted-q")
    assert [row_of(table, state) for state in (70, 5, 70)] == [0, 1, 0]
    for column, value in enumerate(next_values):
        set_value(table, 0, 1, column, value)
    return table, rule


@pytest.mark.parametrize(
    ("agent", "next_value"),
    [("q-learning", -1), ("sarsa", -7), ("expected-sarsa", 0.1 * -4 + 0.8 * -1 + 0.1 * -7)],
)
def test_a_value_is_the_mean_of_its_targets(agent, next_value):
    table, rule = prepared(agent)
    update(table, rule, Transition(0, 1, -2.0, 1, 2))
    assert table.values[0, 0].tolist() == pytest.approx([0, -2 + 0.5 * next_value, 0])
    update(table, rule, Transition(0, 1, -6.0, 1, 2))
    assert table.values[0, 0, 1] == pytest.approx(-4 + 0.5 * next_value)


def test_the_learning_rate_has_a_floor():
    table, rule = prepared("q-learning", gamma=0, min_learning_rate=0.75)
    for reward in (-8.0, 0.0):
        update(table, rule, Transition(0, 0, reward, 1, 0))
    assert table.values[0, 0, 0] == -2


def test_double_q_picks_with_one_table_and_values_with_the_other():
    table, rule = prepared("double-q")
    for layer, values in ((1, (-4, -1, -7)), (2, (-2, -10, -6))):
        for column, value in enumerate(values):
            set_value(table, layer, 1, column, value)
    for _ in range(200):
        update(table, rule, Transition(0, 2, -1.0, 1, 0))
    assert table.values[:, 0, 2].tolist() == pytest.approx([-9, -1 + 0.5 * -10, -1 + 0.5 * -4])
    assert table.visits[1:, 0, 2].sum() == 200
    assert 70 < table.visits[1, 0, 2] < 130


def test_weighted_q_weights_each_action_by_its_chance_of_being_the_largest():
    table, rule = prepared("weighted-q", (-1, -3), samples=4000)
    table.errors[1] = 3, 4
    update(table, rule, Transition(0, 0, 0.0, 1, 0))
    first_wins = NormalDist(0, 5).cdf(2)
    assert table.values[0, 0, 0] == pytest.approx(0.5 * (-first_wins - 3 * (1 - first_wins)), abs=0.025)


def test_weighted_qs_gaussian_is_very_wide_and_then_the_standard_error():
    table, rule = prepared("weighted-q", gamma=0)
    rewards = [-1.0, -4.0, -2.0, -9.0]
    for visits, reward in enumerate(rewards, start=1):
        update(table, rule, Transition(0, 0, reward, 1, 0))
        expected = np.std(rewards[:visits], ddof=1) / math.sqrt(visits) if visits > 1 else 1e10
        assert table.errors[0, 0] == pytest.approx(expected)


def test_exploring_and_ties_are_uniform():
    table, rule = prepared("q-learning", (-1, -5, -1))
    shares = np.bincount([epsilon_greedy(table, rule, 1) for _ in range(5000)]) / 5000
    assert shares == pytest.approx([0.45, 0.1, 0.45], abs=0.02)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-3, 2)), max_size=40))
def test_a_rows_kept_maximum_is_its_maximum(changes):
    table = empty_table(5, 1, False)
    values = table.values[0, row_of(table, 0)]
    for column, value in changes:
        set_value(table, 0, 0, column, float(value))
        picked = {best_column(table, 0, 0, draw) for draw in np.arange(0.05, 1, 0.1)}
        assert picked == set(np.flatnonzero(values == values.max()))
        assert (table.heads[0, 0]["best"], table.heads[0, 0]["total"]) == (values.max(), values.sum())


def test_a_full_table_shares_its_rows(monkeypatch):
    monkeypatch.setattr(tables, "MAX_CELLS", 10)
    table = empty_table(5, 1, False)
    assert [row_of(table, state) for state in (8, 9, 13, 12)] == [0, 1, 1, 0]


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_gives_up_a_small_reward_for_a_larger_one_later(agent):
    # Staying in state 0 costs 1. Leaving costs 1.5, but state 1 is free, and leads back only half the time.
    table, rule = prepared(agent, (0, 0), gamma=0.8, epsilon=0.1, min_learning_rate=0.02)
    chance, row = np.random.default_rng(0), 0
    column = epsilon_greedy(table, rule, row)
    for _ in range(8000):
        reward, next_row = [(-1.0, 0), (-1.5, 1)][column] if row == 0 else (0.0, int(chance.random() < 0.5))
        next_column = epsilon_greedy(table, rule, next_row)
        update(table, rule, Transition(row, column, reward, next_row, next_column))
        row, column = next_row, next_column
    values = table.values[0, 0] / (2 if agent == "double-q" else 1)
    leaving = -1.5 / (1 - 0.8 * 0.4 / 0.6)
    assert values[1] > values[0]
    assert values[1] == pytest.approx(leaving, abs=0.3)

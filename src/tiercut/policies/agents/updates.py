"""The five update rules (Section 4.2)."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiercut.compiled import compilable
from tiercut.policies.agents.table import ACTING, Table, best_column, set_value
from tiercut.policies.draws import uniform


class Method(IntEnum):
    Q_LEARNING = 0
    DOUBLE_Q = 1
    WEIGHTED_Q = 2
    SARSA = 3
    EXPECTED_SARSA = 4


class Rule(NamedTuple):
    method: int
    epsilon: float
    gamma: float
    min_learning_rate: float
    samples: int
    normals: NDArray[np.float32]  # Weighted Q reads a run of these, as drawing each would take far longer
    key: int
    drawn: NDArray[np.int64]


class Transition(NamedTuple):
    row: int
    column: int
    reward: float
    next_row: int
    next_column: int  # for SARSA


@compilable
def draw(rule: Rule) -> float:
    rule.drawn[0] += 1
    return uniform(rule.key, rule.drawn[0])


@compilable
def epsilon_greedy(table: Table, rule: Rule, row: int) -> int:
    if draw(rule) < rule.epsilon:
        return int(draw(rule) * table.values.shape[2])
    return best_column(table, ACTING, row, draw(rule))


@compilable
def update(table: Table, rule: Rule, step: Transition) -> None:
    row, column = step.row, step.column
    layer = 1 + int(2 * draw(rule)) if rule.method == Method.DOUBLE_Q else ACTING
    target = step.reward + rule.gamma * _next_value(table, rule, layer, step)
    table.visits[layer, row, column] += 1
    rate = max(1.0 / float(table.visits[layer, row, column]), rule.min_learning_rate)
    surprise = target - table.values[layer, row, column]
    set_value(table, layer, row, column, table.values[layer, row, column] + rate * surprise)
    if rule.method == Method.DOUBLE_Q:
        set_value(table, ACTING, row, column, table.values[1, row, column] + table.values[2, row, column])
    elif rule.method == Method.WEIGHTED_Q:
        _update_error(table, row, column, rate, surprise)


@compilable
def _next_value(table: Table, rule: Rule, layer: int, step: Transition) -> float:
    row, head = step.next_row, table.heads[ACTING, step.next_row]
    if rule.method == Method.Q_LEARNING:
        return float(head["best"])
    if rule.method == Method.SARSA:
        return float(table.values[ACTING, row, step.next_column])
    if rule.method == Method.EXPECTED_SARSA:
        return float((1 - rule.epsilon) * head["best"] + rule.epsilon * head["total"] / table.values.shape[2])
    if rule.method == Method.DOUBLE_Q:
        return float(table.values[3 - layer, row, best_column(table, layer, row, draw(rule))])
    return _weighted_value(table, rule, row)


@compilable
def _weighted_value(table: Table, rule: Rule, row: int) -> float:
    """Each action's value, weighted by the share of samples in which it is the largest."""
    values, total = table.values[ACTING, row], 0.0
    for _ in range(rule.samples):
        first = int(draw(rule) * (len(rule.normals) - len(values)))
        total += values[_largest_sample(values, table.errors[row], rule.normals[first:])]
    return total / rule.samples


@compilable
def _largest_sample(
    values: NDArray[np.float64], errors: NDArray[np.float64], normals: NDArray[np.float32]
) -> int:
    largest, winner = -math.inf, 0
    for column in range(len(values)):
        sample = values[column] + errors[column] * normals[column]
        if sample > largest:
            largest, winner = sample, column
    return winner


@compilable
def _update_error(table: Table, row: int, column: int, rate: float, surprise: float) -> None:
    """Welford's running variance. From the second visit on, it gives the standard error of the mean."""
    variance = (1 - rate) * (table.variances[row, column] + rate * surprise**2)
    table.variances[row, column] = variance
    if rate < 1:
        table.errors[row, column] = math.sqrt(variance * rate / (1 - rate))

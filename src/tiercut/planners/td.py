"""The DAG paper's temporal-difference baseline, read as Q-learning on the one graph."""

from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from tiercut.compiled import kernel
from tiercut.graphs.arrays import Floats, Ints
from tiercut.graphs.costs import Costs
from tiercut.graphs.parts import Share
from tiercut.graphs.price import advance, loss, new_state
from tiercut.graphs.problem import Plan, Problem
from tiercut.graphs.structure import DEVICE, EDGE, UNPINNED
from tiercut.planners.blind import generator_for

DRAWS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class TemporalDifference:
    """The state is a task's position and the side of the task before it."""

    episodes: PositiveInt = 500
    rate: Share = 0.1
    epsilon: Share = 0.1
    seed: NonNegativeInt = 0

    def plan(self, problem: Problem) -> Plan:
        costs, tasks, rng = problem.costs, len(problem.order), generator_for(problem, self.seed)
        values, batch = np.zeros((tasks + 1, 2, 2)), max(1, DRAWS_AT_ONCE // tasks)
        for done in range(0, self.episodes, batch):
            draws = rng.random((min(batch, self.episodes - done), tasks))
            _play(costs, values, draws, float(self.epsilon), float(self.rate))
        return problem.price_sides(_play(costs, values, np.ones((1, tasks)), 0.0, 0.0))


@kernel
def _play(costs: Costs, values: Floats, draws: Floats, epsilon: float, rate: float) -> Ints:
    """Learn `values[task, side before, side]`, an episode to a row of draws. Return the last sides."""
    sides = costs.pin.copy()
    for episode in range(len(draws)):
        state, before, lost = new_state(costs), np.int64(DEVICE), 0.0
        for task in range(len(sides)):
            side, draw = costs.pin[task], draws[episode, task]
            if side == UNPINNED:
                prefers_edge = values[task, before, EDGE] > values[task, before, DEVICE]
                side = np.int64(draw < epsilon / 2 if draw < epsilon else prefers_edge)
            advance(costs, state, task, side)
            reward = 1 / len(sides) - (loss(costs, state) - lost)  # Eq. 13
            ahead = max(values[task + 1, side, DEVICE], values[task + 1, side, EDGE])
            values[task, before, side] += rate * (reward + ahead - values[task, before, side])
            sides[task], before, lost = side, side, loss(costs, state)
    return sides

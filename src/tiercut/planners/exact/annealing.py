"""Simulated annealing, for a search that was cut short. Its loose bounds can lead it far from a good plan."""

import time

import numpy as np

from tiercut.compiled import kernel
from tiercut.graphs.arrays import Floats, Ints
from tiercut.graphs.costs import Costs
from tiercut.graphs.price import advance, loss, new_state
from tiercut.graphs.problem import Plan
from tiercut.graphs.structure import UNPINNED

FIRST_HEAT = 0.5  # of one task's share of the all-local loss: a move that loses so much is often taken
MAX_MOVES_A_TASK = 5000
BATCH_STEPS = 100_000  # tasks and edges priced between looks at the clock, which take about a millisecond


def annealed(plan: Plan, seconds: float) -> Plan:
    """A plan that is no worse, found by moving one task at a time to its other side."""
    began_s, costs, rng = time.monotonic(), plan.problem.costs, np.random.default_rng(0)
    free, sides, best = np.flatnonzero(costs.pin == UNPINNED), plan.sides.copy(), plan.sides.copy()
    batch = 1 + BATCH_STEPS // (len(sides) + len(costs.reads) + len(costs.children))
    losses, most_moves = np.full(2, 1 - plan.profit), MAX_MOVES_A_TASK * len(free)
    for moves in range(0, most_moves, batch):
        left = 1 - max(moves / most_moves, (time.monotonic() - began_s) / seconds)
        if left <= 0:
            break
        allowances = rng.exponential(FIRST_HEAT * left**2 / len(sides), batch)
        _walk(costs, sides, best, losses, rng.choice(free, batch), allowances)
    return plan.problem.price_sides(best)


@kernel
def _walk(costs: Costs, sides: Ints, best: Ints, losses: Floats, tasks: Ints, allowances: Floats) -> None:
    """Keep each move that loses less than its allowance. `losses` are those of `sides` and of `best`."""
    for move in range(len(tasks)):
        sides[tasks[move]] ^= 1
        state = new_state(costs)
        for task in range(len(sides)):
            advance(costs, state, task, sides[task])
        lost = loss(costs, state)
        if lost >= losses[0] + allowances[move]:
            sides[tasks[move]] ^= 1
            continue
        losses[0] = lost
        if lost < losses[1]:
            losses[1] = lost
            for task in range(len(sides)):  # a slice would take a second to compile
                best[task] = sides[task]

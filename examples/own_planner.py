"""A planner of one's own. Compare it with the others:

tiercut plan graph.json --planner examples/own_planner.py:HillClimb --planner exact
"""

import tiercut


class HillClimb:
    """Start with every task on the edge, and move one task at a time while that pays."""

    def __init__(self, rounds: int = 3) -> None:
        self.rounds = rounds

    def plan(self, problem: tiercut.Problem) -> tiercut.Plan:
        best = problem.price(problem.order)
        for _ in range(self.rounds):
            for task in problem.order:
                moved = problem.price(set(best.on_edge) ^ {task})
                best = max(best, moved, key=lambda plan: plan.profit)
        return best

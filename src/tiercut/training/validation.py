"""The score of an actor on graphs that it does not learn from."""

from statistics import fmean

from tiercut.graphs.problem import Problem
from tiercut.planners.neural.saved import Checkup
from tiercut.planners.registry import make_planner
from tiercut.training.networks import Agent
from tiercut.training.rollout import play

_EXACT_S = 2  # for all the graphs together


class Validation:
    """`exact` gives the yardstick, and nothing else: no gradient comes from its plans."""

    def __init__(self, problems: list[Problem]) -> None:
        exact = make_planner(f"exact:time_limit_s={_EXACT_S / len(problems)}")
        self._graphs = [problem.costs for problem in problems]
        self._best_profit = fmean(exact.plan(problem).profit for problem in problems)

    def check(self, agent: Agent, updates: int, seconds: float) -> Checkup:
        profit = fmean(episode.rewards.sum() for episode in play(agent, self._graphs))
        share = profit / self._best_profit if self._best_profit > 1e-9 else None
        return Checkup(updates=updates, seconds=round(seconds, 1), profit=profit, share=share)

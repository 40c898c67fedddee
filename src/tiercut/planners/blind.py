"""The baselines that do not look at costs."""

from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeInt

from tiercut.graphs.problem import Plan, Problem


class AllLocal:
    def plan(self, problem: Problem) -> Plan:
        return problem.price_sides(np.zeros(len(problem.order)))


class AllEdge:
    def plan(self, problem: Problem) -> Plan:
        return problem.price_sides(np.ones(len(problem.order)))


class RoundRobin:
    def plan(self, problem: Problem) -> Plan:
        return problem.price_sides(np.arange(len(problem.order)) % 2 == 0)


@dataclass(frozen=True)
class Random:
    seed: NonNegativeInt = 0

    def plan(self, problem: Problem) -> Plan:
        return problem.price_sides(generator_for(problem, self.seed).integers(0, 2, len(problem.order)))


def generator_for(problem: Problem, seed: int) -> np.random.Generator:
    """A graph gets the same draws every time, and another graph gets others."""
    return np.random.default_rng([seed, int(np.float64(problem.graph.structure.work.sum()).view(np.uint64))])

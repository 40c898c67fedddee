"""The contract of a planner."""

from typing import Protocol, runtime_checkable

from tiercut.graphs.problem import Plan, Problem


@runtime_checkable
class Planner(Protocol):
    def plan(self, problem: Problem) -> Plan:
        """Choose the tasks for the edge, and return `problem.price(on_edge)`.

        For another order, price on `Problem(problem.graph, problem.transfers, order)`.
        """
        ...

"""Planners by name, and `plan`, which runs one."""

import dataclasses
import time
from collections.abc import Callable

from tiercut import plugins
from tiercut.errors import InputError
from tiercut.graphs.costs import Transfers
from tiercut.graphs.graph import TaskGraph
from tiercut.graphs.problem import Plan, Problem
from tiercut.planners.blind import AllEdge, AllLocal, Random, RoundRobin
from tiercut.planners.exact.planner import Exact
from tiercut.planners.greedy import Greedy, GreedyFinish, Heft
from tiercut.planners.planner import Planner
from tiercut.planners.td import TemporalDifference

PLANNERS: dict[str, Callable[..., Planner]] = {
    "exact": Exact,
    "heft": Heft,
    "greedy": Greedy,
    "greedy-finish": GreedyFinish,
    "round-robin": RoundRobin,
    "random": Random,
    "td": TemporalDifference,
    "local": AllLocal,
    "edge": AllEdge,
}


def make_planner(spec: str | Planner) -> Planner:
    """Build `name`, `name:key=value` or `mine.py:Name`. An object passes through."""
    planner = plugins.make(spec, PLANNERS, "planner") if isinstance(spec, str) else spec
    if not isinstance(planner, Planner):
        raise InputError(f"{spec} is not a planner: it needs a method plan(problem).")
    return planner


def plan(graph: TaskGraph, planner: str | Planner = "exact", transfers: Transfers = "crossing") -> Plan:
    """Say which tasks go to the edge, and what that gains."""
    chosen = make_planner(planner)
    started = time.perf_counter()
    found = chosen.plan(Problem(graph, transfers))
    name = planner if isinstance(planner, str) else type(planner).__name__
    return dataclasses.replace(found, planner=name, seconds=time.perf_counter() - started)

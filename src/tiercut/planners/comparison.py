"""Planners side by side over many graphs, and one planner as alpha varies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tiercut.arguments import LIST, Kind
from tiercut.graphs.costs import Transfers
from tiercut.graphs.graph import TaskGraph
from tiercut.graphs.problem import Plan
from tiercut.intervals import Interval, mean_interval
from tiercut.planners.planner import Planner
from tiercut.planners.registry import make_planner, plan

ALPHAS = tuple(np.linspace(0, 1, 11).round(1).tolist())


class Means(NamedTuple):
    """One planner's plans of many graphs. `proved` is a share, and None if the planner gives no bound."""

    planner: str
    graphs: int
    profit: Interval
    time_s: Interval
    energy_j: Interval
    seconds: float
    proved: float | None


def plan_all(
    graphs: Mapping[str, TaskGraph],
    planners: Sequence[str],
    transfers: Transfers = "crossing",
    time_limit_s: float | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[str, list[Plan]]:
    """By the name of each graph, one plan of each planner."""
    Kind((Mapping,), "a dict from names to graphs").require(graphs=graphs)
    LIST.require(planners=planners)
    made = [(spec, make_planner(spec)) for spec in planners]
    plans: dict[str, list[Plan]] = {name: [] for name in graphs}
    for done, (name, graph) in enumerate(graphs.items(), start=1):
        for spec, planner in made:
            plans[name].append(replace(plan(graph, planner, transfers, time_limit_s), planner=spec))
        on_progress(done, len(graphs))
    return plans


def plan_means(plans: Sequence[Plan]) -> Means:
    """Means with 95% intervals."""
    prices = np.array([(each.profit, each.time_s, each.energy_j) for each in plans])
    profit, time_s, energy_j = map(mean_interval, prices.T)
    proved = None if plans[0].bound is None else float(np.mean([each.proved for each in plans]))
    seconds = float(np.mean([each.seconds for each in plans]))
    return Means(plans[0].planner, len(plans), profit, time_s, energy_j, seconds, proved)


def means_by_planner(plans: Mapping[str, Sequence[Plan]]) -> list[Means]:
    """Of what `plan_all` returns."""
    return [plan_means(column) for column in zip(*plans.values(), strict=True)]


def trade_off(
    graph: TaskGraph,
    planner: str | Planner = "exact",
    transfers: Transfers = "crossing",
    time_limit_s: float | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[float, Plan]:
    """The plan for each alpha from 0, where only energy counts, to 1, where only time does."""
    plans = {}
    for alpha in ALPHAS:
        plans[alpha] = plan(graph.with_system(alpha=alpha), planner, transfers, time_limit_s)
        on_progress(len(plans), len(ALPHAS))
    return plans

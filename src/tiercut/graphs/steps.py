"""The start and end of everything that happens in a plan."""

from collections.abc import Iterator
from typing import NamedTuple

from tiercut.graphs.arrays import Floats, Ints
from tiercut.graphs.costs import DEVICE_CPU, DOWNLINK, EDGE_CPU, RESOURCES, UPLINK, Costs, item_order
from tiercut.graphs.graph import TaskGraph
from tiercut.graphs.price import ABSENT, place_all
from tiercut.graphs.structure import DEVICE, EDGE


class Step(NamedTuple):
    """A task that runs, or data that moves. A transfer is timed as its receiver sees it."""

    resource: str  # "device", "uplink", "edge" or "downlink"
    name: str  # the task's id, or what moves
    start_s: float
    end_s: float


def steps_of(graph: TaskGraph, costs: Costs, sides: Ints) -> list[Step]:
    state, after = place_all(costs, sides)
    steps = list(_task_steps(graph, costs, sides, after))
    if costs.crossing:
        steps += _item_steps(graph, costs, sides, state)
    return sorted(steps, key=lambda step: step.start_s)


def _task_steps(graph: TaskGraph, costs: Costs, sides: Ints, after: Floats) -> Iterator[Step]:
    for task, side in enumerate(sides):
        name, cpu = graph.tasks[costs.order[task]].id, EDGE_CPU if side == EDGE else DEVICE_CPU
        yield _ending(cpu, name, after[task, cpu], costs.run_s[task, side])
        if side == EDGE and not costs.crossing:
            yield _ending(UPLINK, f"input of {name}", after[task, UPLINK], costs.up_s[task])
            yield _ending(DOWNLINK, f"result of {name}", after[task, DOWNLINK], costs.down_s[task])


def _item_steps(graph: TaskGraph, costs: Costs, sides: Ints, state: Floats) -> Iterator[Step]:
    names, (made_start, listed) = graph.structure.items.names(), item_order(graph, costs.order)
    for item, maker in enumerate(made_start.searchsorted(range(len(listed)), side="right") - 1):
        to_side = DEVICE if maker >= 0 and sides[maker] == EDGE else EDGE
        if (end_s := state[costs.cell[item, to_side]]) != ABSENT:
            link = UPLINK if to_side == EDGE else DOWNLINK
            yield _ending(link, names[listed[item]], end_s, costs.move_s[item, to_side])


def _ending(resource: int, name: str, end_s: float, duration_s: float) -> Step:
    return Step(RESOURCES[resource], name, float(end_s - duration_s), float(end_s))

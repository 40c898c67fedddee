"""A graph's tasks and edges as checked arrays, in file order and free of any system."""

from collections.abc import Sequence

import numpy as np

from tiercut.errors import InputError
from tiercut.graphs.arrays import Floats, Ints, group_by
from tiercut.graphs.items import Arrow, Items
from tiercut.graphs.order import topological_order
from tiercut.graphs.parts import Edge, Task

DEVICE, EDGE, UNPINNED = 0, 1, -1
_PINS = {"device": DEVICE, "edge": EDGE, None: UNPINNED}


class Structure:
    def __init__(self, tasks: Sequence[Task], edges: Sequence[Edge]) -> None:
        self.tasks, self.edges = tasks, edges
        self.ids = [task.id for task in tasks]
        self.index = _index(self.ids)
        self.work = _work(tasks)
        self.input_bytes: Floats = np.array([task.input_bytes for task in tasks])
        self.output_bytes: Floats = np.array([task.output_bytes for task in tasks])
        self.pin: Ints = np.array([_PINS[task.pin] for task in tasks])

        arrows = _distinct_arrows(edges, self.index)
        self.weights = _summed_weights(arrows, len(tasks))
        pairs = np.array(list(dict.fromkeys(arrow[:2] for arrow in arrows)), np.int64).reshape(-1, 2)
        self.parent: Ints = pairs[:, 0].copy()
        self.child: Ints = pairs[:, 1].copy()
        self.child_start, self.children = group_by(self.parent, self.child, len(tasks))
        self.topological = topological_order(self, range(len(tasks)))
        self.items = Items(tasks, arrows)


def _index(ids: list[str]) -> dict[str, int]:
    if not ids:
        raise InputError("tasks: the graph is empty. Add a task")
    index: dict[str, int] = {}
    for place, name in enumerate(ids):
        if index.setdefault(name, place) != place:
            raise InputError(f"tasks[{place}]: {name!r} is the id of tasks[{index[name]}] too. Rename one")
    return index


def _work(tasks: Sequence[Task]) -> Floats:
    """Columns: on the device, on the edge."""
    work = np.array([(task.work, task.work if task.edge_work is None else task.edge_work) for task in tasks])
    if work[:, DEVICE].sum() < 1e-30:
        raise InputError("tasks: no task has any work, so there is nothing to gain. Give each task its cost")
    return work


def _distinct_arrows(edges: Sequence[Edge], index: dict[str, int]) -> list[Arrow]:
    """An edge that is listed twice counts once."""
    arrows = {}
    for place, edge in enumerate(edges):
        try:
            arrow = index[edge.parent], index[edge.child], edge
        except KeyError as unknown:
            where = f"edges[{place}] ({edge.parent} -> {edge.child})"
            raise InputError(f"{where}: there is no task {unknown}. Add it or drop the edge") from None
        arrows[tuple(vars(edge).values())] = arrow
    return list(arrows.values())


def _summed_weights(arrows: list[Arrow], count: int) -> Floats:
    """Columns: the local and the offload weights of each task's outgoing edges."""
    weights = np.zeros((count, 2))
    if arrows:
        each = [(edge.local_weight, edge.offload_weight) for _, _, edge in arrows]
        np.add.at(weights, [parent for parent, _, _ in arrows], each)
    return weights

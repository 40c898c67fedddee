"""A graph's tasks and edges as checked arrays, in file order and free of any system."""

from collections.abc import Sequence

import numpy as np

from tiercut.errors import InputError
from tiercut.graphs.arrays import Floats, Ints, distinct_pairs, group_by
from tiercut.graphs.items import Arrows, Items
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
        self.parent, self.child = distinct_pairs(arrows.parent, arrows.child)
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


def _distinct_arrows(edges: Sequence[Edge], index: dict[str, int]) -> Arrows:
    """An edge that is listed twice counts once."""
    parent = np.array([index.get(edge.parent, -1) for edge in edges], np.int64)
    child = np.array([index.get(edge.child, -1) for edge in edges], np.int64)
    for place in np.flatnonzero(np.minimum(parent, child) < 0)[:1]:
        ends = edges[place].parent, edges[place].child
        where, unknown = f"edges[{place}] ({' -> '.join(ends)})", ends[int(parent[place] >= 0)]
        raise InputError(f"{where}: there is no task {unknown!r}. Add it or drop the edge")
    if len(distinct_pairs(parent, child)[0]) == len(edges):
        return Arrows(parent, child, edges)
    first: dict[tuple[object, ...], int] = {}
    kept = [k for k, edge in enumerate(edges) if first.setdefault(tuple(vars(edge).values()), k) == k]
    return Arrows(parent[kept], child[kept], [edges[place] for place in kept])


def _summed_weights(arrows: Arrows, count: int) -> Floats:
    """Columns: the local and the offload weights of each task's outgoing edges."""
    columns = [edge.local_weight for edge in arrows.edges], [edge.offload_weight for edge in arrows.edges]
    return np.stack([np.bincount(arrows.parent, each, count) for each in columns], axis=1, dtype=float)

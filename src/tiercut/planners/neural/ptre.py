"""PTRE, the DAG paper's Algorithm 1: a graph as a sequence of task vectors."""

import numpy as np

from tiercut.graphs.arrays import Floats, Ints, owners
from tiercut.graphs.costs import Costs
from tiercut.graphs.structure import DEVICE, EDGE

NEIGHBOURS = 6
PADDING = -1
POSITION, COSTS = 0, slice(1, 7)
PARENTS = slice(COSTS.stop, COSTS.stop + NEIGHBOURS)
CHILDREN = slice(PARENTS.stop, PARENTS.stop + NEIGHBOURS)
_LEAST_SHARE = 1e-12  # a cost of zero has no logarithm


def task_vectors(costs: Costs, unit_s: float = 1, unit_j: float = 1) -> Floats:
    """A row for each task: its information vector, then the positions of its most unlike neighbours."""
    information = information_vectors(costs, unit_s, unit_j)
    shares = np.maximum(information / information.sum(axis=1, keepdims=True), _LEAST_SHARE)
    parent, child = owners(costs.child_start), costs.children
    return np.hstack([information, _most_unlike(shares, child, parent), _most_unlike(shares, parent, child)])


def information_vectors(costs: Costs, unit_s: float, unit_j: float) -> Floats:
    """Position from 1; upload, edge, download and local time; offloaded and local energy."""
    local_s, edge_s = costs.run_s[:, DEVICE], costs.run_s[:, EDGE]
    offload_j = costs.upload_watts * costs.up_s + costs.download_watts * costs.down_s
    position = np.arange(1, len(local_s) + 1)
    columns = [position, costs.up_s, edge_s, costs.down_s, local_s, offload_j, costs.device_watts * local_s]
    vectors: Floats = np.array(columns).T / [1, unit_s, unit_s, unit_s, unit_s, unit_j, unit_j]
    return vectors


def _most_unlike(shares: Floats, task: Ints, neighbour: Ints) -> Floats:
    """Eq. 10: for each task, the neighbours of the largest relative entropy, largest first."""
    own = shares[task]
    entropy = (own * np.log(own / shares[neighbour])).sum(axis=1)
    ranked = np.lexsort((-entropy, task))
    task, neighbour = task[ranked], neighbour[ranked]
    place = np.arange(len(task)) - task.searchsorted(task)
    kept = place < NEIGHBOURS
    chosen = np.full((len(shares), NEIGHBOURS), PADDING, float)
    chosen[task[kept], place[kept]] = neighbour[kept] + 1
    return chosen

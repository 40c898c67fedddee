"""Keeps the states of a search short, so that its time grows with the tasks and not with their square.

A graph may have thousands of cells in use, but partial plans differ in a few recent ones only. Just those
are open, which means that each state has a column for them. The others are kept once, in `shared`. The two
cells of a task or an item, its subject, open and close together.
"""

from typing import NamedTuple

import numpy as np

from tiercut.compiled import borrowing
from tiercut.graphs.arrays import Floats, Ints, owners
from tiercut.graphs.costs import DEVICE_CPU, DOWNLINK, EDGE_CPU, FIRST_CELL, UPLINK, Costs
from tiercut.graphs.price import ABSENT, new_state
from tiercut.graphs.structure import DEVICE

CLOSED = -1


class Cells(NamedTuple):
    shared: Floats  # [subject, side]
    latest_shared_s: Floats  # [side]
    last_use: Ints  # [subject]
    subject: Ints  # [pair of columns]
    source: Ints  # [pair of columns]: the first of the two in the states of the step before, or CLOSED


def closed_cells(costs: Costs) -> tuple[Costs, Cells]:
    """The costs with a map from cells to columns that a search may change, and all cells closed."""
    subjects = len(costs.cell)
    last_use = np.zeros(subjects, np.int64) if costs.crossing else np.arange(subjects)
    if costs.crossing:
        np.maximum.at(last_use, costs.reads, owners(costs.read_start))
    shared = new_state(costs)[FIRST_CELL:].reshape(-1, 2)
    cells = Cells(shared, np.zeros(2), last_use, np.empty_like(last_use), np.empty_like(last_use))
    return costs._replace(cell=np.full_like(costs.cell, CLOSED)), cells


@borrowing
def open_for(costs: Costs, cells: Cells, pairs: int, task: int) -> int:
    """Open what a task's step touches. Take and return the number of open pairs."""
    if costs.crossing:
        first, end = costs.made_start[task], costs.made_start[task + 1]
        start, others = costs.read_start, costs.reads
    else:
        first, end = task, task + 1
        start, others = costs.child_start, costs.children
    for subject in range(first, end):
        pairs = _open(costs, cells, pairs, subject)
    for slot in range(start[task], start[task + 1]):
        pairs = _open(costs, cells, pairs, others[slot])
    return pairs


@borrowing
def _open(costs: Costs, cells: Cells, pairs: int, subject: int) -> int:
    if costs.cell[subject, 0] != CLOSED:
        return pairs
    cells.source[pairs] = CLOSED
    _seat(costs, cells, pairs, subject)
    return pairs + 1


@borrowing
def _seat(costs: Costs, cells: Cells, pair: int, subject: int) -> None:
    cells.subject[pair] = subject
    for side in range(2):
        costs.cell[subject, side] = FIRST_CELL + 2 * pair + side


@borrowing
def inherit(cells: Cells, parent: Floats, state: Floats) -> None:
    """Copy a state of the step before into this step's columns."""
    for column in range(FIRST_CELL):
        state[column] = parent[column]
    for pair in range((len(state) - FIRST_CELL) // 2):
        source = cells.source[pair]
        for side in range(2):
            value = cells.shared[cells.subject[pair], side] if source == CLOSED else parent[source + side]
            state[FIRST_CELL + 2 * pair + side] = value


@borrowing
def close_settled(costs: Costs, cells: Cells, task: int, states: Floats, kept: Ints) -> int:
    """Close what is never used again, and what the kept states agree on. Return how many pairs stay open."""
    staying = 0
    for pair in range((states.shape[1] - FIRST_CELL) // 2):
        subject = cells.subject[pair]
        if cells.last_use[subject] <= task or _share(costs, cells, subject, states, kept):
            costs.cell[subject, 0] = CLOSED
        else:
            cells.source[staying] = costs.cell[subject, 0]
            _seat(costs, cells, staying, subject)
            staying += 1
    return staying


@borrowing
def _share(costs: Costs, cells: Cells, subject: int, states: Floats, kept: Ints) -> bool:
    """Find for both cells one value that acts in every state as the state's own does, if there is one."""
    for side in range(2):
        low_s, high_s = 0.0, ABSENT
        for row in kept:
            own_s, past_s = states[row, costs.cell[subject, side]], horizon_s(costs, states[row], side)
            low_s, high_s = max(low_s, own_s if own_s > past_s else low_s), min(high_s, max(own_s, past_s))
            if low_s > high_s:
                return False
        cells.shared[subject, side] = low_s
    for side in range(2):
        if cells.shared[subject, side] != ABSENT:
            cells.latest_shared_s[side] = max(cells.latest_shared_s[side], cells.shared[subject, side])
    return True


@borrowing
def horizon_s(costs: Costs, state: Floats, side: int) -> float:
    """Up to this time, a cell of this side delays nothing: whatever reads it is busy until then."""
    upload_s = state[UPLINK] - costs.delay_s
    if not costs.crossing:
        return float(state[DEVICE_CPU] if side == DEVICE else upload_s)
    if side == DEVICE:
        return float(min(state[DEVICE_CPU], upload_s))
    return float(min(state[EDGE_CPU], state[DOWNLINK] - costs.delay_s))

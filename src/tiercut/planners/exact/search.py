"""One pass along the order, which keeps at most `width` partial plans after each task.

If it never has to drop one for want of room, it is complete. Otherwise two proofs limit what was missed.
A dropped plan could not have beaten its own bound. And it could not have beaten its closest rival by more than
that rival's excess, which the rival carries on as its doubt.
"""

from typing import NamedTuple

import numpy as np

from tiercut.compiled import compilable, kernel
from tiercut.graphs.arrays import Floats, Ints, borrowing
from tiercut.graphs.costs import FIRST_CELL, Costs
from tiercut.graphs.price import advance, loss
from tiercut.planners.exact.bounds import Bounds, count_copies, least_loss, pay_fees
from tiercut.planners.exact.cells import Cells, close_settled, inherit, open_for
from tiercut.planners.exact.dominance import NOBODY, closest_rival

MAX_STATE_FLOATS = 10_000_000
BY_BOUND, BY_DOUBT = range(2)


class Layer(NamedTuple):
    """The partial plans after a task. Row `2 * rank + side` extends the plan kept at that rank before."""

    states: Floats
    worth: Floats  # [row, mixture]
    bound: Floats
    doubt: Floats


@kernel
def search(
    costs: Costs, cells: Cells, bounds: Bounds, to_beat: float, kept: Ints, stop: Ints
) -> tuple[int, float]:
    """Fill `kept[task, rank]` with rows, best first. Once `stop[0]` is set, keep one plan only.

    Return how many whole plans beat `to_beat`, and the least loss that any plan left aside can have.
    """
    tasks, width = kept.shape
    layer = _new_layer(np.int64(1), np.int64(0), bounds)  # type: ignore[arg-type]
    rows, pairs, missed = np.zeros(1, np.int64), np.int64(0), np.full(2, np.inf)
    for task in range(tasks):
        pairs = open_for(costs, cells, pairs, task)
        parents, layer = layer, _new_layer(2 * len(rows), pairs, bounds)
        _extend(costs, cells, bounds, task, parents, rows, layer)
        room = 1 if stop[0] else max(1, min(width, MAX_STATE_FLOATS // layer.states.shape[1]))
        ranked = _ranked(layer.bound)
        rows = kept[task, : _select(costs, cells, layer, ranked, to_beat, kept[task, :room], missed)]
        if len(rows) == 0:
            break
        pairs = close_settled(costs, cells, task, layer.states, rows)
    for row in rows:
        missed[BY_DOUBT] = min(missed[BY_DOUBT], layer.bound[row] - layer.doubt[row])
    return len(rows), max(missed[BY_BOUND], missed[BY_DOUBT])


@compilable
def _new_layer(rows: int, pairs: int, bounds: Bounds) -> Layer:
    states = np.zeros((rows, FIRST_CELL + 2 * pairs))
    return Layer(states, np.zeros((rows, bounds.rest.shape[1])), np.zeros(rows), np.zeros(rows))


@compilable
def _ranked(bound: Floats) -> Ints:
    return np.argsort(bound, kind="mergesort")


@borrowing
def _extend(
    costs: Costs, cells: Cells, bounds: Bounds, task: int, parents: Layer, rows: Ints, layer: Layer
) -> None:
    for row in range(len(layer.bound)):
        parent = rows[row // 2]
        inherit(cells, parents.states[parent], layer.states[row])
        layer.doubt[row] = parents.doubt[parent]
        for mixture in range(layer.worth.shape[1]):
            layer.worth[row, mixture] = parents.worth[parent, mixture]
        count_copies(costs, bounds, task, layer.states[row], layer.worth[row], -1.0)
    pay_fees(costs, bounds, task)
    for row in range(len(layer.bound)):
        layer.bound[row] = _place(costs, bounds, task, row % 2, layer.states[row], layer.worth[row])


@borrowing
def _place(costs: Costs, bounds: Bounds, task: int, side: int, state: Floats, worth: Floats) -> float:
    """Take the step, and return the new state's bound."""
    if costs.pin[task] == 1 - side:
        return np.inf
    advance(costs, state, task, side)
    if task == len(costs.pin) - 1:
        return loss(costs, state)
    count_copies(costs, bounds, task, state, worth, 1.0)
    return least_loss(costs, bounds, task, state, worth)


@borrowing
def _select(
    costs: Costs, cells: Cells, layer: Layer, ranked: Ints, to_beat: float, kept: Ints, missed: Floats
) -> int:
    count = 0
    for row in ranked:
        is_full, rival, excess = count == len(kept), NOBODY, np.inf
        if layer.bound[row] < to_beat:
            limit = np.inf if is_full else 0.0
            rival, excess = closest_rival(costs, cells, layer.states, kept[:count], row, limit)
            if rival == NOBODY and not is_full:
                kept[count] = row
                count += 1
                continue
        if excess > 0:
            missed[BY_BOUND] = min(missed[BY_BOUND], layer.bound[row])
        if rival == NOBODY:
            missed[BY_DOUBT] = min(missed[BY_DOUBT], layer.bound[row] - layer.doubt[row])
        else:
            layer.doubt[rival] = max(layer.doubt[rival], layer.doubt[row] + excess)
    return count


def best_sides(kept: Ints) -> Ints:
    """Follow the best whole plan back to the first task."""
    sides, rank = [], 0
    for task in reversed(range(len(kept))):
        rank, side = divmod(kept.item(task, rank), 2)
        sides.append(side)
    return np.array(sides[::-1])

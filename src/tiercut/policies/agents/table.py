"""Action values by state. Each row keeps its maximum, as finding it would take most of a step."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiercut.compiled import compilable
from tiercut.policies.agents.states import STATES

MAX_CELLS = 2**24  # a layer; beyond that, new states share rows with others
VERY_WIDE = 1e10
TRIED_BEFORE = 1e-30  # visits that count for nothing, but still say that an action was tried
ACTING = 0  # the layer that an agent acts on. Double Q keeps its two tables in layers 1 and 2, their sum here

HEAD = np.dtype(
    [("best", float), ("column", int), ("ties", int), ("others_below", float), ("total", float)], align=True
)


class Table(NamedTuple):
    """Few of the states ever occur, so a state gets its row when it first does."""

    row_after: NDArray[np.int32]  # by state: its row + 1, or 0
    used_rows: NDArray[np.int64]
    values: NDArray[np.float64]  # by layer, row and column
    visits: NDArray[np.float32]
    heads: NDArray[Any]
    # For Weighted Q alone: the variance of a cell's targets, and the standard error of its value.
    variances: NDArray[np.float64]
    errors: NDArray[np.float64]


def empty_table(columns: int, layers: int, with_errors: bool) -> Table:
    shape = layers, min(STATES, max(MAX_CELLS // columns, 1)), columns
    variances, errors = (np.zeros((shape[1], columns * with_errors)) for _ in range(2))
    cells = np.zeros(shape), np.zeros(shape, np.float32), np.zeros(shape[:2], HEAD)
    return Table(np.zeros(STATES, np.int32), np.zeros(1, np.int64), *cells, variances, errors)


@compilable
def row_of(table: Table, state: int) -> int:
    if table.row_after[state] == 0:
        table.row_after[state] = 1 + _new_row(table, state)
    return int(table.row_after[state]) - 1


@compilable
def _new_row(table: Table, state: int) -> int:
    row, capacity = int(table.used_rows[0]), table.values.shape[1]
    if row == capacity:
        return int(state % capacity)
    table.used_rows[0] += 1
    for column in range(table.errors.shape[1]):
        table.errors[row, column] = VERY_WIDE
    for layer in range(len(table.values)):
        rescan(table, layer, row)
    return row


@compilable
def set_value(table: Table, layer: int, row: int, column: int, value: float) -> None:
    head, old = table.heads[layer, row], table.values[layer, row, column]
    table.values[layer, row, column] = value
    head["total"] += value - old
    if old < head["best"] and value < head["best"]:
        head["others_below"] = max(head["others_below"], value)
    elif column == head["column"] and value > head["others_below"]:
        head["best"], head["ties"] = value, 1
    else:
        rescan(table, layer, row)


@compilable
def rescan(table: Table, layer: int, row: int) -> None:
    values = table.values[layer, row]
    best, others_below, best_column, ties = -math.inf, -math.inf, 0, 0
    for column in range(len(values)):
        value = values[column]
        if value >= others_below:
            ties = 1 if value > best else ties + (value == best)
            best_column = column if value > best else best_column
            best, others_below = max(best, value), min(best, value)
    head = table.heads[layer, row]
    head["best"], head["column"], head["ties"], head["others_below"] = best, best_column, ties, others_below


@compilable
def best_column(table: Table, layer: int, row: int, draw: float) -> int:
    """`draw`, from 0 to 1, breaks a tie."""
    head = table.heads[layer, row]
    column, skipped = int(head["column"]), int(draw * head["ties"])
    while skipped:
        column += 1
        skipped -= table.values[layer, row, column] == head["best"]
    return column


@compilable
def best_tried_column(table: Table, row: int, otherwise: int) -> int:
    """An action that was never tried looks best, at zero. That is only of use to an agent that learns."""
    first_table = min(len(table.visits) - 1, 1)
    best, winner = -math.inf, otherwise
    for column, value in enumerate(table.values[ACTING, row]):
        if value > best and table.visits[first_table, row, column] > 0 and table.visits[-1, row, column] > 0:
            best, winner = value, column
    return winner


@compilable
def forget_visits(table: Table) -> None:
    for layer in range(len(table.visits)):
        for row in range(table.used_rows[0]):
            for column in range(table.visits.shape[2]):
                table.visits[layer, row, column] = min(table.visits[layer, row, column], TRIED_BEFORE)

"""What each task asks of the four resources, in a unit that does not depend on the graph's scale."""

from typing import TypeVar

import numpy as np

from tiercut.compiled import compilable
from tiercut.graphs.arrays import Floats, Ints, owners
from tiercut.graphs.costs import Costs
from tiercut.graphs.structure import DEVICE, EDGE

Number = TypeVar("Number", float, Floats)

# A task that is offloaded alone moves UP and DOWN. Among offloaded neighbours it moves the LEAST of each.
LOCAL, EDGE_RUN, UP, DOWN, LEAST_UP, LEAST_DOWN = range(6)
_LARGEST = 30.0


def mean_task_s(costs: Costs) -> float:
    """The unit of time: what the mean task takes on the device."""
    return float(costs.run_s[:, DEVICE].sum()) / len(costs.order)


def task_loads(costs: Costs) -> Floats:
    """[task, kind of load], in mean tasks."""
    transfers = _item_seconds(costs) if costs.crossing else [costs.up_s, costs.down_s] * 2
    seconds: Floats = np.column_stack([costs.run_s, *transfers])
    return seconds / mean_task_s(costs)


@compilable
def squash(value: Number) -> Number:
    """Leave small numbers nearly as they are, and keep large ones within what training has seen."""
    bounded = np.minimum(np.maximum(value, -_LARGEST), _LARGEST)
    return bounded / np.sqrt(1 + np.abs(bounded))  # type: ignore[no-any-return]


def _item_seconds(costs: Costs) -> list[Floats]:
    """An item's readers share its upload."""
    down_s, first_made = costs.move_s[:, DEVICE], costs.made_start[0]
    read_s = costs.move_s[costs.reads, EDGE] / np.bincount(costs.reads)[costs.reads]
    return [
        _sums(read_s, costs.read_start),
        _sums(down_s[first_made:], costs.made_start),
        _sums(read_s * (costs.reads < first_made), costs.read_start),
        _sums(down_s[costs.returns], costs.return_start),
    ]


def _sums(values: Floats, start: Ints) -> Floats:
    return np.bincount(owners(start), values, len(start) - 1).astype(float)

"""The easier problem in which a mixture of paths stands for the makespan. Its optimum bounds the loss."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tiercut.graphs.arrays import Floats, Ints
from tiercut.graphs.costs import DEVICE_CPU, DOWNLINK, EDGE_CPU, UPLINK, Costs
from tiercut.graphs.structure import DEVICE, EDGE, UNPINNED
from tiercut.planners.exact.flow import UNREACHED, push_flow
from tiercut.planners.exact.network import Network, owners
from tiercut.planners.exact.paths import favouring_long_paths, longest_path


class Relaxed(NamedTuple):
    mixture: Floats
    least_loss: float
    sides: Ints
    fees: Floats  # [read, side]


class Relaxation:
    def __init__(self, costs: Costs, stop: Ints) -> None:
        self.costs, self.stop, self.pin = costs, stop, costs.pin.copy()
        self.own_loads = _own_loads(costs)
        watts = np.array([costs.device_watts, costs.upload_watts, 0, costs.download_watts])
        self.energy_prices = costs.energy_weight * watts

    @cached_property
    def network(self) -> Network:
        return Network(self.costs)

    def prices(self, mixtures: Floats) -> Floats:
        """The loss from a second of each [task, resource]."""
        return self.costs.time_weight * mixtures + self.energy_prices

    def task_costs(self, mixtures: Floats) -> Floats:
        """[..., task, side], without the transfers between tasks. The side that a pin rules out is infinite."""
        each = self.prices(mixtures) * self.own_loads
        offloaded = each[..., UPLINK] + each[..., EDGE_CPU] + each[..., DOWNLINK]
        both = np.stack([each[..., DEVICE_CPU], offloaded], axis=-1)
        return np.where(self.pin[:, None] == (EDGE, DEVICE), np.inf, both)

    def solve(self, mixture: Floats) -> Relaxed:
        task_costs = self.task_costs(mixture)
        alone = float(task_costs.min(axis=1).sum())
        if not self.costs.crossing:
            return Relaxed(mixture, alone, task_costs.argmin(axis=1), np.zeros((0, 2)))
        room, surplus = self.network.room(self.prices(mixture)), self.network.surplus(task_costs)
        moved, distance = push_flow(self.network.arcs, room, surplus, np.inf, self.stop)
        sides = np.where(self.pin == UNPINNED, distance[: len(self.pin)] != UNREACHED, self.pin)
        return Relaxed(mixture, alone + moved, sides, self.network.fees(room))

    def ascend(self) -> Iterator[Relaxed]:
        """Seek the mixture with the highest bound: shift weight to the paths that a solution leaves long."""
        scores, stride, last = np.zeros_like(self.own_loads), 2.0, -np.inf
        while not self.stop[0]:
            yield (relaxed := self.solve(favouring_long_paths(scores)))
            loads = self._loads(relaxed.sides)
            longest = longest_path(loads)
            overlooked = longest - (loads * relaxed.mixture).sum()
            if overlooked <= 1e-6 * longest:
                return
            stride *= 1.1 if relaxed.least_loss > last else 0.6
            scores += stride / overlooked * loads
            last = relaxed.least_loss

    def pin_the_certain(self, mixture: Floats, to_beat: float) -> None:
        """Pin each task whose other side alone lifts the bound to the loss that is already in hand."""
        task_costs, arcs = self.task_costs(mixture), self.network.arcs
        room, surplus = self.network.room(self.prices(mixture)), self.network.surplus(task_costs)
        margin = to_beat - task_costs.min(axis=1).sum()
        moved, distance = push_flow(arcs, room, surplus, np.inf, self.stop)
        margin -= moved
        for task in np.flatnonzero(self.pin == UNPINNED)[::-1]:
            if self.stop[0]:
                return
            side = DEVICE if distance[task] == UNREACHED else EDGE
            pull = np.inf if side == DEVICE else -np.inf
            left, forced = margin - abs(surplus[task]), surplus.copy()
            forced[task] = -pull
            if push_flow(arcs, room.copy(), forced, left, self.stop)[0] >= left:
                self.pin[task], surplus[task] = side, pull

    def _loads(self, sides: Ints) -> Floats:
        loads = self.own_loads * (sides[:, None] == (DEVICE, EDGE, EDGE, EDGE))
        if self.costs.crossing:
            self.network.add_transfers(loads, sides)
        return loads


def _own_loads(costs: Costs) -> Floats:
    """[task, resource]: the seconds that a task takes if it uses the resource, wherever the others run."""
    loads = np.zeros((len(costs.order), 4))
    loads[:, DEVICE_CPU], loads[:, EDGE_CPU] = costs.run_s.T
    if costs.crossing:
        np.add.at(loads[:, DOWNLINK], owners(costs.return_start), costs.move_s[costs.returns, DEVICE])
    else:
        loads[:, UPLINK], loads[:, DOWNLINK] = costs.up_s, costs.down_s
    return loads

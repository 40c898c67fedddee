"""Under `crossing`, the flow network whose cuts are placements and whose cut arcs are transfers.

The nodes are the tasks, the device (which makes the inputs), one node for each read and one for each item.
A maker feeds a chain through its item's reads, in order, and each link of it costs an upload at that reader's
price; so a cut pays once, for the first reader on the edge. Readers feed their item's node, from which one
arc leads to the maker and costs the download.
"""

import numpy as np

from tiercut.graphs.arrays import Floats, Ints, group_by, owners
from tiercut.graphs.costs import DOWNLINK, UPLINK, Costs
from tiercut.graphs.structure import DEVICE, EDGE
from tiercut.planners.exact.flow import Arcs

_UPLOAD, _TO_READER, _FROM_READER = range(3)  # three blocks of arcs, each with one arc for each read


class Network:
    def __init__(self, costs: Costs) -> None:
        self.tasks, self.item = len(costs.order), costs.reads
        self.reader = owners(costs.read_start)
        self.maker = np.append(np.full(costs.made_start[0], self.tasks), owners(costs.made_start))
        self.returns = np.diff(costs.return_start) > 0
        self.up_s = costs.move_s[self.item, EDGE]
        self.down_s = costs.move_s[:, DEVICE].copy()
        self.down_s[costs.returns] = 0  # its maker pays for that download in any case
        self.down_s[: costs.made_start[0]] = 0
        self.arcs = self._arcs()

    def _arcs(self) -> Arcs:
        read_node = self.tasks + 1 + np.arange(len(self.item))
        item_node = self.tasks + 1 + len(self.item) + np.arange(len(self.maker))
        feeder, chained = self.maker[self.item], self.item.argsort(kind="stable")
        follows = np.flatnonzero(np.diff(self.item[chained]) == 0)
        feeder[chained[follows + 1]] = read_node[chained[follows]]
        tail = np.concatenate([feeder, read_node, self.reader, item_node])
        head = np.concatenate([read_node, self.reader, item_node[self.item], self.maker])
        nodes = self.tasks + 1 + len(read_node) + len(item_node)
        tails, heads = np.stack([tail, head], axis=1).ravel(), np.stack([head, tail], axis=1).ravel()
        return Arcs(heads, *group_by(tails, np.arange(len(tails)), nodes))

    def _download_turns(self, pin: Ints) -> Ints:
        """For each item, the last task whose work on the edge surely ends before the item's download starts.

        That is its maker, or a task pinned to the edge whose own result is queued first.
        """
        first_reader = np.full(len(self.maker), self.tasks)
        may_download = pin[self.reader] != EDGE
        np.minimum.at(first_reader, self.item[may_download], self.reader[may_download])
        blockers = np.append(-1, np.flatnonzero(self.returns & (pin == EDGE)))
        turns: Ints = np.maximum(self.maker % self.tasks, blockers[blockers.searchsorted(first_reader) - 1])
        return turns

    def room(self, prices: Floats, pin: Ints) -> Floats:
        """Each arc's capacity, given the price of a second of each [task, resource]."""
        uploads = self.up_s * prices[self.reader, UPLINK]
        downloads = self.down_s * prices[self._download_turns(pin), DOWNLINK]
        forward = np.concatenate([uploads, np.full(2 * len(uploads), np.inf), downloads])
        return np.stack([forward, np.zeros_like(forward)], axis=1).ravel()

    def surplus(self, task_costs: Floats, served: Ints) -> Floats:
        """How much each node would rather be on the device. The reads in `served` are on the edge."""
        surplus = np.zeros(len(self.arcs.start) - 1)
        surplus[: self.tasks] = task_costs[:, EDGE] - task_costs[:, DEVICE]
        surplus[self.tasks], surplus[self.tasks + 1 + served] = np.inf, -np.inf
        return surplus

    def fees(self, room: Floats) -> Floats:
        """[read, side]: the flow divides each transfer's price among the readers who may need it."""
        flow = room[1 : 6 * len(self.item) : 2].reshape(3, -1)
        return np.stack([flow[_FROM_READER], flow[_TO_READER]], axis=1)

    def transfers(self, sides: Ints, served: Ints) -> tuple[Ints, Ints]:
        """The reads that cause an upload, and the items that are downloaded."""
        made_on = np.append(sides, DEVICE)[self.maker[self.item]]
        crosses = made_on != sides[self.reader]
        crosses[served] |= made_on[served] == DEVICE
        crossing = np.flatnonzero(crosses)
        first = crossing[np.unique(self.item[crossing], return_index=True)[1]]
        return first[made_on[first] == DEVICE], self.item[first[made_on[first] == EDGE]]

    def last_common_reads(self, readers: Ints) -> Ints:
        """The last reader's reads of the items that they all read."""
        counts = np.bincount(self.item[np.isin(self.reader, readers)], minlength=len(self.maker))
        return np.flatnonzero((self.reader == readers[-1]) & (counts[self.item] == len(readers)))

    def add_transfers(self, loads: Floats, sides: Ints, pin: Ints, served: Ints) -> None:
        uploads, downloads = self.transfers(sides, served)
        loads[:, UPLINK] += np.bincount(self.reader[uploads], self.up_s[uploads], self.tasks)
        turns = self._download_turns(pin)[downloads]
        loads[:, DOWNLINK] += np.bincount(turns, self.down_s[downloads], self.tasks)

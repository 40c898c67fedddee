"""Sums of durations that no schedule can beat, and mixtures of them.

One path is all of the device's work. Each other one follows the uploads of the tasks up to some position,
then the edge's work up to a later one, then the downloads of all that is made from there on. The makespan is
at least any weighted mean of paths. Such a mixture is an array [task, resource]: the share of the paths that
count the time which this task takes on this resource. Loads, in seconds, have the same shape.
"""

from typing import NamedTuple

import numpy as np

from tiercut.graphs.arrays import Floats
from tiercut.graphs.costs import DEVICE_CPU, DOWNLINK, EDGE_CPU, UPLINK

Path = tuple[int, int] | None  # where it leaves the uplink and the edge; None is the device's

# Of the device, the uplink, the edge and the downlink.
_MIXED_SHARES = np.array([[0, 4, 0, 4], [2, 6, 0, 0], [2, 0, 0, 6], [2, 3, 0, 3]]) / 8
_STEADY_SHARES = np.vstack([np.eye(4), _MIXED_SHARES])


def steady_mixtures(tasks: int) -> Floats:
    """A few mixtures that weigh each resource alike all along the order."""
    return np.repeat(_STEADY_SHARES[:, None, :], tasks, axis=1)


def blends(mixture: Floats) -> Floats:
    """A mixture, and versions of it that suit partial plans which lean on one resource."""
    pure = np.eye(4)[:, None, :]
    return np.concatenate([mixture[None], 0.75 * mixture + 0.25 * pure, 0.25 * mixture + 0.75 * pure])


def clock_shares(mixtures: Floats) -> Floats:
    """[mixture, task, resource]: the share of paths that go on from each resource's clock after a task."""
    shares = mixtures.copy()
    shares[:, :-1, UPLINK] = mixtures[:, 1:, UPLINK]
    shares[..., EDGE_CPU] = 0
    shares[..., EDGE_CPU] = 1 - shares.sum(axis=-1)
    return shares


class Lengths(NamedTuple):
    """The lengths of all paths under some loads."""

    device_s: float
    first_s: Floats  # the path (i, j) is as long as `first_s[i] + second_s[j]`
    second_s: Floats

    @classmethod
    def under(cls, loads: Floats) -> "Lengths":
        device, up, edge, down = loads.T
        edge_s, downloads_left_s = edge.cumsum(), down[::-1].cumsum()[::-1]
        return cls(device.sum(), up.cumsum() - edge_s + edge, edge_s + downloads_left_s)

    def of(self, path: Path) -> float:
        return self.device_s if path is None else float(self.first_s[path[0]] + self.second_s[path[1]])

    def longest(self) -> Path:
        second = int((np.maximum.accumulate(self.first_s) + self.second_s).argmax())
        return max([(int(self.first_s[: second + 1].argmax()), second), None], key=self.of)


def single_resource_paths(tasks: int) -> dict[Path, float]:
    return dict.fromkeys([None, (tasks - 1, tasks - 1), (0, tasks - 1), (0, 0)], 0.25)


def mixture_of(shares: dict[Path, float], tasks: int) -> Floats:
    mixture = np.zeros((tasks, 4))
    for path, share in shares.items():
        if path is None:
            mixture[:, DEVICE_CPU] += share
        else:
            mixture[: path[0] + 1, UPLINK] += share
            mixture[path[0] : path[1] + 1, EDGE_CPU] += share
            mixture[path[1] :, DOWNLINK] += share
    return mixture

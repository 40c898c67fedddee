"""Sums of durations that no schedule can beat, and mixtures of them.

One path is all of the device's work. Each other one follows the uploads of the tasks up to some position,
then the edge's work up to a later one, then the downloads of all that is made from there on. The makespan is
at least any weighted mean of paths. Such a mixture is an array [task, resource]: the share of the paths that
count the time which this task takes on this resource. Loads, in seconds, have the same shape.
"""

import numpy as np

from tiercut.graphs.arrays import Floats
from tiercut.graphs.costs import DEVICE_CPU, DOWNLINK, EDGE_CPU, UPLINK


def steady_mixtures(shares: Floats, tasks: int) -> Floats:
    """Mixtures that weigh each resource alike all along the order, one for each row of four shares."""
    return np.repeat(shares[:, None, :], tasks, axis=1)


def clock_shares(mixtures: Floats) -> Floats:
    """[mixture, task, resource]: the share of paths that go on from each resource's clock after a task."""
    shares = mixtures.copy()
    shares[:, :-1, UPLINK] = mixtures[:, 1:, UPLINK]
    shares[..., EDGE_CPU] = 0
    shares[..., EDGE_CPU] = 1 - shares.sum(axis=-1)
    return shares


def longest_path(loads: Floats) -> float:
    leave_uplink, leave_edge = _halves(loads)
    through_edge = np.maximum.accumulate(leave_uplink) + leave_edge
    return float(max(through_edge.max(), loads[:, DEVICE_CPU].sum()))


def favouring_long_paths(loads: Floats) -> Floats:
    """The mixture that weighs each path by the exponential of its length."""
    leave_uplink, leave_edge = _halves(loads)
    by_first = leave_uplink + np.logaddexp.accumulate(leave_edge[::-1])[::-1]
    by_second = leave_edge + np.logaddexp.accumulate(leave_uplink)
    # At equal lengths the device's one path weighs a third of all the others together.
    device = loads[:, DEVICE_CPU].sum() + np.log(len(loads) * (len(loads) + 1) / 6)
    device_share = np.exp(device - np.logaddexp(device, np.logaddexp.reduce(by_first)))
    first, second = (_normalised(scores) * (1 - device_share) for scores in (by_first, by_second))
    mixture = np.full(loads.shape, device_share)
    mixture[:, UPLINK] = first[::-1].cumsum()[::-1]
    mixture[:, DOWNLINK] = second.cumsum()
    mixture[:, EDGE_CPU] = np.maximum(0, first.cumsum() - mixture[:, DOWNLINK] + second)
    return mixture


def _halves(loads: Floats) -> tuple[Floats, Floats]:
    """The path that leaves the uplink at i and the edge at j is as long as `first[i] + second[j]`."""
    so_far = loads.cumsum(axis=0)
    before = so_far - loads
    downloads_left = so_far[-1, DOWNLINK] - before[:, DOWNLINK]
    return so_far[:, UPLINK] - before[:, EDGE_CPU], so_far[:, EDGE_CPU] + downloads_left


def _normalised(scores: Floats) -> Floats:
    weights: Floats = np.exp(scores - scores.max())
    return weights / weights.sum()

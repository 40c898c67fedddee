"""The agents' state (Eq. 12): both rates and the three tiers' last times, in ten equal bins each."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiercut.compiled import compilable
from tiercut.profiles.actions import Actions
from tiercut.profiles.record import FrameRecord

BINS = 10
STATES = BINS**5


class Ranges(NamedTuple):
    """The largest values expected. Larger ones fall into the last bin."""

    device_ms: float
    edge_ms: float
    cloud_ms: float
    mbps: NDArray[np.float64]  # of the edge link and the cloud link


def ranges_of(actions: Actions) -> Ranges:
    """Times scale with the profile at hand, so that an agent carries over to a new measurement of it."""
    device_ms, edge_ms, cloud_ms = (float(actions[ms].max()) for ms in ("device_ms", "edge_ms", "cloud_ms"))
    return Ranges(device_ms, edge_ms, cloud_ms, np.zeros(2))


@compilable
def widen(ranges: Ranges, edge_mbps: float, cloud_mbps: float) -> None:
    """Rates are taken from the past alone, as an agent must not see a trace's future."""
    if ranges.mbps[0] < edge_mbps < np.inf:
        ranges.mbps[0] = edge_mbps
    if ranges.mbps[1] < cloud_mbps < np.inf:
        ranges.mbps[1] = cloud_mbps


@compilable
def times_code(ranges: Ranges, record: FrameRecord) -> int:
    device, edge = _bin(record.device_ms, ranges.device_ms), _bin(record.edge_ms, ranges.edge_ms)
    return (device * BINS + edge) * BINS + _bin(record.cloud_ms, ranges.cloud_ms)


@compilable
def state_of(ranges: Ranges, times: int, edge_mbps: float, cloud_mbps: float) -> int:
    return (times * BINS + _bin(edge_mbps, ranges.mbps[0])) * BINS + _bin(cloud_mbps, ranges.mbps[1])


@compilable
def _bin(value: float, largest: float) -> int:
    if not (value > 0 and largest > 0):
        return 0
    return int(min(BINS * value / largest, BINS - 1.0))

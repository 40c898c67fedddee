"""Choosing a few cuts that are small and spread over the work."""

import heapq
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

MARGIN = 0.1  # a cut leaves at least this share of the gap that it divides on either side
SLIDE = 0.04  # and then moves on by up to this share, past activations and the like
OVERHEAD_BYTES = 64  # so that an empty tensor is not infinitely good


def choose_spread(shares: Sequence[float], sizes: Sequence[int], count: int) -> list[int]:
    """Indices of up to `count` places, given the rising share of the work before each, and its bytes.

    The widest gap in the work is divided again and again, where most work is split off for each byte.
    """
    share, size = np.array(shares, float), np.array(sizes, float) + OVERHEAD_BYTES
    chosen: list[int] = []
    gaps = [(-1.0, 0.0, 1.0)]
    while gaps and len(chosen) < count:
        _, low, high = heapq.heappop(gaps)
        if (index := _best_between(share, size, low, high)) is not None:
            chosen.append(index)
            for start, stop in ((low, share[index]), (share[index], high)):
                heapq.heappush(gaps, (start - stop, start, stop))
    return sorted(chosen)


def _best_between(
    share: NDArray[np.float64], size: NDArray[np.float64], low: float, high: float
) -> int | None:
    room = np.minimum(share - low, high - share)
    inside = room >= MARGIN * (high - low)
    if not inside.any():
        return None
    best = np.argmax(np.where(inside, room / size, -1))
    # ONNX Runtime fuses an activation with the node before it, so of equal cuts the last is the cheapest.
    near = np.flatnonzero((share >= share[best]) & (share <= share[best] + SLIDE * (high - low)))
    return int(near[size[near] == size[near].min()][-1])

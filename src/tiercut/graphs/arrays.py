"""Lists of lists as flat arrays, which compiled code can read."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


def group_by(keys: Ints, values: Ints, count: int) -> tuple[Ints, Ints]:
    """Return `start` and `grouped`: the values of key k, rising, are `grouped[start[k] : start[k + 1]]`."""
    packed = np.sort(keys << 32 | values)
    return packed.searchsorted(np.arange(count + 1) << 32), packed & 0xFFFFFFFF


def distinct_pairs(first: Ints, second: Ints) -> tuple[Ints, Ints]:
    """Each pair once, where it first stands."""
    kept = np.sort(np.unique(first << 32 | second, return_index=True)[1])
    return first[kept], second[kept]


def owners(start: Ints) -> Ints:
    """For each entry of a list that `start` divides by task, its task."""
    return np.repeat(np.arange(len(start) - 1), start[1:] - start[:-1])

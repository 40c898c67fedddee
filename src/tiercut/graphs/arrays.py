"""Lists of lists as flat arrays, which compiled code can read."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Function = TypeVar("Function", bound=Callable[..., Any])


def borrowing(function: Function) -> Function:
    """As `tiercut.compiled.compilable`, for a function that makes no array.

    Numba then neither copies the arguments' tuples nor counts references to their arrays. Each would cost
    more than a short step does.
    """
    return cast(Function, register_jitable(error_model="numpy", _nrt=False, forceinline=True)(function))


def group_by(keys: Ints, values: Ints, count: int) -> tuple[Ints, Ints]:
    """Return `start` and `grouped`: the values of key k, rising, are `grouped[start[k] : start[k + 1]]`."""
    packed = np.sort(keys << 32 | values)
    return packed.searchsorted(np.arange(count + 1) << 32), packed & 0xFFFFFFFF


def owners(start: Ints) -> Ints:
    """For each entry of a list that `start` divides by task, its task."""
    return np.repeat(np.arange(len(start) - 1), start[1:] - start[:-1])

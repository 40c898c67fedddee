"""The policy's state lies in NumPy records, which a kernel passes around as one pointer."""

from typing import Any, TypeAlias, cast

import numpy as np
from numba.extending import register_jitable

from tiercut.compiled import Function

Record: TypeAlias = Any  # `record.field` reads alike in Python and in kernels
Floats: TypeAlias = Any


def record_type(*numbers: str, **others: Any) -> np.dtype[Any]:
    """Fields named by position are floats. The others give a type, or the shape of an array of floats."""
    shaped = [
        (name, np.float64, kind) if isinstance(kind, tuple) else (name, kind) for name, kind in others.items()
    ]
    return np.dtype([*((name, np.float64) for name in numbers), *shaped], align=True)


def blank(kind: np.dtype[Any], count: int = 1) -> np.recarray[Any, Any]:
    return np.zeros(count, kind).view(np.recarray)


def part(function: Function) -> Function:
    """As `compilable`, but never inlined by force: that would multiply the time to compile."""
    options = {"_nrt": False, "forceinline": False, "no_cfunc_wrapper": True}
    return cast(Function, register_jitable(error_model="numpy", **options)(function))

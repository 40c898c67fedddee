"""The policy's state lies in NumPy records, which compiled code passes around as one pointer."""

from typing import Any, TypeAlias

import numpy as np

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

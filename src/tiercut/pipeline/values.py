"""The values that tasks pass to one another. Each task gets a copy of its own, as it would over the wire."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_DEPTH = 32
SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
CONTAINERS = (list, tuple, dict)
PLAIN = "NumPy arrays, None, numbers, str, bytes, and plain lists, tuples and dicts of those"

_WORD_BYTES = 8


class Unsendable(Exception):
    """The message says what the value is or holds, and completes "it ..."."""


def copy_of(value: Any) -> Any:
    """What could not be sent is shared: it passes only between tasks that stay on one side."""
    try:
        return _copy(value, 0)
    except Unsendable:
        return value


def _copy(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind is np.ndarray:
        return value.copy()
    if kind not in CONTAINERS:
        return value
    _check_depth(depth)
    if kind is dict:
        return {key: _copy(item, depth + 1) for key, item in value.items()}
    return kind([item if type(item) in SCALARS else _copy(item, depth + 1) for item in value])


def _check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise Unsendable(f"is nested more than {MAX_DEPTH} deep")


def size_bytes(value: Any, depth: int = 0) -> int:
    """About what the value takes unpacked. Raises `Unsendable` unless it would arrive as it is."""
    kind = type(value)
    if kind in SCALARS:
        return _WORD_BYTES + (len(value) if kind in (str, bytes) else 0)
    if kind is np.ndarray or isinstance(value, np.generic):
        return _WORD_BYTES + _array_bytes(np.asarray(value))
    if kind not in CONTAINERS:
        raise Unsendable(f"{'holds an item' if depth else 'is'} of type {kind.__name__}")
    _check_depth(depth)
    items = [*value, *value.values()] if kind is dict else value
    return _WORD_BYTES + sum(size_bytes(item, depth + 1) for item in items)


def cannot_be_plain(annotation: Any) -> bool:
    """Whether no value of this annotated class could be sent."""
    if not isinstance(annotation, type) or annotation is Any:
        return False
    try:
        fits = any(issubclass(kind, annotation) for kind in (*SCALARS, *CONTAINERS, np.ndarray))
    except TypeError:  # a TypedDict or a Protocol
        return False
    return not (fits or issubclass(annotation, np.generic))


def _array_bytes(array: NDArray[Any]) -> int:
    if array.dtype.kind == "O" and all(type(item) is str for item in array.flat):
        return array.nbytes + sum(map(len, array.flat))
    if array.dtype.kind not in "biufcSUMm" or array.dtype.type in (np.longdouble, np.clongdouble):
        raise Unsendable(f"holds an array of {array.dtype}")
    return array.nbytes

"""What is kept from one run to the next: how the links behave, and what each cut really sends.

Speeds and the budget are not. A new run has a new profile, and its own allowance of misses.
Arrays are known by name, so a later release can read those that it still uses.
"""

from collections.abc import Iterator

import numpy as np

from tiercut.errors import InputError
from tiercut.files.archives import Arrays
from tiercut.policies.adaptive.links import NEVER
from tiercut.policies.adaptive.rates import BINS
from tiercut.policies.adaptive.records import Floats, Record

KEPT = ("edge_link", "cloud_link")
CHANCES = ("long_run", "weights", "errors")  # each adds up to 1 along its last axis


def learned_arrays(memory: Record, sizes: Floats) -> Arrays:
    return {name: np.array(values) for name, values in _kept(memory, sizes)}


def restore(memory: Record, sizes: Floats, learned: Arrays) -> None:
    sizes = sizes[:, : learned["sizes"].shape[-1]]  # the file may know fewer encodings
    for name, values in _kept(memory, sizes):
        if not _is_sound(name.rpartition(".")[2], learned[name], values.shape):
            raise InputError(f"its array {name} is damaged. Delete the file to start afresh.")
        values[...] = learned[name]
    memory.edge_link.age = memory.cloud_link.age = NEVER


def _kept(memory: Record, sizes: Floats) -> Iterator[tuple[str, Floats]]:
    yield "sizes", sizes
    for name in KEPT:
        yield from _leaves(name, np.asarray(memory)[name])


def _leaves(name: str, values: Floats) -> Iterator[tuple[str, Floats]]:
    if values.dtype.names is None:
        yield name, values
    for field in values.dtype.names or ():
        yield from _leaves(f"{name}.{field}", values[field])


def _is_sound(field: str, values: Floats, shape: tuple[int, ...]) -> bool:
    """Kernels check no index, so nothing may get in that could lead one astray."""
    if values.shape != shape or values.dtype != np.float64:
        return False
    low, high = {"bias": (-BINS, BINS), "last": (0, BINS - 1), "sigma": (0.01, BINS)}.get(field, (0, 1e15))
    adds_up = field not in CHANCES or np.allclose(values.sum(axis=-1), 1, atol=1e-3)
    return bool(adds_up and np.all((low <= values) & (values <= high)))

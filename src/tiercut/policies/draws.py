"""Random numbers that are a function of a key and a count, so that they need no state and no order."""

import math

import numpy as np

from tiercut.compiled import compilable, kernel
from tiercut.errors import InputError


def key_of(seed: int, stream: int) -> int:
    """The key of one of a seed's independent streams."""
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    return int(np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64)[0] >> 1)


@kernel
def uniform(key: int, count: int) -> float:
    """In [0, 1). SplitMix64 (Steele et al., 2014); a kernel, as Python's integers do not wrap around."""
    mixed = np.uint64(key) + np.uint64(count) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53)


@compilable
def exponential(key: int, count: int) -> float:
    return -math.log(1.0 - uniform(key, count))


@compilable
def log_normal(key: int, count: int, sigma: float) -> float:
    """With a median of 1, by Box and Muller's method. It takes the draws `count` and `count + 1`."""
    if sigma == 0:
        return 1.0
    normal = math.sqrt(2 * exponential(key, count)) * math.cos(2 * math.pi * uniform(key, count + 1))
    return math.exp(sigma * normal)

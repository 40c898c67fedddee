"""A short trace drawn out for training, so that an agent cannot learn it by heart (Appendix B.1)."""

import math

import numpy as np

from tiercut.traces import Trace

NOISE = 0.1
MAX_STEPS = 2_000_000  # after these the replay loops, so that memory does not grow with a run's length


def replayed(trace: Trace, duration_s: float, rng: np.random.Generator) -> Trace:
    """Each pass gets a random shift, noise and maybe a reversal. Neighbours stay neighbours."""
    steps = len(trace.mbps)
    passes = max(min(math.ceil(duration_s / trace.duration_s), MAX_STEPS // steps), 1)
    shifts, directions = rng.integers(steps, size=(passes, 1)), rng.choice([1, -1], (passes, 1))
    order = (shifts + directions * np.arange(steps)).ravel()
    mbps = trace.mbps.take(order, mode="wrap") * rng.uniform(1 - NOISE, 1 + NOISE, len(order))
    ends_s = np.diff(trace.times_s).take(order, mode="wrap").cumsum()
    return Trace(np.append(0.0, ends_s), mbps, trace.name)

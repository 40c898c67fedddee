"""The built-in traces."""

import numpy as np

from tiercut.traces.trace import Trace

BUILT_IN = {"wifi": 67.0, "5g": 50.0}


def synthetic_trace(name: str, seed: int = 0) -> Trace:
    mbps = np.random.default_rng(seed).gamma(6, BUILT_IN[name] / 6, 3600)
    return Trace.from_samples(mbps, name=f"{name} (synthetic)")

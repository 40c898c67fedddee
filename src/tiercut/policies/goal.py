"""What the user wants of each frame."""

import math
from typing import NamedTuple

from tiercut.arguments import LIST, NUMBER
from tiercut.errors import InputError

MISS_ALLOWANCE = 3  # within budget means misses <= miss_budget * frames + MISS_ALLOWANCE


class Weights(NamedTuple):
    """The terms of the eyewear paper's cost (Eq. 14), which its agents minimise. Default: a full battery."""

    miss: float = 0.93
    device: float = 0.03
    edge: float = 0.02
    bytes: float = 0.0
    switch: float = 0.02


FULL_BATTERY = Weights()
LOW_BATTERY = Weights(miss=0.40, device=0.50, edge=0.05, bytes=0.03, switch=0.02)
RECHARGED = Weights(miss=0.86, device=0.07, edge=0.02, bytes=0.03, switch=0.02)


class Goal(NamedTuple):
    deadline_ms: float = math.inf
    miss_budget: float = 0.01
    saves_energy: bool = False  # else the least latency
    weights: Weights = FULL_BATTERY


def make_goal(
    deadline_ms: float | None = None,
    miss_budget: float = 0.01,
    objective: str | None = None,
    weights: Weights = FULL_BATTERY,
) -> Goal:
    """Check what a user gave. All numbers become floats, so that one compiled kernel serves every goal."""
    NUMBER.or_none.require(deadline_ms=deadline_ms)
    NUMBER.require(miss_budget=miss_budget)
    LIST.require(weights=weights)
    if deadline_ms is not None and not deadline_ms > 0:
        raise InputError(f"The deadline must be above 0 ms, not {deadline_ms}.")
    if not 0 <= miss_budget <= 1:
        raise InputError(f"The miss budget is a share from 0 to 1, such as 0.01 for 1%, not {miss_budget}.")
    if objective not in (None, "energy", "latency"):
        raise InputError(f"The objective is 'energy' or 'latency', not {objective!r}.")
    if not all(0 <= weight < math.inf for weight in weights):
        raise InputError(f"Weights must be 0 or more, not {tuple(weights)}.")
    saves_energy = objective == "energy" if objective else deadline_ms is not None
    weights = Weights(*map(float, weights))
    return Goal(float(deadline_ms or math.inf), float(miss_budget), saves_energy, weights)

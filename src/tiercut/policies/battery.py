"""Weights that follow the battery, as in the eyewear paper's Algorithm 2."""

from tiercut.arguments import NUMBER
from tiercut.errors import InputError
from tiercut.policies.goal import FULL_BATTERY, LOW_BATTERY, RECHARGED, Weights

LOW_BELOW = 0.3
FULL_FROM = 0.7


def weights_for_battery(level: float) -> Weights:
    """One of the paper's three sets. A smooth change would make an agent start learning anew every frame."""
    NUMBER.require(battery=level)
    if not 0 <= level <= 1:
        raise InputError(f"The battery level is a share from 0 to 1, such as 0.25 for 25%, not {level}.")
    return LOW_BATTERY if level < LOW_BELOW else RECHARGED if level < FULL_FROM else FULL_BATTERY

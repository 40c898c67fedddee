"""What it costs to send a frame that reviews will watch, beyond what it would if they could never err.

A review starts races that turn out needless, gives up transfers that would have made it, and takes small
risks. What all that adds is learned from the frames themselves, by how likely each was to be late.
"""

import numpy as np

from tiercut.compiled import outlined
from tiercut.policies.adaptive.records import Record, record_type

LATE_CHANCES = np.array([0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9])  # the bounds between classes
CLASSES = len(LATE_CHANCES) + 1
UNWATCHED = -1  # the class of a frame that no review can save
# As shares of an all-local frame's cost. Low, so that each class gets tried.
FIRST_EXTRAS = np.array([0.01, 0.02, 0.04, 0.06, 0.08, 0.08, 0.06, 0.03])
FIRST_COUNT = 8.0
KEPT_A_FRAME = 0.997

HEDGING = record_type(counts=(CLASSES,), sums=(CLASSES,))


@outlined
def class_of(late_chance: float) -> int:
    found = 0
    for bound in LATE_CHANCES:
        found += late_chance > bound
    return found


@outlined
def hedging_cost(hedging: Record, late_class: int) -> float:
    total = hedging.sums[late_class] + FIRST_COUNT * FIRST_EXTRAS[late_class]
    return max(float(total / (hedging.counts[late_class] + FIRST_COUNT)), 0.0)


@outlined
def learn_hedging(hedging: Record, late_class: int, extra_cost: float) -> None:
    for each in range(CLASSES):
        seen = each == late_class
        hedging.counts[each] = KEPT_A_FRAME * hedging.counts[each] + seen
        hedging.sums[each] = KEPT_A_FRAME * hedging.sums[each] + (extra_cost if seen else 1e-30)

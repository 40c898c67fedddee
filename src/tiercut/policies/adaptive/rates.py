"""A belief about a link: the chance of each rate on a logarithmic grid, and what follows for a transfer."""

import math

import numpy as np

from tiercut.compiled import outlined
from tiercut.policies.adaptive.records import Floats, Record, record_type

BINS = 160
BIN_WIDTH = 0.1  # in the logarithm: neighbours are 10% apart
DEAD_MBPS = 0.005  # bin 0; the last is 40 Gbit/s
MS_A_BIT = 1e-3 / (DEAD_MBPS * np.exp(BIN_WIDTH * np.arange(BINS)))

# Running sums of a belief. Entry k counts the bins below k, and from k up.
OUTLOOK = record_type(chance_below=(BINS + 1,), ms_a_bit_above=(BINS + 1,))


@outlined
def place_of(mbps: float) -> float:
    """Where a rate lies on the grid. Bin k has its middle at k."""
    if not mbps > DEAD_MBPS:
        return 0.0
    place = math.log(mbps / DEAD_MBPS) / BIN_WIDTH
    return place if place < BINS - 1.0 else BINS - 1.0


@outlined
def sum_up(belief: Floats, outlook: Record) -> None:
    below, above = outlook.chance_below, outlook.ms_a_bit_above
    for k in range(len(belief)):
        mirrored = BINS - 1 - k
        below[k + 1] = below[k] + belief[k]
        above[mirrored] = above[mirrored + 1] + belief[mirrored] * MS_A_BIT[mirrored]


@outlined
def bin_at(belief: Floats, chance: float) -> int:
    """The quantile: the rate is this low, or lower, with the given chance."""
    for k in range(len(belief)):
        chance -= belief[k]
        if chance <= 0:
            return k
    return BINS - 1


@outlined
def transfer(outlook: Record, bits: float, limit_ms: float) -> tuple[float, float]:
    """The chance that `bits` take longer than the limit, and the mean of the shorter of the two times."""
    if limit_ms <= 0:
        return 1.0, limit_ms
    if bits <= 0:
        return 0.0, 0.0
    place = place_of(bits / limit_ms * 1e-3) + 0.5
    k = int(place)
    below, above, share = outlook.chance_below, outlook.ms_a_bit_above, place - k
    late = below[k] + share * (below[k + 1] - below[k])
    return late, late * limit_ms + bits * (above[k] + share * (above[k + 1] - above[k]))


@outlined
def blend(chances: Floats, others: Floats, share: float, even: float) -> None:
    """Replace a share of `chances` by `others`, and add `even` to each."""
    for k in range(len(chances)):
        chances[k] = (1 - share) * chances[k] + share * others[k] + even


@outlined
def fade_in(chances: Floats, middle: int, reach: int, gain: float) -> None:
    """Move a share `gain` of all chance to the bins within `reach` of `middle`."""
    for k in range(len(chances)):
        # The floor keeps a long-faded chance from becoming a denormal number, which is slow.
        chances[k] = chances[k] * (1 - gain) + 1e-30
    for k in range(middle - reach, middle + reach + 1):
        inside = k if 0 <= k < len(chances) else middle
        chances[inside] += gain / (2 * reach + 1)

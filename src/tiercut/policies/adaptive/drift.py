"""Follows a time as it drifts from the profile's: a device heats up, a worker gets busy.

One surprise is a hiccup and only widens the spread. Two alike are a new level, taken at once.
"""

from tiercut.compiled import outlined
from tiercut.policies.adaptive.records import Record, record_type

LEVEL_GAIN, SPREAD_GAIN = 0.1, 0.04
SURPRISE_SPREADS = 3.0
STALE_FRAMES = 20
RECOVERY = 0.002  # a frame: a slowness that is no longer seen is slowly forgotten

DRIFT = record_type(
    "level",
    "spread",  # the mean distance of a time from the level
    "surprise",  # the last observation's, or 0
    "age",  # frames since then
)


@outlined
def follow(drift: Record, observed: float, least_spread: float) -> None:
    off = observed - drift.level
    limit = SURPRISE_SPREADS * (drift.spread + least_spread)
    surprised = abs(off) > limit
    if surprised and off * drift.surprise > 0:
        step = off if abs(off) < abs(drift.surprise) else drift.surprise
    elif surprised:
        step = off if off < 0 and drift.age > STALE_FRAMES else 0.0  # no hiccup makes work quicker
    else:
        step = LEVEL_GAIN * off
    drift.level += step
    drift.spread += SPREAD_GAIN * ((3 * limit if abs(off) > 3 * limit else abs(off)) - drift.spread)
    drift.surprise, drift.age = off - step if surprised else 0.0, 0.0


@outlined
def pass_over(drift: Record, profiled: float) -> None:
    """A frame showed nothing of this time."""
    drift.age += 1
    if drift.age > STALE_FRAMES and drift.level > profiled + 1e-9:
        drift.level += RECOVERY * (profiled - drift.level)

"""All that is known of one link, and the belief about its rate that follows."""

import math

import numpy as np

from tiercut.policies.adaptive.cues import CUE, FORECASTS, NO_OUTCOME, sharpen, start_cue
from tiercut.policies.adaptive.rates import BINS, bin_at, fade_in, place_of
from tiercut.policies.adaptive.records import Record, part, record_type

LONG_RUN_MEMORY = 300  # readings
DOUBT = 0.003  # the chance that the rate is anything at all
KEPT_A_FRAME = 0.9  # how much of what the last reading said is left after a frame without one
NEVER = 1e4  # the age of a link that has not been read

LINK = record_type(
    "last",  # place on the grid
    "age",  # frames without a reading since
    "count",
    long_run=(BINS,),
    last_cue=CUE,
    probe_cue=CUE,
    transfer_cues=np.dtype((CUE, 2)),  # in the first half of a transfer, and in the second
)
BELIEF = record_type(chances=(BINS,), forecasts=(FORECASTS, BINS))


def start_link(link: Record) -> None:
    link.age = NEVER
    link.long_run[:] = 1 / BINS
    for cue in (link.last_cue, link.probe_cue, *link.transfer_cues):
        start_cue(cue)


@part
def believe(link: Record, probed_mbps: float, belief: Record, outcome: float) -> None:
    """The belief as a frame is sent. Given the rate that the frame then got, the cues learn from it."""
    chances, long_run, kept = belief.chances, link.long_run, KEPT_A_FRAME**link.age
    for k in range(BINS):
        chances[k] = (1 - DOUBT) * long_run[k] + DOUBT / BINS
    sharpen(link.last_cue, link.last, chances, belief.forecasts, outcome if link.age == 0 else NO_OUTCOME)
    for k in range(BINS):
        chances[k] = kept * chances[k] + (1 - kept) * ((1 - DOUBT) * long_run[k] + DOUBT / BINS)
    if not math.isnan(probed_mbps):
        sharpen(link.probe_cue, place_of(probed_mbps), chances, belief.forecasts, outcome)


@part
def learn_link(link: Record, probed_mbps: float, got_mbps: float, belief: Record) -> None:
    """Either rate may be NaN. Leaves the belief that the frame was sent with."""
    if math.isnan(got_mbps) and math.isnan(probed_mbps):
        link.age += 1
        return
    outcome = NO_OUTCOME if math.isnan(got_mbps) else place_of(got_mbps)
    believe(link, probed_mbps, belief, outcome)
    place = outcome if outcome >= 0 else float(bin_at(belief.chances, 0.5))
    link.count += link.count < LONG_RUN_MEMORY
    reach = int(abs(place - link.last) / 4) if link.count > 1 else 4
    fade_in(link.long_run, int(place + 0.5), reach, 1 / (link.count + 1))
    link.last, link.age = place, 0.0

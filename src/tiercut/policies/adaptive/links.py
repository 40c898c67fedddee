"""All that is known of one link, and the belief about its rate that follows."""

import math

import numpy as np

from tiercut.compiled import outlined
from tiercut.policies.adaptive.cues import CUE, sharpen, start_cue, teach
from tiercut.policies.adaptive.rates import BINS, bin_at, blend, fade_in, place_of
from tiercut.policies.adaptive.records import Record, record_type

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


def start_link(link: Record) -> None:
    link.age = NEVER
    link.long_run[:] = 1 / BINS
    for cue in (link.last_cue, link.probe_cue, *link.transfer_cues):
        start_cue(cue)


@outlined
def believe(link: Record, probed_mbps: float, belief: Record) -> None:
    """The belief as a frame is sent."""
    blend(belief.chances, link.long_run, 1.0, DOUBT / BINS)
    sharpen(belief, link.last_cue, link.last)
    _fade(link, belief)
    if not math.isnan(probed_mbps):
        sharpen(belief, link.probe_cue, place_of(probed_mbps))


@outlined
def _fade(link: Record, belief: Record) -> None:
    faded = 1 - KEPT_A_FRAME**link.age
    blend(belief.chances, link.long_run, faded, faded * DOUBT / BINS)


@outlined
def learn_link(link: Record, probed_mbps: float, got_mbps: float, belief: Record) -> None:
    """Retrace `believe`, and teach each cue what followed it. Either rate may be NaN."""
    sent, probed, outcome = not math.isnan(got_mbps), not math.isnan(probed_mbps), place_of(got_mbps)
    if not (sent or probed):
        link.age += 1
        return
    blend(belief.chances, link.long_run, 1.0, DOUBT / BINS)
    sharpen(belief, link.last_cue, link.last)
    if sent and link.age == 0:
        teach(link.last_cue, belief, outcome)
    _fade(link, belief)
    if probed:
        sharpen(belief, link.probe_cue, place_of(probed_mbps))
    if probed and sent:
        teach(link.probe_cue, belief, outcome)
    note_rate(link, outcome if sent else float(bin_at(belief.chances, 0.5)))


@outlined
def note_rate(link: Record, place: float) -> None:
    link.count += link.count < LONG_RUN_MEMORY
    reach = int(abs(place - link.last) / 4) if link.count > 1 else 4
    fade_in(link.long_run, int(place + 0.5), reach, 1 / (link.count + 1))
    link.last, link.age = place, 0.0

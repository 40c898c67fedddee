"""What the policy remembers between frames, and the desk on which its compiled steps work out each one."""

from typing import NamedTuple

import numpy as np

from tiercut.policies.adaptive.budget import BUDGET
from tiercut.policies.adaptive.cues import BELIEF
from tiercut.policies.adaptive.drift import DRIFT
from tiercut.policies.adaptive.hedging import CLASSES, HEDGING
from tiercut.policies.adaptive.links import LINK
from tiercut.policies.adaptive.rates import OUTLOOK
from tiercut.policies.adaptive.records import Floats, Record, record_type
from tiercut.profiles.actions import Actions

# Time beyond the edge link is uncertain too. It is priced at these levels of luck, from good to bad.
LUCK_CHANCES = np.array([0.5, 0.3, 0.14, 0.045, 0.012, 0.003])
LUCKS = len(LUCK_CHANCES)
WORSE_LUCK = 1 - np.cumsum(LUCK_CHANCES) + LUCK_CHANCES / 2  # the chance of worse than a level's middle
LUCK_SPREADS = -np.log(2 * WORSE_LUCK)  # an exponential tail

TRIAL = record_type("idle", "patience")  # frames since a tier was last used, and until it is tried again

MEMORY = record_type(
    "stall_share",  # of the frames that were delivered and then waited long for their answer
    hedging=HEDGING,
    edge_link=LINK,
    cloud_link=LINK,
    device_whole=DRIFT,  # these five as multiples of the profile's time
    device_part=DRIFT,  # some of its blocks, which may run chained
    edge=DRIFT,
    cloud=DRIFT,
    handling=DRIFT,
    reply=DRIFT,  # these two in ms on top of it
    probe=DRIFT,
)

RUN = record_type(
    # Fixed at the start.
    "edge_weight",
    "switch_cost",
    "energy_follows_time",
    # Of this run alone.
    "regret",  # what keeping the current action has cost
    "hopeless_frames",
    "hopeless_deadline_ms",
    probes=np.bool_,
    current=np.int64,
    budget=BUDGET,
    edge_trial=TRIAL,
    cloud_trial=TRIAL,
)

# The prices and speeds that hold for one frame.
TERMS = record_type(
    "deadline_ms",  # or, without one, when a frame is taken back
    "per_j",
    "per_ms",
    "per_miss",
    "loss_chance",  # that no answer comes, however good the link
    "scale",
    "device_pace",
    "edge_pace",
    "cloud_pace",
    "handling_pace",
    "reply_ms",
    "bits_factor",
    "safe_spreads",  # a frame is taken back in time for a rescue that takes so many spreads longer
    cloud_ms_a_bit=(LUCKS,),
    hedging_costs=(CLASSES,),
)

# An action under this frame's terms.
OFFER = record_type(
    "ready_ms",  # the device's own part
    "device_cost",
    "ready_cost",  # with the edge's energy
    "bits",
    "rtt_ms",
    "radio_watts",
    "rescue_ms",
    "rescue_j",
    "jitter",  # the spread of the device's time, as a share of it
    "stall_share",
    "stall_ms",
    "loss_chance",
    "patience_ms",  # the edge's, with the cloud
    "mean_tail_ms",
    row=np.int64,
    delivered=np.bool_,  # then its bits are only the answer's
    tail_ms=(LUCKS,),  # from the last bit sent to the answer
)

DESK = record_type(offer_count=np.int64, terms=TERMS, belief=BELIEF, guess=BELIEF, outlook=OUTLOOK)


class State(NamedTuple):
    actions: Actions
    has_cloud: bool
    sizes: Floats  # bytes sent over bytes profiled, by cut and encoding
    memory: Record  # these four are arrays of one record
    run: Record
    desk: Record
    chosen: Record
    notes: Record
    offers: Record

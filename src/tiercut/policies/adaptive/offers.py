"""The actions worth pricing in this frame, with all that does not depend on the edge link's rate.

Actions that send the same bytes from the device differ only in the route beyond. Two of them are
offered: all the rest on the edge, and the best route through the cloud.
"""

import math

from tiercut.compiled import outlined
from tiercut.policies.adaptive.records import Record
from tiercut.policies.adaptive.state import LUCK_CHANCES, LUCK_SPREADS, LUCKS
from tiercut.policies.adaptive.terms import LEAST_JITTER, device_joules
from tiercut.profiles.actions import Action, Actions
from tiercut.profiles.price import handling_ms
from tiercut.profiles.probe import PROBE_SEND_MS
from tiercut.wire.encodings import Encoding

ENCODINGS = len(Encoding)
USUAL_LUCK, POOR_LUCK = 1, 2
STALL = 0.15  # of the deadline: an answer that is so much later than expected has stalled
PATIENCE = 1.5  # the edge waits for the cloud at least so many times as long as it takes with poor luck


def offer_slots(actions: Actions) -> int:
    return 2 * ENCODINGS * (int(actions.device_cut[-1]) + 1)


@outlined
def pick_rows(actions: Actions, run: Record, terms: Record, offers: Record) -> int:
    """Put the rows to offer into the first `offers`, and count them. All-local comes last."""
    for slot in range(len(offers)):
        offers[slot].row, offers[slot].ready_cost = -1, math.inf
    for row in range(len(actions)):
        action = actions[row]
        offer = offers[2 * (action.device_cut * ENCODINGS + action.edge_encoding) + action.uses_cloud]
        cost = _route_cost(action, run, terms)
        if offer.row < 0 or cost < offer.ready_cost:
            offer.row, offer.ready_cost = row, cost
    count = 0
    for slot in range(len(offers)):
        if offers[slot].row >= 0:
            offers[count].row = offers[slot].row
            count += 1
    return count


@outlined
def _route_cost(action: Action, run: Record, terms: Record) -> float:
    route_ms = _at_edge_ms(action, terms) + _cloud_trip_ms(action, terms, POOR_LUCK)
    # Time counts in full here: whatever is gained beyond the edge is left over for the edge link.
    return float(route_ms / terms.deadline_ms + run.edge_weight * terms.per_j * _edge_j(action, terms))


@outlined
def _at_edge_ms(action: Action, terms: Record) -> float:
    packing_ms = action.edge_unpack_ms + action.edge_pack_ms + action.reply_handling_ms
    return float(terms.scale * (action.edge_ms * terms.edge_pace + packing_ms * terms.handling_pace))


@outlined
def _cloud_link_ms(action: Action, terms: Record, luck: int) -> float:
    bits = action.cloud_link_bits + action.reply_bits if action.uses_cloud else 0.0
    return float(terms.scale * bits * terms.cloud_ms_a_bit[luck])


@outlined
def _cloud_trip_ms(action: Action, terms: Record, luck: int) -> float:
    busy_ms = action.cloud_ms * terms.cloud_pace + action.cloud_unpack_ms * terms.handling_pace
    return float(_cloud_link_ms(action, terms, luck) + action.cloud_rtt_ms + terms.scale * busy_ms)


@outlined
def _edge_j(action: Action, terms: Record) -> float:
    on_link_ms = _cloud_link_ms(action, terms, USUAL_LUCK)
    return float(terms.scale * action.edge_compute_j + action.edge_radio_watts * on_link_ms * 1e-3)


@outlined
def make_offer(
    action: Action, memory: Record, run: Record, terms: Record, size: float, offer: Record
) -> None:
    """`size` is how many times the profile's bytes this action has been sending."""
    scale, pace, spread = terms.scale, memory.device_whole.level, memory.device_whole.spread
    if runs_in_parts(action):  # which are neither quicker nor steadier than the whole
        pace, spread = max(pace, memory.device_part.level), max(spread, memory.device_part.spread)
    offer.ready_ms = scale * (action.device_ms * pace + action.device_pack_ms * terms.handling_pace)
    offer.jitter = spread / pace + LEAST_JITTER
    offer.device_cost = terms.per_j * device_joules(run, terms, action.device_compute_j)
    offer.ready_cost = offer.device_cost + terms.per_j * run.edge_weight * _edge_j(action, terms)
    offer.bits = scale * (action.edge_link_bits * size + action.reply_bits) * terms.bits_factor
    offer.rtt_ms, offer.radio_watts = action.edge_rtt_ms, action.device_radio_watts
    offer.rescue_ms = scale * action.device_rescue_ms * pace
    offer.rescue_j = device_joules(run, terms, action.device_rescue_j)
    offer.stall_share, offer.stall_ms = memory.stall_share, STALL * terms.deadline_ms
    offer.patience_ms, offer.loss_chance, offer.delivered = math.inf, terms.loss_chance, False
    _set_tail(action, memory, terms, offer)


@outlined
def _set_tail(action: Action, memory: Record, terms: Record, offer: Record) -> None:
    usual_ms = _at_edge_ms(action, terms) + action.edge_rtt_ms + terms.reply_ms
    spread_ms = _spread_ms(action, memory, terms)
    edge_rescue_ms = terms.scale * action.edge_rescue_ms * terms.edge_pace
    if action.uses_cloud:
        offer.patience_ms = _patience_ms(action, memory, terms, edge_rescue_ms)
    offer.mean_tail_ms = 0.0
    for luck in range(LUCKS):
        trip_ms = _cloud_trip_ms(action, terms, luck)
        if _cloud_link_ms(action, terms, luck) > offer.patience_ms:
            trip_ms = action.cloud_rtt_ms + PROBE_SEND_MS + edge_rescue_ms
        offer.tail_ms[luck] = max(usual_ms + trip_ms + LUCK_SPREADS[luck] * spread_ms, 0.0)
        offer.mean_tail_ms += LUCK_CHANCES[luck] * offer.tail_ms[luck]


@outlined
def _patience_ms(action: Action, memory: Record, terms: Record, edge_rescue_ms: float) -> float:
    """The edge gives up on the cloud only if that is unusually slow, and slower than the edge would be."""
    sending_ms = _cloud_link_ms(action, terms, POOR_LUCK)
    waiting_ms = _cloud_trip_ms(action, terms, POOR_LUCK) - sending_ms
    hiccup_ms = LUCK_SPREADS[LUCKS - 1] * terms.scale * action.cloud_ms * memory.cloud.spread
    return float(max(PATIENCE * max(sending_ms, waiting_ms + hiccup_ms), edge_rescue_ms - waiting_ms))


@outlined
def _spread_ms(action: Action, memory: Record, terms: Record) -> float:
    device = action.device_ms * (memory.device_part.spread + LEAST_JITTER)
    edge = action.edge_ms * (memory.edge.spread + LEAST_JITTER)
    cloud, handling = action.cloud_ms * memory.cloud.spread, handling_ms(action) * memory.handling.spread
    squares = device * device + edge * edge + cloud * cloud + handling * handling
    return math.sqrt(squares * terms.scale * terms.scale + memory.reply.spread * memory.reply.spread)


@outlined
def runs_in_parts(action: Action) -> bool:
    return bool(action.uses_edge and action.device_cut > 0)

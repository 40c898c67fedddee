"""Finding the cheapest offer."""

import math

from tiercut.compiled import outlined
from tiercut.policies.adaptive.links import believe
from tiercut.policies.adaptive.offers import make_offer, pick_rows
from tiercut.policies.adaptive.pricing import price
from tiercut.policies.adaptive.rates import sum_up, transfer
from tiercut.policies.adaptive.records import Record
from tiercut.policies.adaptive.state import State
from tiercut.policies.adaptive.terms import set_cloud_terms, set_terms
from tiercut.policies.contract import Situation


@outlined
def prepare(state: State, situation: Situation) -> None:
    """Put this frame's terms and the belief about the edge link on the desk."""
    memory, desk = state.memory[0], state.desk[0]
    set_terms(memory, state.run[0], desk, state.actions[len(state.actions) - 1], situation)
    if state.has_cloud:
        set_cloud_terms(memory, desk, situation.probed_cloud_mbps)
    believe(memory.edge_link, situation.probed_edge_mbps, desk.belief)
    sum_up(desk.belief.chances, desk.outlook)


@outlined
def list_offers(state: State) -> None:
    desk = state.desk[0]
    desk.offer_count = pick_rows(state.actions, state.run[0], desk.terms, state.offers)
    for slot in range(desk.offer_count):
        offer_of(state, state.offers[slot].row, state.offers[slot])


@outlined
def offer_of(state: State, row: int, offer: Record) -> None:
    action = state.actions[row]
    size = state.sizes[action.device_cut, action.edge_encoding]
    offer.row = row
    make_offer(action, state.memory[0], state.run[0], state.desk[0].terms, size, offer)


@outlined
def cheapest(offers: Record, desk: Record, elapsed_ms: float) -> tuple[int, float]:
    """The slot of the cheapest offer, and its cost. Most are ruled out by what they cost at the least."""
    terms, outlook, best, least = desk.terms, desk.outlook, 0, math.inf
    for turn in range(desk.offer_count):
        slot = turn - 1 if turn else desk.offer_count - 1  # all-local first: it sets a bar at once
        offer = offers[slot]
        if offer.ready_cost < least and _cost_floor(offer, terms, outlook, elapsed_ms) < least:
            cost = price(offer, terms, outlook, elapsed_ms).cost
            if cost < least:
                best, least = slot, cost
    return best, least


@outlined
def _cost_floor(offer: Record, terms: Record, outlook: Record, elapsed_ms: float) -> float:
    """If the device knew the rate, it would either send all the bits or do the rest itself."""
    start_ms, tail_ms = elapsed_ms + offer.ready_ms, offer.tail_ms[0]
    here = terms.per_j * offer.rescue_j + terms.per_ms * offer.rescue_ms
    per_link_ms = terms.per_j * offer.radio_watts * 1e-3 + terms.per_ms
    on_link_ms = transfer(outlook, offer.bits, (here - terms.per_ms * tail_ms) / per_link_ms)[1]
    return float(offer.ready_cost + terms.per_ms * (start_ms + tail_ms) + per_link_ms * on_link_ms)

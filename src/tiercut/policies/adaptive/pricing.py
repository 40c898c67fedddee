"""The expected cost of a whole frame."""

import math

from tiercut.compiled import outlined
from tiercut.policies.adaptive.costs import (
    Guard,
    answer_by,
    best_guard,
    device_late,
    first_reading_ms,
    last_safe_ms,
)
from tiercut.policies.adaptive.hedging import class_of
from tiercut.policies.adaptive.offers import USUAL_LUCK
from tiercut.policies.adaptive.rates import transfer
from tiercut.policies.adaptive.records import Record


@outlined
def price(offer: Record, terms: Record, outlook: Record, elapsed_ms: float) -> Guard:
    start_ms = elapsed_ms + offer.ready_ms
    late_here = device_late(offer, terms, elapsed_ms, offer.ready_ms + offer.rescue_ms)
    if offer.rescue_ms == 0 and offer.bits == 0:
        cost = offer.ready_cost + terms.per_ms * start_ms + terms.per_miss * late_here
        return Guard(cost, late_here, math.inf, False)
    answer = answer_by(offer, outlook, start_ms, terms.deadline_ms)
    if can_watch(offer, terms, start_ms):
        cost = sure_cost(offer, terms, outlook, start_ms, answer.late) + terms.per_ms * answer.until_ms
        late_here = max(late_here, device_late(offer, terms, last_safe_ms(offer, terms), offer.rescue_ms))
        guard = Guard(cost + terms.hedging_costs[class_of(answer.late)], 0.0, terms.deadline_ms, True)
    else:
        guard = best_guard(offer, terms, outlook, start_ms, start_ms)
    # Whatever guards it, a frame that the device must finish is no surer than all the device's work for it.
    overlooked = max(answer.late * late_here - guard.miss_chance, 0.0)
    cost = offer.ready_cost + guard.cost + terms.per_miss * overlooked
    return Guard(cost, guard.miss_chance + overlooked, guard.take_back_ms, guard.race)


@outlined
def can_watch(offer: Record, terms: Record, start_ms: float) -> bool:
    """Whether a first reading comes while the device could still finish in time."""
    return bool(terms.per_miss > 0 and first_reading_ms(offer, start_ms) <= last_safe_ms(offer, terms))


@outlined
def sure_cost(offer: Record, terms: Record, outlook: Record, start_ms: float, late: float) -> float:
    """Of the energy, if a review took back just the frames that are late or dearer than the device."""
    per_radio_ms, rescue = terms.per_j * offer.radio_watts * 1e-3, terms.per_j * offer.rescue_j
    room_ms = max(terms.deadline_ms - start_ms - offer.tail_ms[USUAL_LUCK], 0.0)
    room_ms = min(room_ms, rescue / (per_radio_ms + 1e-12))
    slow, on_link_ms = transfer(outlook, offer.bits, room_ms)
    looking_ms = min(last_safe_ms(offer, terms) - start_ms, room_ms)
    return float(per_radio_ms * (on_link_ms - slow * (room_ms - looking_ms)) + max(slow, late) * rescue)

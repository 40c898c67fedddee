"""Watching a transfer: go on waiting, start a race, or take the frame back now."""

import math
from typing import Any

from tiercut.policies.adaptive.costs import best_guard, device_late, last_safe_ms
from tiercut.policies.adaptive.cues import NO_OUTCOME, sharpen
from tiercut.policies.adaptive.rates import place_of, sum_up
from tiercut.policies.adaptive.records import Record, part
from tiercut.policies.adaptive.search import offer_of, prepare
from tiercut.policies.adaptive.state import FRAMES_IN_FLIGHT, LUCKS
from tiercut.policies.contract import Decision, Progress, Situation
from tiercut.profiles.price import PROBE_SEND_MS

SOON = 0.2  # no further review is set for less than this share of the time spent so far


@part
def review_transfer(state: Any, situation: Situation, decision: Decision, progress: Progress) -> Decision:
    desk, offer, now_ms = state.desk[0], state.chosen[0], progress.elapsed_ms
    prepare(state, situation)
    offer_of(state, decision.action, offer)
    start_ms = _what_is_left(state, situation, progress, offer)
    terms, safe_ms = desk.terms, last_safe_ms(offer, desk.terms)
    guard = best_guard(offer, terms, desk.outlook, start_ms, now_ms)
    next_ms = now_ms + max(progress.sending_ms, offer.rtt_ms + PROBE_SEND_MS)
    # While there is time to look again, only a transfer that is not worth its energy is given up.
    can_wait = terms.per_miss > 0 and safe_ms - now_ms > SOON * progress.sending_ms
    overdue = offer.bits == 0 and now_ms > start_ms + 2 * offer.tail_ms[LUCKS - 1]
    going_on = guard.cost - terms.per_ms * now_ms - _radio_cost(offer, terms, now_ms - start_ms)
    if offer.bits > 0 and _give_up_cost(offer, terms, now_ms) < going_on:
        return Decision(decision.action, now_ms, False, math.inf, decision.edge_take_back_ms)
    if overdue:
        at_ms = max(safe_ms, now_ms) if terms.per_miss > 0 else now_ms
        return Decision(decision.action, at_ms, True, math.inf, decision.edge_take_back_ms)
    if can_wait:
        return Decision(
            decision.action, terms.deadline_ms, True, min(next_ms, safe_ms), decision.edge_take_back_ms
        )
    return Decision(decision.action, guard.take_back_ms, guard.race, next_ms, decision.edge_take_back_ms)


@part
def _what_is_left(state: Any, situation: Situation, progress: Progress, offer: Record) -> float:
    """Make the offer and the outlook those of the rest of the transfer, and say when that began."""
    desk, note = state.desk[0], state.notes[situation.frame % FRAMES_IN_FLIGHT]
    began_ms, seen_ms = (
        progress.elapsed_ms - progress.sending_ms,
        max(progress.sending_ms - offer.rtt_ms, 0.0),
    )
    left_bits = progress.total_bits - progress.delivered_bits
    if left_bits <= 0:
        offer.bits = 0.0
        took_ms = progress.total_bits / progress.edge_mbps * 1e-3
        return began_ms + (took_ms if took_ms < seen_ms else seen_ms)
    offer.bits = left_bits + state.actions[offer.row].reply_bits * situation.scale
    if not math.isnan(progress.edge_mbps):
        cue, belief = state.memory[0].edge_link.transfer_cue, desk.belief
        sharpen(cue, place_of(progress.edge_mbps), belief.chances, belief.forecasts, NO_OUTCOME)
        sum_up(belief.chances, desk.outlook)
        if math.isnan(note.review_mbps):
            note.review_mbps, note.review_bits, note.review_ms = (
                progress.edge_mbps,
                progress.delivered_bits,
                seen_ms,
            )
    return began_ms + seen_ms


@part
def _radio_cost(offer: Record, terms: Record, on_link_ms: float) -> float:
    return float(terms.per_j * offer.radio_watts * on_link_ms * 1e-3)


@part
def _give_up_cost(offer: Record, terms: Record, now_ms: float) -> float:
    missing = terms.per_miss * device_late(terms, now_ms, offer.rescue_ms)
    return float(terms.per_j * offer.rescue_j + terms.per_ms * offer.rescue_ms + missing)

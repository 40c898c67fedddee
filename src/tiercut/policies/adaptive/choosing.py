"""Choosing an action: the cheapest, unless a switch is not worth it or an unused tier is due for a trial."""

import math
from typing import Any

from tiercut.policies.adaptive.costs import (
    answer_by,
    can_watch,
    device_late,
    first_reading_ms,
    last_safe_ms,
    price,
    sure_cost,
)
from tiercut.policies.adaptive.hedging import class_of
from tiercut.policies.adaptive.offers import USUAL_LUCK
from tiercut.policies.adaptive.rates import MS_A_BIT, bin_at
from tiercut.policies.adaptive.records import Record, part
from tiercut.policies.adaptive.search import cheapest, list_offers, offer_of, prepare
from tiercut.policies.adaptive.state import FRAMES_IN_FLIGHT, LUCKS
from tiercut.policies.contract import Decision, Situation

HOPE = 3.0  # in a trial, a link is taken to be so many times as fast as it seems
HOPED_PACE = 0.5  # and a worker to need this share of its time: it may have been busy while it was profiled
FIRST_PATIENCE, MOST_PATIENCE = 4.0, 512.0  # frames until a trial; it doubles with each
SPARE_TO_RISK = 2.5  # misses that must be to spare for a trial that cannot be taken back in time
OVERDUE = 1.5  # a transfer is reviewed once it has taken so many times as long as expected


def choose_action(state: Any, situation: Situation) -> Decision:
    desk, note, offer = state.desk[0], state.notes[situation.frame % FRAMES_IN_FLIGHT], state.chosen[0]
    prepare(state, situation)
    row = _settled_row(state, situation.elapsed_ms)
    tried = _trial_row(state, row, situation.elapsed_ms)
    note.frame, note.trial, note.look_count, note.called_off = situation.frame, tried != row, 0, False
    if tried == row:
        prepare(state, situation)
    offer_of(state, tried, offer)
    if not state.actions[tried].uses_edge:
        note.late_class, note.typical_ms = -1, offer.ready_ms
        note.miss_chance = device_late(desk.terms, situation.elapsed_ms, offer.ready_ms)
        return Decision(tried, math.inf, False, math.inf, math.inf)
    return _guarded(offer, desk, note, situation.elapsed_ms)


@part
def _settled_row(state: Any, elapsed_ms: float) -> int:
    """Keep the current action until what that has cost outweighs a switch."""
    run, desk = state.run[0], state.desk[0]
    list_offers(state)
    slot, least = cheapest(state.offers, desk, elapsed_ms)
    offer_of(state, run.current, state.chosen[0])
    extra = price(state.chosen[0], desk.terms, desk.outlook, elapsed_ms).cost - least
    run.regret = run.regret + extra if extra > 0 else 0.0
    if run.regret > run.switch_cost:
        run.current, run.regret = state.offers[slot].row, 0.0
    return int(run.current)


@part
def _trial_row(state: Any, row: int, elapsed_ms: float) -> int:
    """What is never used is never measured. So now and then, choose as if an idle tier had recovered."""
    run, desk, action = state.run[0], state.desk[0], state.actions[row]
    trial = run.cloud_trial if action.uses_edge else run.edge_trial
    if action.uses_cloud or trial.idle < trial.patience:
        return row
    trial.idle, trial.patience = 0.0, min(2 * trial.patience, MOST_PATIENCE)
    _hope(desk.terms, action.uses_edge)
    list_offers(state)
    offer = state.offers[cheapest(state.offers, desk, elapsed_ms)[0]]
    hopeful = state.actions[offer.row]
    safe = desk.terms.per_miss == 0 or elapsed_ms + offer.ready_ms <= last_safe_ms(offer, desk.terms)
    new = hopeful.uses_cloud if action.uses_edge else hopeful.uses_edge
    doomed = (
        not action.uses_edge
        and elapsed_ms + action.device_ms * desk.terms.scale * desk.terms.device_pace > desk.terms.deadline_ms
    )
    return int(offer.row) if new and (safe or doomed or run.budget.spare > SPARE_TO_RISK) else row


@part
def _hope(terms: Record, for_cloud: bool) -> None:
    terms.handling_pace, terms.reply_ms = min(terms.handling_pace, 1.0), min(terms.reply_ms, 0.0)
    if for_cloud:
        terms.cloud_pace = min(terms.cloud_pace, 1.0) * HOPED_PACE
        for luck in range(LUCKS):
            terms.cloud_ms_a_bit[luck] /= HOPE
    else:
        terms.edge_pace, terms.bits_factor = min(terms.edge_pace, 1.0) * HOPED_PACE, 1 / HOPE


@part
def _guarded(offer: Record, desk: Record, note: Record, elapsed_ms: float) -> Decision:
    terms, start_ms = desk.terms, elapsed_ms + offer.ready_ms
    guard, safe_ms = price(offer, terms, desk.outlook, elapsed_ms), last_safe_ms(offer, terms)
    sending_ms = offer.bits * MS_A_BIT[bin_at(desk.belief.chances, 0.5)]
    reading_ms = first_reading_ms(offer, start_ms)
    in_time = can_watch(offer, terms, start_ms)
    note.typical_ms, note.miss_chance = start_ms + sending_ms + offer.tail_ms[USUAL_LUCK], guard.miss_chance
    late = answer_by(offer, desk.outlook, start_ms, terms.deadline_ms).late
    note.late_class, note.risked, note.per_j = (
        class_of(late) if in_time and not note.trial else -1,
        0.0,
        terms.per_j,
    )
    note.sure_cost = offer.device_cost + sure_cost(offer, terms, desk.outlook, start_ms, late)
    patience_ms = offer.patience_ms
    review_ms = reading_ms + OVERDUE * sending_ms
    if note.trial:
        take_back_ms = safe_ms if terms.per_miss > 0 and start_ms <= safe_ms else terms.deadline_ms
        return Decision(
            int(offer.row),
            take_back_ms,
            True,
            min(review_ms, max(take_back_ms - 1e-3, reading_ms)),
            patience_ms,
        )
    if in_time:  # the review comes first, and decides anew
        return Decision(int(offer.row), terms.deadline_ms, True, min(review_ms, safe_ms), patience_ms)
    return Decision(
        int(offer.row),
        guard.take_back_ms,
        guard.race,
        min(review_ms, max(guard.take_back_ms, reading_ms) + 1e-3),
        patience_ms,
    )

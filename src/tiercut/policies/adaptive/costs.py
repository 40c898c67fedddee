"""The expected cost of a frame that is being sent, for each way in which the device may guard it."""

import math
from typing import NamedTuple

from tiercut.compiled import outlined
from tiercut.policies.adaptive.rates import transfer
from tiercut.policies.adaptive.records import Record
from tiercut.policies.adaptive.state import LUCK_CHANCES, LUCKS
from tiercut.profiles.probe import PROBE_SEND_MS

STEADY = 0.05  # luck is not worth pricing if it moves the link's time by less than this share
EARLY_CALL_OFF = 0.3  # of what is left of a transfer when a race begins
EARLY_GIVE_UP = 0.5  # of the time that a late transfer has until the deadline
WAKING_MS = 2.0  # a timer is so much late on a busy machine


class Risk(NamedTuple):
    """Of an answer, against a limit."""

    late: float
    until_ms: float  # the mean of the earlier of the two


class Guard(NamedTuple):
    cost: float
    miss_chance: float
    take_back_ms: float
    race: bool


@outlined
def answer_by(offer: Record, outlook: Record, start_ms: float, limit_ms: float) -> Risk:
    late, until_ms = offer.loss_chance, 0.0
    room_ms = limit_ms - start_ms - offer.tail_ms[0]
    is_steady = offer.tail_ms[LUCKS - 1] - offer.tail_ms[0] < STEADY * room_ms
    for luck in range(1 if is_steady else LUCKS):
        off_link_ms = start_ms + (offer.mean_tail_ms if is_steady else offer.tail_ms[luck])
        chance = 1.0 if is_steady else LUCK_CHANCES[luck]
        slow, on_link_ms = transfer(outlook, offer.bits, limit_ms - off_link_ms)
        late += (1 - offer.loss_chance) * chance * slow
        until_ms += chance * (off_link_ms + on_link_ms)
    # Stalls have a heavy tail: one twice as long is half as likely.
    stalls = min(offer.stall_share * offer.stall_ms / (limit_ms - until_ms + 0.5 * offer.stall_ms), 1.0)
    return Risk(late + (1 - late) * stalls, until_ms)


@outlined
def device_late(offer: Record, terms: Record, start_ms: float, busy_ms: float) -> float:
    """The chance that the device's own work ends after the deadline. Its time has exponential tails."""
    spreads = (terms.deadline_ms - start_ms - busy_ms) / (offer.jitter * busy_ms + 1e-9)
    tail = 0.5 * math.exp(-abs(spreads)) if abs(spreads) < 30 else 0.0
    return tail if spreads > 0 else 1 - tail


@outlined
def last_safe_ms(offer: Record, terms: Record) -> float:
    """The last moment at which the device can take the frame back and still be in time."""
    return float(terms.deadline_ms - WAKING_MS - offer.rescue_ms * (1 + terms.safe_spreads * offer.jitter))


@outlined
def first_reading_ms(offer: Record, start_ms: float) -> float:
    return float(start_ms + offer.rtt_ms + PROBE_SEND_MS)


@outlined
def taken_back(offer: Record, terms: Record, outlook: Record, start_ms: float, at_ms: float) -> Guard:
    """Taking the frame back at `at_ms` if there is no answer, with a race or without: the cheaper."""
    waited = answer_by(offer, outlook, start_ms, at_ms)
    late_here = device_late(offer, terms, at_ms, offer.rescue_ms)
    rescue_ms, on_link_ms = waited.late * offer.rescue_ms, transfer(outlook, offer.bits, at_ms - start_ms)[1]
    stop_miss = waited.late * late_here
    stop = _cost(offer, terms, waited.until_ms + rescue_ms, rescue_ms, on_link_ms, stop_miss)

    raced = answer_by(offer, outlook, start_ms, at_ms + offer.rescue_ms)
    racing_ms, race_miss = raced.until_ms - waited.until_ms, stop_miss
    if at_ms < terms.deadline_ms:
        racing_ms -= _called_off_ms(offer, waited, raced)
        race_miss = answer_by(offer, outlook, start_ms, terms.deadline_ms).late * late_here
    racing_link_ms = _racing_link_ms(offer, outlook, at_ms - start_ms)
    race = _cost(offer, terms, raced.until_ms, racing_ms, racing_link_ms, race_miss)
    return Guard(race, race_miss, at_ms, True) if race <= stop else Guard(stop, stop_miss, at_ms, False)


@outlined
def _cost(
    offer: Record, terms: Record, latency_ms: float, rescue_ms: float, on_link_ms: float, miss: float
) -> float:
    joules = offer.rescue_j * rescue_ms / (offer.rescue_ms + 1e-9) + offer.radio_watts * on_link_ms * 1e-3
    return float(terms.per_j * joules + terms.per_ms * latency_ms + terms.per_miss * miss)


@outlined
def _called_off_ms(offer: Record, waited: Risk, raced: Risk) -> float:
    """A race that the answer would win is called off somewhat before the last bit is acknowledged."""
    winning_ms = raced.until_ms - waited.until_ms - raced.late * offer.rescue_ms
    winning = waited.late - raced.late
    acknowledged_ms = min(winning_ms, winning * (offer.tail_ms[0] - offer.rtt_ms))
    sending_ms = max(winning_ms - winning * offer.tail_ms[0], 0.0)
    return 0.0 if offer.delivered else acknowledged_ms + EARLY_CALL_OFF * sending_ms


@outlined
def _racing_link_ms(offer: Record, outlook: Record, sent_ms: float) -> float:
    """A transfer that cannot win its race is given up on the way."""
    room_ms = max(offer.rescue_ms - offer.tail_ms[0], 0.0)
    slow, on_link_ms = transfer(outlook, offer.bits, sent_ms + room_ms)
    return on_link_ms - slow * EARLY_GIVE_UP * room_ms


@outlined
def best_guard(offer: Record, terms: Record, outlook: Record, start_ms: float, now_ms: float) -> Guard:
    """Wait until the deadline, or only for as long as the device could still finish in time."""
    guard = taken_back(offer, terms, outlook, start_ms, max(terms.deadline_ms, now_ms))
    if terms.per_miss > 0 and now_ms + offer.rescue_ms < terms.deadline_ms:
        safe = taken_back(offer, terms, outlook, start_ms, max(last_safe_ms(offer, terms), now_ms))
        if safe.cost < guard.cost:
            return safe
    return guard

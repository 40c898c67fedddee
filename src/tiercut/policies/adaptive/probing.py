"""Probe only when it pays: when what a reading may reveal is worth more than its time and energy."""

import numpy as np

from tiercut.compiled import outlined
from tiercut.policies.adaptive.cues import sharpen
from tiercut.policies.adaptive.pricing import price
from tiercut.policies.adaptive.rates import BINS, bin_at, blend, sum_up
from tiercut.policies.adaptive.records import Record
from tiercut.policies.adaptive.search import cheapest, list_offers, prepare
from tiercut.policies.adaptive.state import State
from tiercut.policies.contract import Probe, Situation
from tiercut.profiles.price import radio_j
from tiercut.profiles.probe import PROBE_MS, PROBE_SEND_MS

# The readings that are imagined: bands of the belief, from the lowest rates up, and their middles.
READING_CHANCES = np.array([0.01, 0.04, 0.15, 0.3, 0.3, 0.15, 0.05])
READING_MIDDLES = np.cumsum(READING_CHANCES) - READING_CHANCES / 2
# A reading also teaches. For each frame without one, it is worth so much more.
EDGE_CURIOSITY, CLOUD_CURIOSITY = 0.002, 0.0003
TRIAL_CURIOSITY = 0.3  # the trial that follows shows how true probes read
PROBE_SPREADS = 2.0  # a probe is priced as a slow one


def pick_probe(state: State, situation: Situation) -> Probe:
    memory, run, desk, first = state.memory[0], state.run[0], state.desk[0], state.actions[0]
    if not (run.probes and first.uses_edge):
        return Probe.NONE
    prepare(state, situation)
    list_offers(state)
    blind, cost = cheapest(state.offers, desk, 0.0)
    radio_cost = desk.terms.per_j * radio_j(first.device_radio_watts, PROBE_SEND_MS)
    probe_ms = first.edge_rtt_ms + PROBE_MS + memory.probe.level + PROBE_SPREADS * memory.probe.spread
    for_cloud = min(CLOUD_CURIOSITY * memory.cloud_link.age, 1.0) * state.has_cloud - radio_cost
    if for_cloud > 0 and cheapest(state.offers, desk, probe_ms + first.cloud_rtt_ms)[1] < cost + for_cloud:
        return Probe.BOTH_LINKS
    curiosity = min(EDGE_CURIOSITY * memory.edge_link.age, 1.0)
    if blind == desk.offer_count - 1 and run.edge_trial.idle >= run.edge_trial.patience:
        curiosity += TRIAL_CURIOSITY
    gain = _gain(memory.edge_link.probe_cue, state.offers, desk, blind, probe_ms)
    return Probe.EDGE_LINK if gain + curiosity > radio_cost else Probe.NONE


@outlined
def _gain(cue: Record, offers: Record, desk: Record, blind: int, probe_ms: float) -> float:
    """How much less the best offer after a probe costs than the one that would be taken without."""
    belief, guess, gain = desk.belief.chances, desk.guess.chances, 0.0
    for band in range(len(READING_CHANCES)):
        blend(guess, belief, 1.0, 0.0)
        reading = min(max(bin_at(belief, READING_MIDDLES[band]) + cue.bias, 0.0), BINS - 1.0)
        sharpen(desk.guess, cue, reading)
        sum_up(guess, desk.outlook)
        unchanged = price(offers[blind], desk.terms, desk.outlook, 0.0).cost
        gain += READING_CHANCES[band] * (unchanged - cheapest(offers, desk, probe_ms)[1])
    return gain

"""What a joule, a millisecond and a miss cost in this frame, and how fast each tier is taken to be."""

import math

from tiercut.compiled import outlined
from tiercut.policies.adaptive.budget import miss_price
from tiercut.policies.adaptive.hedging import CLASSES, hedging_cost
from tiercut.policies.adaptive.links import believe
from tiercut.policies.adaptive.rates import MS_A_BIT, bin_at
from tiercut.policies.adaptive.records import Record
from tiercut.policies.adaptive.state import LUCKS, WORSE_LUCK
from tiercut.policies.contract import Situation
from tiercut.profiles.actions import Action
from tiercut.profiles.price import patience_ms

# Costs are shares of an all-local frame's. What the user did not ask to minimise still counts a little.
TIME_WEIGHT, ENERGY_WEIGHT = 0.01, 0.05
LOSS_CHANCE = 0.0003
FEARED_LOSS_CHANCE = 0.1  # with no miss to spare, no forecast is trusted: the device guards every frame
LEAST_JITTER = 0.001
RESCUES_NEEDED = 0.2  # of those that are begun in time
LEAST_SPREADS, MOST_SPREADS = 2.0, 7.0
TINY = 1e-9


@outlined
def set_terms(memory: Record, run: Record, desk: Record, local: Action, situation: Situation) -> None:
    terms, goal, scale = desk.terms, situation.goal, situation.scale
    terms.scale, terms.bits_factor = scale, 1.0
    terms.device_pace, terms.handling_pace = memory.device_whole.level, memory.handling.level
    terms.edge_pace, terms.cloud_pace = memory.edge.level, memory.cloud.level
    terms.reply_ms = memory.reply.level
    local_ms = local.device_ms * scale * terms.device_pace + TINY
    local_j = device_joules(run, terms, local.device_compute_j)
    terms.per_ms = (TIME_WEIGHT if goal.saves_energy else 1.0) / local_ms
    terms.per_j = (1.0 if goal.saves_energy else ENERGY_WEIGHT) / (local_j if local_j > 0 else 1.0)
    terms.deadline_ms = patience_ms(goal.deadline_ms, local_ms)
    terms.per_miss = miss_price(run.budget, goal.miss_budget) if goal.deadline_ms < math.inf else 0.0
    _set_caution(memory, run, terms)


@outlined
def _set_caution(memory: Record, run: Record, terms: Record) -> None:
    terms.loss_chance = LOSS_CHANCE if run.budget.spare >= 1 or terms.per_miss == 0 else FEARED_LOSS_CHANCE
    # Taking a frame back a little later saves some of a race, and risks a miss. Here the two balance.
    spreads = math.log(RESCUES_NEEDED * terms.per_miss / (memory.device_whole.spread + LEAST_JITTER) + TINY)
    terms.safe_spreads = min(max(spreads, LEAST_SPREADS), MOST_SPREADS)
    for late_class in range(CLASSES):
        terms.hedging_costs[late_class] = hedging_cost(memory.hedging, late_class)


@outlined
def set_cloud_terms(memory: Record, desk: Record, probed_mbps: float) -> None:
    believe(memory.cloud_link, probed_mbps, desk.guess)
    for luck in range(LUCKS):
        desk.terms.cloud_ms_a_bit[luck] = MS_A_BIT[bin_at(desk.guess.chances, WORSE_LUCK[luck])]


@outlined
def device_joules(run: Record, terms: Record, profiled_j: float) -> float:
    return float(profiled_j * terms.scale * (terms.device_pace if run.energy_follows_time else 1.0))

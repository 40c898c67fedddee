"""The price of a miss, steered so that misses stay within the budget. All-local costs 1."""

import math

from tiercut.compiled import outlined
from tiercut.policies.adaptive.records import Record, record_type
from tiercut.policies.goal import MISS_ALLOWANCE

AIM = 0.8  # of the budget; the rest is for bad luck
GAIN = 0.12  # one miss raises the price's logarithm by so much
USUAL_PRICE = 0.05  # over the budget: misses that use all of it cost this share of all-local
LEAST_STEER, MOST_STEER = -3.0, 3.0
RESERVE = 4.0  # with fewer misses to spare, each one raises the price steeply
RESERVE_GAIN = 0.25
MOST_RISE = 4.5  # of the logarithm, by both together: beyond it, risks too small to be known would decide
# Neither a calm hour nor one long outage may rule what follows.
MOST_SAVED_FRAMES, MOST_DEBT = 1000, 4.0
LEAST_BUDGET = 1e-4

BUDGET = record_type("steer", "spare")


def start_budget(budget: Record) -> None:
    budget.spare = MISS_ALLOWANCE


@outlined
def miss_price(budget: Record, miss_budget: float) -> float:
    short = RESERVE - budget.spare if budget.spare < RESERVE else 0.0
    rise = min(budget.steer + RESERVE_GAIN * short * short, MOST_RISE)
    return USUAL_PRICE / (miss_budget + LEAST_BUDGET) * math.exp(rise)


@outlined
def spend(budget: Record, miss_budget: float, missed: bool, avoidable: bool) -> None:
    most_spare = RESERVE + MISS_ALLOWANCE + miss_budget * MOST_SAVED_FRAMES
    budget.spare = min(max(budget.spare + miss_budget - missed, -MOST_DEBT), most_spare)
    if avoidable:
        budget.steer = min(max(budget.steer + GAIN * (missed - AIM * miss_budget), LEAST_STEER), MOST_STEER)

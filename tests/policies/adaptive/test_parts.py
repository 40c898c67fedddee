"""The forecast, the drift and the budget on their own, as plain Python."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiercut.policies.adaptive.budget import BUDGET, miss_price, spend, start_budget
from tiercut.policies.adaptive.cues import BELIEF, CUE, sharpen, start_cue, teach
from tiercut.policies.adaptive.drift import DRIFT, follow
from tiercut.policies.adaptive.rates import BINS, OUTLOOK, bin_at, place_of, sum_up, transfer
from tiercut.policies.adaptive.records import blank


@given(limit_ms=st.floats(1, 5000), median_mbps=st.floats(1, 1000))
def test_a_transfers_risk_and_time_are_those_of_sampled_rates(limit_ms, median_mbps):
    mbps = median_mbps * np.random.default_rng(0).lognormal(0, 0.8, 20_000)
    places = np.rint(np.log(mbps / 0.005) * 10).astype(int)
    outlook = blank(OUTLOOK)[0]
    sum_up(np.bincount(places, minlength=BINS)[:BINS] / len(mbps), outlook)
    late, mean_ms = transfer(outlook, 1e6, limit_ms)
    assert late == pytest.approx((1e3 / mbps > limit_ms).mean(), abs=0.01)
    assert mean_ms == pytest.approx(np.minimum(1e3 / mbps, limit_ms).mean(), rel=0.02)


@pytest.mark.parametrize("mbps", [0, -1, math.nan, 1e-9, 1e12, math.inf])
def test_any_reading_lies_on_the_grid(mbps):
    assert place_of(mbps) in (0, BINS - 1)


def test_a_cue_learns_that_readings_are_half_the_rate_and_how_far_they_scatter():
    cue, belief, rng = blank(CUE)[0], blank(BELIEF)[0], np.random.default_rng(0)
    start_cue(cue)
    for mbps in np.exp(rng.uniform(2, 6, 150)):
        belief.chances[:] = 1 / BINS
        sharpen(belief, cue, place_of(0.5 * mbps * rng.lognormal(0, 0.2)))
        teach(cue, belief, place_of(mbps))
    belief.chances[:] = 1 / BINS
    sharpen(belief, cue, place_of(25))
    assert belief.chances.sum() == pytest.approx(1)
    quantiles = [bin_at(belief.chances, chance) for chance in (0.16, 0.5, 0.84)]
    assert quantiles == pytest.approx([place_of(50 * math.exp(0.2 * z)) for z in (-1, 0, 1)], abs=1.5)


def test_a_cue_learns_how_often_a_steady_rate_drops_without_warning():
    cue, belief, rng = blank(CUE)[0], blank(BELIEF)[0], np.random.default_rng(0)
    start_cue(cue)
    for frame in range(500):
        belief.chances[:] = 0.01 / BINS
        belief.chances[round(place_of(500))] += 0.99
        sharpen(belief, cue, place_of(500 * rng.lognormal(0, 0.2)))
        risk = belief.chances[: int(place_of(100))].sum()
        teach(cue, belief, place_of(50 if frame % 50 == 25 else 500))
    assert risk == pytest.approx(1 / 50, rel=0.25)


@pytest.mark.parametrize(("times", "level"), [([1, 1, 5, 1], 1), ([1, 1, 1.2, 1.2], 1.2), ([1, 3, 2], 2)])
def test_one_hiccup_is_ignored_and_two_alike_are_a_new_level(times, level):
    drift = blank(DRIFT)[0]
    drift.level = 1
    for observed in times:
        follow(drift, observed, 0.003)
    assert drift.level == pytest.approx(level)


def price_after(*stretches):
    budget = blank(BUDGET)[0]
    start_budget(budget)
    for frames, missed, avoidable in stretches:
        for _ in range(frames):
            spend(budget, 0.01, missed, avoidable)
    return miss_price(budget, 0.01)


def test_the_price_of_a_miss_rises_steeply_as_the_allowance_runs_out():
    assert price_after((500, False, True)) < price_after() < price_after((3, True, True)) / 30


def test_neither_a_calm_hour_nor_a_long_outage_rules_what_follows():
    assert price_after((20_000, False, True), (17, True, True)) > 10 * price_after()
    assert price_after((5000, True, False), (800, False, True)) < price_after()

"""The miss budget and the energy, on recorded traces: 3,000 frames from a cold start, beside the oracle."""

import pytest

from benchmarks.adaptive import HALF_READINGS, joules, missed, missed_when_slowed

PAIRS = ["lab", "campus", "Lumos5G driving", "5Gophers walking", "5Gophers driving, Verizon", "office WiFi"]

pytestmark = pytest.mark.usefixtures("shared")


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize("budget", [0.01, 0.05])
@pytest.mark.parametrize("readings", [{}, HALF_READINGS], ids=["true", "half"])
def test_misses_stay_within_the_budget(pair, budget, readings):
    assert missed(pair, miss_budget=budget, **readings) / 100 * 3000 <= budget * 3000 + 3


def test_energy_is_near_the_oracles():
    ratios = [joules(pair) / joules(pair, "oracle") for pair in PAIRS if pair != "office WiFi"]
    assert min(ratios) > 1
    assert max(ratios) <= 1.3
    assert sum(ratios) / len(ratios) <= 1.2


def test_a_packed_input_halves_neurosurgeons_energy_with_fewer_misses():
    tight, pairs = {"profile": "yolov5n-packed", "miss_budget": 0.003}, ("lab", "campus")
    assert (
        sum(joules(pair, **tight) for pair in pairs)
        < sum(joules(pair, "neurosurgeon-latency") for pair in pairs) / 2
    )
    assert all(missed(pair, **tight) <= 0.4 for pair in pairs)


@pytest.mark.parametrize("pair", PAIRS[:4])
def test_it_follows_a_slowdown(pair):
    assert missed_when_slowed(pair, "adaptive") <= missed_when_slowed(pair, "oracle") + 2

"""Reviews during a race, and inputs that pack unevenly, against figures worked out on paper."""

import math

import pytest

from tests.profiles.toy import ALL_EDGE, toy_profile
from tests.simulation.test_frame import Scripted, assert_record, play
from tiercut.policies.contract import Decision

RACE = Decision(ALL_EDGE, take_back_ms=20.0, race=True, review_ms=50.0)


def test_a_race_that_is_called_off_costs_only_what_was_run():
    policy = Scripted(RACE, revision=Decision(ALL_EDGE))
    assert_record(play(policy), latency_ms=180, rescue_ms=30, rescued=False, device_j=0.03 * 5 + 0.09 * 2)
    assert [progress.racing_ms for progress in policy.progress] == [30]


def test_a_race_that_was_called_off_starts_from_nothing_at_the_deadline():
    log = play(Scripted(RACE, revision=Decision(ALL_EDGE)), edge_link=1)
    assert_record(log, latency_ms=900, rescue_ms=430, rescued=True, device_j=0.43 * 5 + 0.5 * 2)


def test_the_transfer_can_be_given_up_in_mid_race():
    log = play(Scripted(RACE, revision=Decision(ALL_EDGE, 0.0, False, math.inf)))
    assert_record(log, latency_ms=420, edge_link_ms=50, rescued=True, device_j=0.4 * 5 + 0.05 * 2)


def test_a_review_that_changes_nothing_leaves_the_race_to_the_answer():
    assert_record(play(Scripted(RACE)), latency_ms=180, rescue_ms=160, rescued=False)


def test_sizes_scatter_as_the_profile_says():
    first, *rest = toy_profile().cuts
    uneven = first.model_copy(
        update={"packings": {"lossless": first.packings["lossless"].model_copy(update={"spread": 0.3})}}
    )
    sizes = play("fixed:0,2", toy_profile(cuts=(uneven, *rest)), frames=5000)["sent_bytes"]
    assert (sizes.mean(), sizes.std()) == pytest.approx((1e6, 0.3e6), rel=0.03)

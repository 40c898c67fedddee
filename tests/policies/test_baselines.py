import math

import pytest

from tests.profiles.toy import (
    ALL_EDGE,
    DEVICE_THEN_CLOUD,
    DEVICE_THEN_EDGE,
    EDGE_THEN_CLOUD,
    LOCAL,
    toy_setting,
)
from tiercut.errors import InputError
from tiercut.policies.battery import weights_for_battery
from tiercut.policies.contract import Situation
from tiercut.policies.goal import FULL_BATTERY, LOW_BATTERY, RECHARGED, Weights, make_goal
from tiercut.policies.registry import make_policy
from tiercut.policies.steps import start


def choice(policy, edge_mbps=100.0, cloud_mbps=50.0, deadline_ms=500):
    setting = toy_setting(deadline_ms=deadline_ms, mean_edge_mbps=edge_mbps, mean_cloud_mbps=cloud_mbps)
    situation = Situation(0, 0.0, setting.goal, edge_mbps, cloud_mbps)
    return start(make_policy(policy), setting).choose(situation).action


@pytest.mark.parametrize(
    ("policy", "given", "expected"),
    [
        ("local", (), LOCAL),
        ("Fixed:1,1", (), DEVICE_THEN_CLOUD),
        ("neurosurgeon-latency", (), ALL_EDGE),  # 180 ms against 207
        ("neurosurgeon-latency", (20, 50), DEVICE_THEN_EDGE),
        ("neurosurgeon-latency", (0, 50), LOCAL),
        ("neurosurgeon-latency", (math.nan, math.nan), LOCAL),
        ("neurosurgeon-energy", (100, 20, 200), EDGE_THEN_CLOUD),  # the least energy, although it is late
        ("neurosurgeon-energy", (100, 0), ALL_EDGE),
        ("static", (100, 50, 300), EDGE_THEN_CLOUD),  # all-cloud costs less, but takes 330 ms
        ("static", (100, 50, 220), ALL_EDGE),
        ("static", (20, 50, 10), DEVICE_THEN_EDGE),  # none is on time, so the fastest
    ],
)
def test_choices_equal_those_worked_out_on_paper(policy, given, expected):
    assert choice(policy, *given) == expected


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("q-lerning", "Unknown policy.*q-learning"),
        ("oracle", "only in a simulation"),
        ("fixed:3", "edge_cut"),
        ("fixed:2,1", r"no split \(2, 1\)"),
        ("sarsa:epsilon=2", "epsilon must be from 0 to 1"),
        ("sarsa:gamma=nan", "gamma"),
        ("sarsa:samples=3", "samples"),
        ("weighted-q:samples=0", "samples"),
        ("q-learning:frozen=true", "blank"),
        ("absent.npz", "No such file"),
        ("mine.py", "mine.py:MyPolicy"),
    ],
)
def test_a_wrong_name_says_why(spec, message):
    with pytest.raises(InputError, match=message):
        choice(spec)


@pytest.mark.parametrize(
    "wrong",
    [
        {"deadline_ms": 0},
        {"deadline_ms": math.nan},
        {"miss_budget": 5},
        {"objective": "x"},
        {"weights": Weights(-1)},
    ],
)
def test_a_wrong_goal_is_refused(wrong):
    with pytest.raises(InputError):
        make_goal(**wrong)


def test_the_objective_follows_the_deadline_unless_given():
    goals = make_goal(), make_goal(100), make_goal(100, objective="latency")
    assert [goal.saves_energy for goal in goals] == [False, True, False]


def test_weights_follow_the_battery():
    assert [weights_for_battery(level) for level in (0.1, 0.5, 1)] == [LOW_BATTERY, RECHARGED, FULL_BATTERY]
    with pytest.raises(InputError, match="25%"):
        weights_for_battery(25)

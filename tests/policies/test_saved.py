import json
from pathlib import Path

import numpy as np
import pytest

from tests.profiles.toy import ALL_EDGE, LOCAL, cut, toy_profile
from tiercut.errors import InputError
from tiercut.files.archives import load_archive, save_archive
from tiercut.policies.agents.recipes import AGENTS, Sarsa
from tiercut.policies.registry import make_policy
from tiercut.policies.saved import resume_from
from tiercut.profiles.profile import Block, PerTier
from tiercut.simulation import simulate, train_policy
from tiercut.traces import Trace

PROFILE = toy_profile(model_hash="abc")
WORLD = {"edge_link": Trace.from_samples([5, 300], 50), "deadline_ms": 450, "battery": 0.1, "frames": 3000}


@pytest.fixture
def saved(tmp_path):
    train_policy(PROFILE, "q-learning:gamma=0.5", **WORLD).save_policy(path := tmp_path / "agent.npz")
    return path


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_survives_saving(agent, tmp_path):
    trained = train_policy(PROFILE, agent, **WORLD)
    trained.save_policy(tmp_path / "agent")
    loaded = make_policy(tmp_path / "agent").start(trained.setting)
    for name, array in trained.policy.learned().items():
        np.testing.assert_array_equal(loaded.learned()[name], array)
    for field in ("best", "column", "ties", "total"):
        np.testing.assert_allclose(loaded.table.heads[field], trained.policy.table.heads[field], atol=1e-9)


def test_a_saved_agent_keeps_its_parameters_and_takes_changes(saved):
    frozen = simulate(PROFILE, f"{saved}:frozen=true", **WORLD)
    assert (frozen.recipe.recipe.gamma, frozen.policy.rule.epsilon) == (0.5, 0)
    _, before = load_archive(saved, "policy", 100)
    rows = before["values"].shape[1]
    np.testing.assert_array_equal(frozen.policy.learned()["values"][:, :rows], before["values"])
    assert simulate(PROFILE, saved, **WORLD).policy.learned()["frames"] == 6000


def test_a_new_measurement_of_the_same_model_fits(saved):
    blocks = [Block(mflop=1, ms=PerTier(device=90, edge=30, cloud=2))] * 2
    assert simulate(toy_profile(model_hash="abc", name="renamed", blocks=blocks), saved, frames=5).frame == 5


@pytest.mark.parametrize(
    ("profile", "options", "message"),
    [
        (toy_profile(model_hash="other"), {}, "another model of that name"),
        ("yolov5n", {}, "trained on toy, not on yolov5n"),
        (toy_profile(model_hash="abc", cuts=[cut(name, 1) for name in "abc"]), {}, "other cuts"),
        (PROFILE, {"cloud_link": None}, r"split \(0, 0\)"),
    ],
)
def test_a_profile_that_does_not_fit_is_refused(saved, profile, options, message):
    with pytest.raises(InputError, match=f"agent.npz does not fit.*{message}"):
        simulate(profile, saved, **options)


def test_the_state_of_another_policy_is_refused(saved):
    with pytest.raises(InputError, match="q-learning learned, not sarsa"):
        simulate(PROFILE, resume_from(saved, Sarsa()))


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"format": 2}, {}, "newer"),
        ({"policy": "mine.py:Mine"}, {}, "Give that as the policy"),
        ({"parameters": {"a.py:B": 1}}, {}, "Give that as the policy"),
        ({}, {"row_after": np.full(10**5, 10**6)}, "damaged"),
        ({}, {"values": np.zeros((1, 2, 3))}, "damaged"),
        ({}, {"actions": np.zeros((0, 4))}, "damaged"),
    ],
)
def test_a_changed_file_is_refused(saved, header, arrays, message):
    text, learned = load_archive(saved, "policy", 100)
    save_archive(saved, json.dumps(json.loads(text) | header), learned | arrays)
    with pytest.raises(InputError, match=message):
        simulate(PROFILE, saved)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[:500]),
        lambda path: path.write_text("{}"),
        lambda path: np.savez(path, image=np.zeros(3)),
        lambda path: np.savez(path, **{"header.json": np.array([{}])}),
    ],
)
def test_another_kind_of_file_is_refused(saved, spoil):
    spoil(saved)
    with pytest.raises(InputError, match="cannot be read as a saved policy"):
        make_policy(saved)


def test_a_file_of_format_1_still_opens():
    path = Path(__file__).with_name("format-1.npz")
    log = simulate(PROFILE, f"{path}:frozen=true", **WORLD, log=True).log
    assert (log["action"][40], log["action"][90]) == (LOCAL, ALL_EDGE)

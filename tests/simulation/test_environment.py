import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tiercut.errors import InputError
from tiercut.policies.goal import LOW_BATTERY
from tiercut.simulation import Observer, Phase, SplitEnv, simulate

ID = "tiercut.simulation:tiercut/Split-v0"


def test_it_passes_gymnasiums_check_without_a_warning():
    with warnings.catch_warnings(action="error"):
        check_env(gymnasium.make(ID).unwrapped)


def test_it_is_the_simulator_and_a_policy_can_see_the_same():
    class Watching:
        def start(self, setting):
            self.observer, self.seen = Observer(setting), []

        def choose(self, situation):
            self.seen.append(self.observer.observe(situation))
            return situation.frame

        def learn(self, situation, record):
            self.observer.note(record)

    options = {"scenario": [Phase(50, 500), Phase(55, 700, LOW_BATTERY, (2, 1, 1))], "shift": True}
    log = simulate("yolov5n", policy := Watching(), seed=3, log=True, **options).log
    env = gymnasium.make(ID, **options)
    first, _ = env.reset(seed=3)
    observations, _, terminated, truncated, records = zip(*map(env.step, range(105)), strict=True)
    np.testing.assert_allclose([first, *observations[:-1]], policy.seen, rtol=1e-6)
    np.testing.assert_allclose([record["latency_ms"] for record in records], log["latency_ms"])
    assert (any(terminated), np.flatnonzero(truncated).tolist()) == (False, [104])


def test_the_reward_is_minus_the_papers_cost():
    env = SplitEnv(deadline_ms=400)
    env.reset(seed=0)
    all_local = 0.93 + 0.03 * 5.89 / 80.8
    assert env.step(104)[1] == pytest.approx(-all_local, abs=1e-4)
    env.step(0)
    assert env.step(104)[1] == pytest.approx(-all_local - 0.02, abs=1e-4)


def test_misuse_is_refused():
    env = SplitEnv(frames=1)
    env.reset()
    with pytest.raises(InputError, match="0 to 104"):
        env.step(105)
    env.step(0)
    with pytest.raises(InputError, match="reset"):
        env.step(0)

"""MushroomRL's agents on the eyewear problem. This runs in the peer's own environment; see agents.py.

The environment is bare Python on lists, so that nearly all the time measured is MushroomRL's own.
"""

import json
import random
import sys
import time
from types import SimpleNamespace

import numpy as np
from mushroom_rl.algorithms.value import SARSA, DoubleQLearning, ExpectedSARSA, QLearning, WeightedQLearning
from mushroom_rl.core import Core, Environment, MDPInfo
from mushroom_rl.policy import EpsGreedy
from mushroom_rl.utils.parameters import ExponentialParameter, Parameter
from mushroom_rl.utils.spaces import Discrete

AGENTS = {
    "q-learning": QLearning,
    "sarsa": SARSA,
    "expected-sarsa": ExpectedSARSA,
    "double-q": DoubleQLearning,
    "weighted-q": lambda *given: WeightedQLearning(*given, precision=4),
}


def drain_ms(mbps, start_s, bits):
    now_s = start_s
    while bits > 0 and now_s - start_s < 10:
        rate = mbps[int(now_s) % len(mbps)] * 1e6
        left_s = int(now_s) + 1 - now_s
        if bits <= rate * left_s:
            now_s += bits / rate
            break
        bits, now_s = bits - rate * left_s, int(now_s) + 1
    return min(now_s - start_s, 10) * 1e3


class Eyewear(Environment):
    def __init__(self, problem):
        self.problem = problem
        self.splits = [SimpleNamespace(**split) for split in problem.splits]
        tiers = [max(split[f"{tier}_ms"] for split in problem.splits) for tier in ("device", "edge", "cloud")]
        self.largest = [*tiers, max(problem.edge_mbps), max(problem.cloud_mbps)]
        super().__init__(MDPInfo(Discrete(10**5), Discrete(len(self.splits) + 1), 0.99, np.inf))

    def reset(self, state=None):
        self.frame, self.misses, self.split = 0, 0, self.splits[-1]
        return np.array([0])

    def step(self, action):
        problem, frame, last = self.problem, self.frame, self.split
        split = self.split = self.splits[action[0]] if action[0] < len(self.splits) else last
        ms = split.device_ms + split.device_pack_ms
        up_ms = drain_ms(problem.edge_mbps, frame + ms / 1e3, split.edge_link_bits)
        ms += up_ms + split.edge_unpack_ms + split.edge_ms + split.edge_pack_ms
        onward_ms = drain_ms(problem.cloud_mbps, frame + ms / 1e3, split.cloud_link_bits)
        cloud_ms = split.cloud_ms * random.expovariate(1)
        missed = ms + onward_ms + cloud_ms > problem.deadline_ms
        device_j = split.device_compute_j + split.device_radio_watts * up_ms / 1e3
        edge_j = split.edge_compute_j + split.edge_radio_watts * onward_ms / 1e3
        miss, device, edge, size, switch = problem.weights
        cost = miss * missed + device * device_j + edge * edge_j + size * split.cloud_link_bits / 8
        seen = split.device_ms, split.edge_ms, cloud_ms, problem.edge_mbps[frame], problem.cloud_mbps[frame]
        state = 0
        for value, largest in zip(seen, self.largest, strict=True):
            state = 10 * state + min(int(10 * value / largest), 9)
        self.frame, self.misses = frame + 1, self.misses + missed
        return np.array([state]), -cost - switch * (split is not last), False, {}


def main():
    problem = SimpleNamespace(**json.load(sys.stdin))
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002  MushroomRL draws from the global generator
    world = Eyewear(problem)
    rate = ExponentialParameter(1.0, exp=1.0, min_value=1e-4, size=world.info.size)
    core = Core(AGENTS[problem.agent](world.info, EpsGreedy(Parameter(0.05)), rate), world)
    started = time.perf_counter()
    core.learn(n_steps=problem.frames, n_steps_per_fit=1, quiet=True)
    print(json.dumps({"seconds": time.perf_counter() - started, "miss_rate": world.misses / problem.frames}))


if __name__ == "__main__":
    main()

"""The tabular agents against MushroomRL's, on one thread: 105 splits, the lab pair of traces, no rescue."""

import statistics
from pathlib import Path

import numpy as np

from benchmarks.harness import SHARED, Row
from benchmarks.peers import ask_peer, peer_python
from tiercut.policies.agents.cost import scales_of
from tiercut.simulation import simulate

FRAMES = 1_500_000  # one of the paper's runs
PEER_FRAMES = 20_000  # its steps take as long late as early
TARGETS = {
    "q-learning": "200x",
    "sarsa": "200x",
    "expected-sarsa": "200x",
    "double-q": "100x",
    "weighted-q": "",
}
PROBLEM = {
    "edge_link": SHARED / "reference/traces/lab-wifi.txt",
    "cloud_link": SHARED / "reference/traces/speedtest-5g.txt",
    "deadline_ms": 500,
    "rescue": False,
    "replay": True,
}


def ours_a_second(policy, frames=FRAMES):
    runs = (simulate("yolov5n", policy, frames=frames, seed=seed, **PROBLEM) for seed in range(3))
    return statistics.median(frames / run.seconds for run in runs)


def theirs_a_second(python, agent):
    run = simulate("yolov5n", agent, frames=PEER_FRAMES, **PROBLEM)
    actions, scales = run.setting.actions, scales_of(run.setting.actions)
    request = {
        "agent": agent,
        "frames": PEER_FRAMES,
        "deadline_ms": PROBLEM["deadline_ms"],
        "weights": np.multiply(run.setting.goal.weights, [1, *scales, 1]).tolist(),
        "splits": [dict(zip(actions.dtype.names, row, strict=True)) for row in actions.tolist()],
        "edge_mbps": run.world.edge_link.steps.mbps.tolist(),
        "cloud_mbps": run.world.cloud_link.steps.mbps.tolist(),
    }
    answer = ask_peer(python, Path(__file__).with_name("agents_mushroom.py"), request)
    if abs(answer["miss_rate"] - run.summary["miss_rate"]) > 0.05:
        raise RuntimeError(f"{agent} does not solve the same problem: {answer} against {run}")
    return PEER_FRAMES / answer["seconds"]


class OwnPolicy:
    def choose(self, situation):
        return 13 if situation.last_edge_mbps > 200 else 104


def measure():
    python, ours = peer_python("mushroom", "mushroom-rl==1.10.2"), {}
    for agent, target in TARGETS.items():
        ours[agent], theirs = ours_a_second(agent), theirs_a_second(python, agent)
        yield Row(f"`{agent}` in the simulator", ours[agent], "steps/s", "MushroomRL", theirs, True, target)
    ratio = ours["q-learning"] / ours["weighted-q"]
    yield Row("`weighted-q`'s time over `q-learning`'s", ratio, "x", target="at most 10x")
    yield Row("`neurosurgeon-latency` in the simulator", ours_a_second("neurosurgeon-latency"), "steps/s")
    yield Row("A plain Python policy in the simulator", ours_a_second(OwnPolicy(), 20_000), "steps/s")

"""`exact` against OR-Tools CP-SAT on the same model, graph by graph, one thread each."""

import statistics
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, median_ms
from benchmarks.peers import ask_peer, peer_python
from tiercut.graphs.arrays import owners
from tiercut.graphs.generator import paper_set
from tiercut.planners.registry import plan

GRAPHS, PEER_LIMIT_S = 31, 2


def for_peer(costs):
    return {
        "seconds": np.c_[costs.run_s[:, 0], costs.up_s, costs.run_s[:, 1], costs.down_s].tolist(),
        "edges": np.c_[owners(costs.child_start), costs.children].tolist(),
        "watts": [costs.device_watts, costs.upload_watts, 0, costs.download_watts],
        "time_weight": costs.time_weight,
        "energy_weight": costs.energy_weight,
    }


def solved_by_peer(plans):
    request = {"time_limit_s": PEER_LIMIT_S, "problems": [for_peer(each.problem.costs) for each in plans]}
    script = Path(__file__).with_name("planning_cp_sat.py")
    answers = ask_peer(peer_python("ortools", "ortools>=9.12"), script, request)
    for ours, theirs in zip(plans, answers, strict=True):
        if theirs["proved"]:  # both must have solved the same problem
            assert ours.profit - 1e-5 <= ours.problem.price_sides(theirs["sides"]).profit <= ours.bound + 1e-9
    return answers


def measure():
    graphs = list(paper_set("test", 40, count=GRAPHS))
    plans = [plan(graph, "exact", "always") for graph in graphs]
    ours_ms = [
        median_ms(lambda g=graph: plan(g, "exact", "always"), rounds=3, warm_up=0)[0] for graph in graphs
    ]
    answers = solved_by_peer(plans)
    theirs_ms = [answer["seconds"] * 1e3 for answer in answers]
    peer, what = (
        f"OR-Tools CP-SAT, stopped at {PEER_LIMIT_S} s",
        f"exact, always, {GRAPHS} graphs of 40 tasks",
    )
    medians = statistics.median(ours_ms), statistics.median(theirs_ms)
    yield Row(f"{what}: median time", medians[0], "ms", peer, medians[1], target="1,000x")
    yield Row(f"{what}: median of the ratios to CP-SAT", np.median(np.divide(theirs_ms, ours_ms)), "x")
    proved = sum(each.proved for each in plans), sum(answer["proved"] for answer in answers)
    yield Row(f"{what}: proved", proved[0], "graphs", peer, proved[1] or None, higher_is_better=True)

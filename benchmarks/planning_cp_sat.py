"""The `always` model for OR-Tools CP-SAT. It runs in an environment of its own; see planning.py.

Each resource has a clock after each task, so that loads are linear and need no condition. Only the wait for
a parent on the other side is conditional. Times are whole microseconds.
"""

import json
import sys
import time

from ortools.sat.python import cp_model

TICKS_PER_S = 1_000_000


def build(problem):
    model = cp_model.CpModel()
    durations = [[round(seconds * TICKS_PER_S) for seconds in task] for task in problem["seconds"]]
    horizon = sum(map(sum, durations))
    on_edge = [model.new_bool_var("") for _ in durations]
    clocks, before, energy = [], [0] * 4, 0
    for offloaded, (local, *remote) in zip(on_edge, durations, strict=True):
        loads = [local * (1 - offloaded)] + [duration * offloaded for duration in remote]
        after = [model.new_int_var(0, horizon, "") for _ in loads]
        for resource, load in enumerate(loads):
            model.add(after[resource] >= before[resource] + load)
            energy += problem["watts"][resource] * load
        for stage in 2, 3:  # the edge waits for the uplink, the downlink for the edge
            model.add(after[stage] >= after[stage - 1] + loads[stage])
        clocks.append(before := after)
    for parent, child in problem["edges"]:
        comes_back, goes_up = [on_edge[parent], ~on_edge[child]], [~on_edge[parent], on_edge[child]]
        model.add(clocks[child][0] >= clocks[parent][3] + durations[child][0]).only_enforce_if(comes_back)
        model.add(clocks[child][1] >= clocks[parent][0] + durations[child][1]).only_enforce_if(goes_up)
    makespan = model.new_int_var(0, horizon, "")
    model.add(makespan >= before[0])
    model.add(makespan >= before[3])
    model.minimize(makespan + problem["energy_weight"] / problem["time_weight"] * energy)
    for offloaded in on_edge:
        model.add_hint(offloaded, True)  # the plan that `exact` starts from
    return model, on_edge


def solve(problem, time_limit_s):
    model, on_edge = build(problem)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.linearization_level = 2  # about twice as fast as the default where it proves
    solver.parameters.max_time_in_seconds = time_limit_s
    started = time.perf_counter()
    status = solver.solve(model)
    seconds = min(time.perf_counter() - started, time_limit_s)
    sides = [solver.value(side) for side in on_edge] if status != cp_model.UNKNOWN else None
    return {"seconds": seconds, "proved": status == cp_model.OPTIMAL, "sides": sides}


if __name__ == "__main__":
    request = json.load(sys.stdin)
    print(json.dumps([solve(problem, request["time_limit_s"]) for problem in request["problems"]]))

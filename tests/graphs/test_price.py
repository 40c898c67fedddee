import random
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import plain
from tiercut.errors import InputError
from tiercut.graphs.costs import FIRST_CELL, RESOURCES
from tiercut.graphs.graph import TaskGraph
from tiercut.graphs.price import advance, new_state, preview
from tiercut.graphs.problem import Problem

cases = given(st.integers(0, 10**6), st.integers(1, 14), st.sampled_from(["always", "crossing"]))


def random_plan(seed, tasks, transfers):
    listed = plain.random_graph(seed, tasks)
    chosen = random.Random(seed).sample([task["id"] for task in listed["tasks"]], tasks // 2)
    return listed, Problem(TaskGraph(**listed), transfers).price(chosen)


@pytest.mark.parametrize(
    ("transfers", "time_s", "energy_j"), [("always", 2.86, 10.576), ("crossing", 2.65, 9.588)]
)
def test_the_worked_example(shared, transfers, time_s, energy_j):
    plan = Problem(TaskGraph.load(shared / "reference/graphs/example.json"), transfers).price(["1", "2", "3"])
    assert (plan.time_s, plan.energy_j) == pytest.approx((time_s, energy_j))


@cases
def test_equals_the_plain_definition(seed, tasks, transfers):
    listed, plan = random_plan(seed, tasks, transfers)
    expected = plain.price(listed, plan.order, plan.on_edge, transfers)
    assert (plan.time_s, plan.energy_j, plan.profit) == pytest.approx(expected, rel=1e-12, abs=1e-12)


@cases
def test_steps_never_overlap_and_add_up_to_the_price(seed, tasks, transfers):
    listed, plan = random_plan(seed, tasks, transfers)
    system, energy_j = listed["system"], 0
    all_watts = system["device_watts"], system["upload_watts"], 0, system["download_watts"]
    for resource, watts in zip(RESOURCES, all_watts, strict=True):
        spans = sorted((step.start_s, step.end_s) for step in plan.steps if step.resource == resource)
        assert all(end <= start + 1e-9 for (_, end), (start, stop) in pairwise(spans) if stop > start)
        energy_j += watts * sum(end - start for start, end in spans)
    assert energy_j == pytest.approx(plan.energy_j)
    assert max(step.end_s for step in plan.steps) == plan.time_s
    assert {step.name for step in plan.steps if step.resource == "edge"} == set(plan.on_edge)


@cases
def test_a_preview_foretells_the_step_and_changes_nothing(seed, tasks, transfers):
    plan = random_plan(seed, tasks, transfers)[1]
    costs, foretold = plan.problem.costs, np.zeros(FIRST_CELL)
    state = new_state(costs)
    for task, side in enumerate(plan.sides):
        before = state.copy()
        preview(costs, state, task, 1 - side, foretold)
        preview(costs, state, task, side, foretold)
        assert np.array_equal(state, before)
        advance(costs, state, task, side)
        assert np.array_equal(state[:FIRST_CELL], foretold)


def test_tied_ranks_keep_file_order_but_no_child_precedes_its_parent():
    tasks = [{"id": name, "work": 0} for name in "cab"] + [{"id": "d", "work": 1}]
    assert Problem(TaskGraph(tasks=tasks, edges=[{"from": "b", "to": "c"}])).order == list("dabc")


@pytest.mark.parametrize(
    ("order", "message"),
    [("ba", "'b' before its parent 'a'"), ("aa", "each of the 2 tasks once"), ("ax", "no task 'x'")],
)
def test_refuses_a_wrong_order(order, message):
    graph = TaskGraph(tasks=[{"id": name, "work": 1} for name in "ab"], edges=[{"from": "a", "to": "b"}])
    with pytest.raises(InputError, match=message):
        Problem(graph, order=list(order))


def test_a_choice_that_could_be_misread_is_refused():
    problem = Problem(TaskGraph(tasks=[{"id": number, "work": 1} for number in (1, 2)]))
    assert problem.price([2]).on_edge == ["2"]
    with pytest.raises(InputError, match="list of task ids"):
        problem.price({"1": False, "2": True})
    for sides in ["device", "edge"], [0.2, 0.9]:
        with pytest.raises(InputError, match="Each side"):
            problem.price_sides(sides)

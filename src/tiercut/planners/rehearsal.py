"""A tiny problem, planned once so that compiling or loading machine code does not count as planning time."""

from tiercut.graphs.graph import TaskGraph
from tiercut.graphs.parts import Edge, Task
from tiercut.graphs.problem import Problem
from tiercut.planners.blind import AllLocal
from tiercut.planners.planner import Planner

_rehearsed: set[type] = set()


def tiny_problem() -> Problem:
    tasks = [Task(id=name, work=1e6, input_bytes=1e6, output_bytes=1e6) for name in "ab"]
    return Problem(TaskGraph(tasks=tasks, edges=[Edge(parent="a", child="b")]))


def rehearse(planner: Planner) -> None:
    """A user's own planner may keep state, so it sees no problem but theirs. It needs only the price."""
    if (kind := type(planner)) not in _rehearsed:
        is_built_in = kind.__module__.startswith("tiercut.")
        (planner if is_built_in else AllLocal()).plan(tiny_problem())
        _rehearsed.add(kind)

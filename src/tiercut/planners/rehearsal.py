"""A tiny problem, planned once so that loading machine code does not count as planning time."""

from tiercut.graphs.graph import TaskGraph
from tiercut.graphs.parts import Edge, Task
from tiercut.graphs.problem import Problem


def tiny_problem() -> Problem:
    tasks = [Task(id=name, work=1e6, input_bytes=1e6, output_bytes=1e6) for name in "ab"]
    return Problem(TaskGraph(tasks=tasks, edges=[Edge(parent="a", child="b")]))

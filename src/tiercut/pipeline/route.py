"""The calls that carry out a placement. Each value crosses once, and only to reach the other side."""

from collections.abc import Collection, Sequence

from tiercut.pipeline.definition import Definition
from tiercut.transport import tiercut_pb2 as pb


def route(
    definition: Definition, on_edge: Sequence[str], given: Collection[str], wanted: Collection[str]
) -> list[pb.RunTasks]:
    """`on_edge` is in order, `given` is what the device has or will make, and `wanted` what it needs.

    A call ends where a result has to come back, and a new one begins where a value has to go up, so that
    neither waits for an unrelated task.
    """
    steps: list[pb.RunTasks] = []
    rank, sent = {name: place for place, name in enumerate(given)}, set(on_edge)
    for name in on_edge:
        for source in sorted((rank.keys() & definition.tasks[name].reads) - sent, key=rank.__getitem__):
            steps.append(pb.RunTasks(brings=source))
            sent.add(source)
        if not steps or steps[-1].wants:
            steps.append(pb.RunTasks())
        steps[-1].tasks.append(name)
        if name in wanted:
            steps[-1].wants = name
    for number, step in enumerate(steps):
        step.step, step.is_last = number, step is steps[-1]
    return steps

"""The pieces of data that the `crossing` model moves: who makes each, who reads it, and its size."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tiercut.errors import InputError
from tiercut.graphs.arrays import Floats, Ints, distinct_pairs
from tiercut.graphs.parts import Edge, Task

NO_MAKER = -1  # the item starts on the device


class Arrows(NamedTuple):
    """Edges, with the indices of their tasks."""

    parent: Ints
    child: Ints
    edges: Sequence[Edge]


class Items:
    def __init__(self, tasks: Sequence[Task], arrows: Arrows) -> None:
        self._tasks = tasks
        self._numbers: dict[tuple[int, Hashable], int] = {}
        self._stated_bytes: dict[int, float] = {}
        parents, children = arrows.parent.tolist(), arrows.child.tolist()
        readers, inputs = _columns(self._inputs(set(children)))
        carried = np.fromiter(map(self._carried, parents, children, arrows.edges), np.int64)
        self.reader, self.read = distinct_pairs(np.append(readers, arrows.child), np.append(inputs, carried))
        self.returner, self.returned = _columns(self._outputs(set(parents)))
        self.maker: Ints = np.array([maker for maker, _ in self._numbers], np.int64)
        self.bytes: Floats = np.array([self._bytes(*entry) for entry in enumerate(self._numbers)], float)

    def names(self) -> list[str]:
        return [self._name(maker, key) for maker, key in self._numbers]

    def _inputs(self, children: set[int]) -> list[tuple[int, int]]:
        reads = []
        for index, task in enumerate(self._tasks):
            if task.inputs is not None:
                reads += [(index, self._number(NO_MAKER, *item)) for item in task.inputs.items()]
            elif index not in children:
                reads.append((index, self._number(NO_MAKER, (index,), task.input_bytes)))
        return reads

    def _outputs(self, parents: set[int]) -> list[tuple[int, int]]:
        results = []
        for index, task in enumerate(self._tasks):
            if task.outputs is not None:
                results += [(index, self._number(index, *item)) for item in task.outputs.items()]
            elif index not in parents:
                results.append((index, self._number(index, None, None)))
        return results

    def _carried(self, parent: int, child: int, edge: Edge) -> int:
        is_own = edge.item is None and edge.bytes is not None
        return self._number(parent, (child, edge.bytes) if is_own else edge.item, edge.bytes)

    def _number(self, maker: int, key: Hashable, size: float | None) -> int:
        """The key is the item's name; None for a whole result; a tuple for what one task alone reads."""
        number = self._numbers.setdefault((maker, key), len(self._numbers))
        if size is not None and self._stated_bytes.setdefault(number, size) != size:
            sizes = f"{self._stated_bytes[number]:g} and {size:g} bytes"
            item = (
                f"the input {key!r}"
                if maker == NO_MAKER
                else f"the item {key!r} of task {self._tasks[maker].id!r}"
            )
            raise InputError(f"{item} is given as both {sizes}. Use one size, or two names")
        return number

    def _bytes(self, number: int, key: tuple[int, Hashable]) -> float:
        return self._stated_bytes.get(number, self._tasks[key[0]].output_bytes)

    def _name(self, maker: int, key: Hashable) -> str:
        if isinstance(key, tuple):
            reader = self._tasks[key[0]].id
            return f"input of {reader}" if maker == NO_MAKER else f"{self._tasks[maker].id} to {reader}"
        return f"result of {self._tasks[maker].id}" if key is None else str(key)


def _columns(pairs: list[tuple[int, int]]) -> tuple[Ints, Ints]:
    first, second = np.array(pairs, np.int64).reshape(-1, 2).T.copy()
    return first, second

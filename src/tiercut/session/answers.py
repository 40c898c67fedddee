"""Whether a worker's answer can be the model's outputs."""

from typing import Any

import numpy as np

from tiercut.errors import InputError
from tiercut.model.feeds import DTYPES
from tiercut.session.frame import Tensors


class AnswerCheck:
    def __init__(self, whole: Any) -> None:
        self._types = {output.name: output.type for output in whole.get_outputs()}
        self._shapes = {output.name: output.shape for output in whole.get_outputs()}

    def require(self, answer: Tensors) -> None:
        for name, kind in self._types.items():
            if name not in answer or answer[name].dtype != DTYPES.get(kind, np.object_):
                raise InputError(f"its answer lacks the output {name!r} as a {kind}")
            if not _fits(answer[name].shape, self._shapes[name]):
                raise InputError(f"its answer gives {name!r} the shape {list(answer[name].shape)}")

    def learn(self, own: Tensors) -> None:
        """Exporters leave stale shapes. One that the model itself breaks is not held against workers."""
        for name, declared in self._shapes.items():
            if not _fits(getattr(own[name], "shape", ()), declared):
                self._shapes[name] = []


def _fits(shape: tuple[int, ...], declared: list[Any]) -> bool:
    """An empty declaration is a scalar's, or says nothing."""
    sizes = zip(shape, declared, strict=False)
    agree = all(size == axis or not isinstance(axis, int) for size, axis in sizes)
    return not declared or (len(shape) == len(declared) and agree)

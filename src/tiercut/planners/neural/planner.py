"""The planner that runs a trained network in ONNX Runtime: one pass along the order, and no search."""

from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx.utils import Extractor

from tiercut.errors import InputError
from tiercut.files.disk import PathLike, read_bytes
from tiercut.graphs.arrays import Ints
from tiercut.graphs.problem import Plan, Problem
from tiercut.model.runtime import RuntimeOptions, open_session, run_session
from tiercut.planners.neural.features import FEATURES, Inputs
from tiercut.planners.neural.process import Episodes
from tiercut.planners.neural.saved import DECODER, ENCODER, METADATA_KEY, SHIPPED, PlannerRecord, window_of


class NeuralPlanner:
    """The shipped planner, or one that `train_planner` saved. `record` says how it was trained."""

    def __init__(self, path: PathLike = SHIPPED, content: bytes | None = None) -> None:
        self._content = read_bytes(path, PlannerRecord.max_mb) if content is None else content
        model = _parse(self._content, path)
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        if METADATA_KEY not in metadata:
            raise _not_a_planner(path)
        self.path, self.record = path, PlannerRecord.parse(metadata[METADATA_KEY], path)
        self._encoder, self._decoder = (_open_part(model, *part, path) for part in (ENCODER, DECODER))

    def plan(self, problem: Problem) -> Plan:
        features, episode = FEATURES[self.record.features], Episodes(problem.costs)
        tasks = features.of_tasks(problem.costs, episode.loads)
        memory, own, state = run_session(self._encoder, ENCODER[1], {"tasks": tasks})
        step = _Step(self._decoder, episode.observed[:, : features.observed], state)
        for task in range(episode.tasks):
            episode.step(step.choose(own[task], memory[window_of(task, self.record.reach)]))
        return problem.price_sides(episode.sides[:, 0])

    def __reduce__(self) -> tuple[Any, ...]:
        """Sessions do not pickle, and another machine may lack the file."""
        return type(self), (self.path, self._content)


class _Step:
    """The decoder on buffers that stay bound, since `session.run` costs more than a step's arithmetic."""

    def __init__(self, decoder: Any, observed: Inputs, state: Inputs) -> None:
        self._decoder, self._binding = decoder, decoder.io_binding()
        self._own_task, self._state, self._next_state = state[0, 0].copy(), state, state.copy()
        self._side = np.zeros(1, np.int64)
        for name, array in [("observed", observed), ("own_task", self._own_task), ("state", state)]:
            self._binding.bind_input(name, *_in_place(array))
        for name, array in [("side", self._side), ("next_state", self._next_state)]:
            self._binding.bind_output(name, *_in_place(array))

    def choose(self, own_task: Inputs, window: Inputs) -> Ints:
        self._own_task[:] = own_task
        self._binding.bind_cpu_input("window", window)
        self._decoder.run_with_iobinding(self._binding)
        self._state[:] = self._next_state
        return self._side


def _in_place(array: Any) -> tuple[Any, ...]:
    return "cpu", 0, array.dtype, array.shape, array.ctypes.data


def _parse(content: bytes, path: PathLike) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(content)
    except DecodeError:
        raise _not_a_planner(path) from None


def _open_part(model: onnx.ModelProto, inputs: list[str], outputs: list[str], path: PathLike) -> Any:
    try:
        part = Extractor(model).extract_model(inputs, outputs)
    except (KeyError, ValueError):
        raise _not_a_planner(path) from None
    return open_session(part.SerializeToString(), RuntimeOptions(threads=1), part_of=str(path))


def _not_a_planner(path: PathLike) -> InputError:
    return InputError(f"{path} is not a saved planner, or is cut short. `tiercut train planner` makes one.")

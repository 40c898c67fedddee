"""A pipeline's feeds from files, and its outputs as arrays that a file can hold."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tiercut.errors import InputError
from tiercut.files.disk import PathLike
from tiercut.live.feeds import FileFeeds
from tiercut.live.images import ImageReader
from tiercut.pipeline.definition import Definition
from tiercut.pipeline.tasks import Values


class _Input(NamedTuple):
    name: str
    type: str = "anything"
    shape: tuple[int | None, ...] = ()


_PIXELS = _Input("photo", "tensor(uint8)", (None, None, 3))
_BATCH = _Input("photo", "tensor(float)", (1, 3, None, None))


class _Inputs:
    """A pipeline's inputs, told as ONNX Runtime tells a model's."""

    def __init__(self, definition: Definition) -> None:
        needed = {name for task in definition.tasks.values() for name in task.needs}
        self._required = [_Input(name) for name in definition.inputs if name in needed]
        self._optional = [_Input(name) for name in definition.inputs if name not in needed]

    def get_inputs(self) -> list[_Input]:
        return self._required

    def get_overridable_initializers(self) -> list[_Input]:
        return self._optional


class PipelineFeeds(FileFeeds):
    """A photo is height x width x 3 bytes, or with `normalize` 1 x 3 x height x width floats."""

    def __init__(
        self,
        definition: Definition,
        paths: Sequence[PathLike],
        normalize: str | None = None,
        bgr: bool = False,
    ) -> None:
        super().__init__(_Inputs(definition), paths)
        self._definition, self._normalize, self._bgr = definition, normalize, bgr

    def _read(self, path: Any) -> dict[str, Any]:
        feed = super()._read(path)
        try:
            self._definition.request(self._definition.exits, feed)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        return feed

    @cached_property
    def _images(self) -> ImageReader:
        if self._normalize is None:
            return ImageReader(_PIXELS, "none", self._bgr, None)
        return ImageReader(_BATCH, self._normalize, self._bgr, None)


def pipeline_feeds(
    definition: Definition, paths: Sequence[PathLike], normalize: str | None = None, bgr: bool = False
) -> Sequence[Values]:
    """The first is read at once, so that a wrong input is refused before anything is started."""
    if not paths:
        try:
            definition.request(definition.exits, {})
        except InputError as error:
            raise InputError(f"{error} After the pipeline, name a photo or an .npy or .npz file.") from None
        return [{}]
    feeds = PipelineFeeds(definition, paths, normalize, bgr)
    feeds[0]
    return feeds


def as_arrays(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """Arrays, numbers and text stay as they are, and anything else becomes JSON text."""
    kept = (np.ndarray, np.generic, bool, float, complex, str, bytes)
    return {
        name: value if isinstance(value, kept) or _is_word(value) else json.dumps(_for_json(value))
        for name, value in outputs.items()
    }


def _is_word(value: Any) -> bool:
    return isinstance(value, int) and value.bit_length() < 64


def _for_json(value: Any) -> Any:
    match value:
        case np.ndarray() | np.generic():
            return _for_json(value.tolist())
        case list() | tuple():
            return [_for_json(item) for item in value]
        case dict():
            return {str(key): _for_json(item) for key, item in value.items()}
    return value if isinstance(value, int | float | str | None) else str(value)

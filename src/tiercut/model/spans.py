"""Where a tensor's values lie: in the model's own file, or in a file beside it."""

import math
from pathlib import Path
from typing import NamedTuple

from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo

from tiercut.errors import ModelError

SMALL_BYTES = 1024  # smaller tensors may be shapes and axes, which type inference must see


class Span(NamedTuple):
    source: Path | bytes
    offset: int
    length: int

    def read(self) -> bytes:
        if isinstance(self.source, bytes):
            return self.source[self.offset : self.offset + self.length]
        try:
            with self.source.open("rb") as file:
                file.seek(self.offset)
                return file.read(self.length)
        except OSError as error:
            raise ModelError(f"Cannot read the weights in {self.source}: {error.strerror}.") from None


class Finder:
    """Gives each tensor's values, and the place from which they can be read again, if they are many."""

    def __init__(self, content: bytes, path: Path | None) -> None:
        self._content = content
        self._path = path
        self._position = 0

    def find(self, tensor: TensorProto) -> tuple[bytes, Span | None]:
        if tensor.data_location == TensorProto.EXTERNAL:
            span = self._external(tensor)
            return span.read(), span if span.length >= SMALL_BYTES else None
        if not tensor.HasField("raw_data"):
            tensor = numpy_helper.from_array(numpy_helper.to_array(tensor))
        values = tensor.raw_data
        return values, self._inline(values) if len(values) >= SMALL_BYTES else None

    def _inline(self, values: bytes) -> Span | None:
        # Tensors lie in the file in their order, so a short search from the last one nearly always hits.
        offset = self._content.find(values[:64], self._position)
        if offset < 0 or not self._content.startswith(values, offset):
            offset = self._content.find(values, self._position)
        if offset < 0 and (offset := self._content.find(values)) < 0:
            return None
        self._position = offset + len(values)
        return Span(self._path.resolve() if self._path else self._content, offset, len(values))

    def _external(self, tensor: TensorProto) -> Span:
        info = ExternalDataInfo(tensor)
        file = self._data_file(info.location)
        item_bytes = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        span = Span(file, info.offset or 0, info.length or math.prod(tensor.dims) * item_bytes)
        if span.offset + span.length > file.stat().st_size:
            raise ModelError(
                f"{file} is cut short: it ends before the weight {tensor.name!r}. Fetch it again."
            )
        return span

    def _data_file(self, location: str) -> Path:
        if self._path is None:
            raise ModelError(f"This model keeps weights in {location!r}, so give its path, not its bytes.")
        file = (self._path.parent / location).resolve()
        # In a Hugging Face cache, the model and its weights are both links into one other folder.
        if not any(map(file.is_relative_to, (self._path.parent.resolve(), self._path.resolve().parent))):
            raise ModelError(
                f"{self._path} names weights outside its folder, {location!r}. Move them into it."
            )
        if not file.is_file():
            raise ModelError(
                f"{self._path} keeps weights in {location!r}, which is missing. Put it beside it."
            )
        return file

"""Large weights stay where they are, in the model's files, and are read when a part is written."""

import hashlib
import math
from pathlib import Path
from typing import BinaryIO, NamedTuple

from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo

from tiercut.errors import ModelError
from tiercut.files.disk import replacing
from tiercut.model.protos import all_tensors

SMALL_BYTES = 1024  # smaller ones may be shapes and axes, which type inference must see
MAX_INLINE_BYTES = 1_900_000_000  # a protobuf message holds at most 2 GiB
_VALUE_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")


class _Span(NamedTuple):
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


class Weights:
    """Takes the large tensors out of `model`, and leaves in each a stub that holds its digest."""

    def __init__(self, model: ModelProto, content: bytes, path: Path | None) -> None:
        self._spans: dict[str, _Span] = {}
        finder = _Finder(content, path)
        for tensor in all_tensors(model):
            if tensor.data_type != TensorProto.STRING:
                self._take(tensor, *finder.find(tensor))

    def _take(self, tensor: TensorProto, values: bytes, span: _Span | None) -> None:
        if span is None or len(values) < SMALL_BYTES:
            _set_values(tensor, values)
        else:
            self._spans[make_stub(tensor, values)] = span

    def size_bytes(self, part: ModelProto) -> int:
        return sum(self._spans[_digest(tensor)].length for tensor in all_tensors(part) if is_stub(tensor))

    def write(self, part: ModelProto, file: BinaryIO, overflow: Path) -> None:
        """Write `part` with its weights, which go to the file `overflow` if they are too many for one."""
        frame = ModelProto()
        frame.CopyFrom(part)
        if self.size_bytes(part) > MAX_INLINE_BYTES:
            self._write_beside(frame, overflow)
            file.write(frame.SerializeToString())
            return
        del frame.graph.initializer[:]
        file.write(self.filled(frame).SerializeToString())
        # Protobuf merges messages that follow one another, so only one weight is in memory at a time.
        for tensor in part.graph.initializer:
            file.write(self.filled(ModelProto(graph=GraphProto(initializer=[tensor]))).SerializeToString())

    def filled(self, model: ModelProto) -> ModelProto:
        for tensor in filter(is_stub, all_tensors(model)):
            _set_values(tensor, self._read(tensor))
        return model

    def _write_beside(self, model: ModelProto, path: Path) -> None:
        with replacing(path) as file:
            for tensor in filter(is_stub, all_tensors(model)):
                offset = file.seek(-file.tell() % 4096, 1)  # aligned, so that it can be mapped
                _set_external(
                    tensor, location=path.name, offset=offset, length=file.write(self._read(tensor))
                )

    def _read(self, stub: TensorProto) -> bytes:
        span = self._spans[_digest(stub)]
        values = span.read()
        if hashlib.sha256(values).hexdigest() != _digest(stub):
            raise ModelError(f"{span.source!s} has changed since it was loaded. Load the model again.")
        return values


def is_stub(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def make_stub(tensor: TensorProto, values: bytes) -> str:
    digest = hashlib.sha256(values).hexdigest()
    _set_external(tensor, location=digest)
    return digest


def _digest(stub: TensorProto) -> str:
    return str(stub.external_data[0].value)


def _clear(tensor: TensorProto) -> None:
    for field in (*_VALUE_FIELDS, "external_data", "data_location", "doc_string", "metadata_props"):
        tensor.ClearField(field)  # type: ignore[arg-type]


def _set_values(tensor: TensorProto, values: bytes) -> None:
    _clear(tensor)
    tensor.raw_data = values


def _set_external(tensor: TensorProto, **entries: object) -> None:
    _clear(tensor)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


class _Finder:
    """Gives each tensor's values, and the place from which they can be read again."""

    def __init__(self, content: bytes, path: Path | None) -> None:
        self._content = content
        self._path = path
        self._position = 0

    def find(self, tensor: TensorProto) -> tuple[bytes, _Span | None]:
        if tensor.data_location == TensorProto.EXTERNAL:
            span = self._external(tensor)
            return span.read(), span
        if not tensor.HasField("raw_data"):
            tensor = numpy_helper.from_array(numpy_helper.to_array(tensor))
        values = tensor.raw_data
        return values, self._inline(values) if len(values) >= SMALL_BYTES else None

    def _inline(self, values: bytes) -> _Span | None:
        # Tensors lie in the file in their order, so a short search from the last one nearly always hits.
        offset = self._content.find(values[:64], self._position)
        if offset < 0 or not self._content.startswith(values, offset):
            offset = self._content.find(values, self._position)
        if offset < 0 and (offset := self._content.find(values)) < 0:
            return None
        self._position = offset + len(values)
        return _Span(self._path.resolve() if self._path else self._content, offset, len(values))

    def _external(self, tensor: TensorProto) -> _Span:
        info = ExternalDataInfo(tensor)
        file = self._data_file(info.location)
        item_bytes = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        span = _Span(file, info.offset or 0, info.length or math.prod(tensor.dims) * item_bytes)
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

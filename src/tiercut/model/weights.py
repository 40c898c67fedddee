"""Large weights stay where they are, in the model's files, and are read when a part is written."""

import hashlib
from pathlib import Path
from typing import BinaryIO

from google.protobuf.wrappers_pb2 import UInt64Value
from onnx import GraphProto, ModelProto, TensorProto

from tiercut.errors import ModelError
from tiercut.files.disk import replacing
from tiercut.model.protos import all_tensors
from tiercut.model.spans import Finder, Span

MAX_INLINE_BYTES = 1_900_000_000  # a protobuf message holds at most 2 GiB
_VALUE_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")


class Weights:
    """Takes the large tensors out of `model`, and leaves in each a stub that holds its digest."""

    def __init__(self, model: ModelProto, content: bytes, path: Path | None) -> None:
        self._spans: dict[str, Span] = {}
        finder = Finder(content, path)
        for tensor in all_tensors(model):
            if tensor.data_type != TensorProto.STRING:
                self._take(tensor, *finder.find(tensor))

    def _take(self, tensor: TensorProto, values: bytes, span: Span | None) -> None:
        if span is None:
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
        else:
            self._write_inline(frame, take_large_initializers(frame.graph), file)

    def _write_inline(self, frame: ModelProto, large: list[TensorProto], file: BinaryIO) -> None:
        """Large values bypass protobuf, which would copy them three times and block other threads."""
        graph = self.filled(frame).graph.SerializeToString()
        frame.ClearField("graph")
        lengths = [self._spans[_digest(stub)].length for stub in large]
        heads = list(map(_initializer_head, large, lengths))
        size = len(graph) + sum(map(len, heads)) + sum(lengths)
        file.write(frame.SerializeToString() + _field_head(ModelProto.GRAPH_FIELD_NUMBER, size) + graph)
        for head, stub in zip(heads, large, strict=True):
            file.writelines((head, self._read(stub)))

    def filled(self, model: ModelProto) -> ModelProto:
        for tensor in filter(is_stub, all_tensors(model)):
            _set_values(tensor, self._read(tensor))
        return model

    def _write_beside(self, model: ModelProto, path: Path) -> None:
        with replacing(path) as file:
            for tensor in filter(is_stub, all_tensors(model)):
                offset = file.seek(-file.tell() % 4096, 1)  # aligned, so that it can be mapped
                length = file.write(self._read(tensor))
                _set_external(tensor, location=path.name, offset=offset, length=length)

    def _read(self, stub: TensorProto) -> bytes:
        span = self._spans[_digest(stub)]
        values = span.read()
        if hashlib.sha256(values).hexdigest() != _digest(stub):
            raise ModelError(f"{span.source!s} has changed since it was loaded. Load the model again.")
        return values


def _initializer_head(stub: TensorProto, length: int) -> bytes:
    """What stands before an initializer's raw values in a serialised graph."""
    head = TensorProto(name=stub.name, data_type=stub.data_type, dims=stub.dims).SerializeToString()
    head += _field_head(TensorProto.RAW_DATA_FIELD_NUMBER, length)
    return _field_head(GraphProto.INITIALIZER_FIELD_NUMBER, len(head) + length) + bytes(head)


def _field_head(number: int, length: int) -> bytes:
    """A field's tag and length. The length's encoding is borrowed from a message of one integer."""
    return bytes([number << 3 | 2]) + UInt64Value(value=length).SerializeToString()[1:]


def take_large_initializers(graph: GraphProto) -> list[TensorProto]:
    initializers = list(graph.initializer)
    del graph.initializer[:]
    graph.initializer.extend(each for each in initializers if not is_stub(each))
    return list(filter(is_stub, initializers))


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
        tensor.ClearField(field)


def _set_values(tensor: TensorProto, values: bytes) -> None:
    _clear(tensor)
    tensor.raw_data = values


def _set_external(tensor: TensorProto, **entries: object) -> None:
    _clear(tensor)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))

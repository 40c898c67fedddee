"""A value as a payload of the wire: its large arrays as tensors, and all else as JSON in one more tensor."""

import json
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiercut import wire
from tiercut.errors import InputError
from tiercut.pipeline.values import MAX_DEPTH

LAYOUT = "layout"
MAX_LAYOUT_BYTES = 64 << 20
INLINE_BYTES = 256  # so that a long list of small arrays stays under the wire's limit on tensors

_DTYPE = re.compile(r"\|O|[<>|][biufcSUMm]\d{1,9}(\[\w{1,12}\])?")

Tensors = dict[str, NDArray[Any]]


def pack(value: Any, link_mbps: float = 0.0) -> bytes:
    """The value must have passed `size_bytes`. One that is above a limit raises InputError."""
    tensors: Tensors = {}
    layout = json.dumps(_describe(value, tensors), separators=(",", ":")).encode()
    _check_layout(len(layout))
    return wire.encode({LAYOUT: np.frombuffer(layout, np.uint8), **tensors}, link_mbps=link_mbps)


def unpack(payload: bytes) -> Any:
    tensors = wire.decode(payload)
    try:
        _check_layout(tensors[LAYOUT].nbytes)
        return _build(json.loads(tensors.pop(LAYOUT).tobytes()), tensors, 0)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise InputError(f"a value arrived malformed ({type(error).__name__})") from None


def _check_layout(size_bytes: int) -> None:
    if size_bytes > MAX_LAYOUT_BYTES:
        raise InputError(f"a value's text and numbers outside arrays are above {MAX_LAYOUT_BYTES:,} bytes")


def _describe(value: Any, tensors: Tensors) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        array, kind = np.asarray(value), "array" if isinstance(value, np.ndarray) else "scalar"
        return {kind: [array.dtype.str, array.shape, _stow(array, tensors)]}
    match value:
        case list():
            return [_describe(item, tensors) for item in value]
        case tuple():
            return {"tuple": [_describe(item, tensors) for item in value]}
        case dict():
            return {"dict": [_describe(item, tensors) for pair in value.items() for item in pair]}
        case bytes():
            return {"bytes": _stow(np.frombuffer(value, np.uint8), tensors)}
        case complex():
            return {"complex": [value.real, value.imag]}
        case int() if value.bit_length() > 64:
            return {"int": f"{value:x}"}
    return value


def _stow(array: NDArray[Any], tensors: Tensors) -> str | int:
    """The array's bytes in hexadecimal, or the number of the tensor that holds them."""
    if not array.dtype.hasobject and array.nbytes <= INLINE_BYTES:
        return array.tobytes().hex()
    is_wire_type = array.dtype.kind in "biufcO" and array.dtype.isnative
    tensors[str(len(tensors))] = array if is_wire_type else np.frombuffer(array.tobytes(), np.uint8)
    return len(tensors) - 1


def _build(node: Any, tensors: Tensors, depth: int) -> Any:
    if not isinstance(node, list | dict):
        return node
    if depth > MAX_DEPTH:
        raise ValueError
    match node:
        case [*items] | {"tuple": [*items]} | {"dict": [*items]}:
            built = [_build(item, tensors, depth + 1) for item in items]
            if isinstance(node, list):
                return built
            return tuple(built) if "tuple" in node else dict(zip(built[::2], built[1::2], strict=True))
        case {"array": [dtype, shape, place]}:
            return _array(dtype, _fetch(place, tensors)).reshape(shape)
        case {"scalar": [dtype, [], place]}:
            return _array(dtype, _fetch(place, tensors)).reshape(())[()]
        case {"bytes": place}:
            return _array("|u1", _fetch(place, tensors)).tobytes()
        case {"complex": [real, imaginary]}:
            return complex(real, imaginary)
    return int(node["int"], 16)


def _fetch(place: Any, tensors: Tensors) -> NDArray[Any]:
    """Each tensor is used once, so that a short layout cannot stand for a huge value."""
    if isinstance(place, str):
        return np.frombuffer(bytearray.fromhex(place), np.uint8)
    return tensors.pop(str(place))


def _array(dtype: str, stored: NDArray[Any]) -> NDArray[Any]:
    if not _DTYPE.fullmatch(dtype):
        raise ValueError
    return stored if stored.dtype == dtype else stored.view(dtype)  # NumPy refuses to view bytes as objects

"""Floats rounded to one byte, with a step for each channel. Zero stays zero, and is the byte 0."""

import math
from typing import NamedTuple

import numpy as np

from tiercut.wire.chunks import pack_chunk, unpack_chunk
from tiercut.wire.reader import Array, Pieces, Reader, malformed
from tiercut.wire.words import pack_words, unpack_words

STEPS = 254  # one fewer than a byte has, as both ends of a range round outwards
MIN_VALUES_PER_CHANNEL = 16
SINGLE = np.finfo(np.float32)


class _Ranges(NamedTuple):
    axis: int  # the rank itself means a single channel
    low: Array
    high: Array


def pack_int8(array: Array, link_mbps: float) -> Pieces | None:
    """None for NaN, and for magnitudes at which a step would overflow or vanish."""
    largest = max(-float(array.min()), float(array.max()))
    if not 1e-30 < largest < min(float(np.finfo(array.dtype).max), float(SINGLE.max)) / 4:
        return None
    values = array.astype(np.float32, copy=False)
    axis, low, high = min((_ranges(values, axis) for axis in _channel_axes(values.shape)), key=_mean_range)
    short_steps = _round_up_to_16_bits(np.maximum((high - low) / STEPS, SINGLE.smallest_normal))
    steps = _widen(short_steps)
    zero_points = np.ceil(-low / steps).astype(np.uint8)
    levels = values.reshape(_around(values.shape, axis)) / steps[:, None]
    codes = np.rint(levels, out=levels).astype(np.int16).astype(np.uint8)
    channels = [*pack_chunk(short_steps, link_mbps), *pack_chunk(zero_points, link_mbps)]
    return [bytes([axis]), *channels, *pack_words(codes, link_mbps)]


def unpack_int8(reader: Reader, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    (axis,) = reader.fields("B")
    if axis > len(shape):
        raise malformed(f"the shape {shape} has no axis {axis}")
    grouped = _around(shape, axis)
    steps = _widen(unpack_chunk(reader, grouped[1], np.uint16))[:, None]
    zero_points = unpack_chunk(reader, grouped[1])[:, None]
    codes = unpack_words(reader, math.prod(shape), np.dtype(np.uint8)).reshape(grouped)
    with np.errstate(all="ignore"):  # a sender may name any step
        values = np.subtract(codes + zero_points, zero_points, dtype=np.float32)
        values *= steps
        return values.astype(dtype, copy=False)


def _channel_axes(shape: tuple[int, ...]) -> list[int]:
    """Convolutions keep their channels in axis 1, and transformers in the last."""
    axes = sorted({1, len(shape) - 1}) if len(shape) > 1 else []
    return [axis for axis in axes if math.prod(shape) >= shape[axis] * MIN_VALUES_PER_CHANNEL] or [len(shape)]


def _around(shape: tuple[int, ...], axis: int) -> tuple[int, int, int]:
    return math.prod(shape[:axis]), math.prod(shape[axis : axis + 1]), math.prod(shape[axis + 1 :])


def _ranges(values: Array, axis: int) -> _Ranges:
    grouped = values.reshape(_around(values.shape, axis))
    return _Ranges(axis, grouped.min(axis=(0, 2), initial=0), grouped.max(axis=(0, 2), initial=0))


def _mean_range(ranges: _Ranges) -> float:
    return float(np.mean(ranges.high - ranges.low, dtype=np.float64))


def _round_up_to_16_bits(steps: Array) -> Array:
    """The upper half of a float32 is precise enough for a step, and small tensors have many channels."""
    return ((steps.view(np.uint32) + 0xFFFF) >> 16).astype(np.uint16)


def _widen(short_steps: Array) -> Array:
    return (short_steps.astype(np.uint32) << 16).view(np.float32)

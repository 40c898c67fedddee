"""Which tensors are images, and their values as (batch, channel, row, column)."""

import math
from enum import IntEnum

import numpy as np

from tiercut.wire.reader import Array, Reader, malformed

MAX_CHANNELS = 4
MIN_SIDE = 8


class Layout(IntEnum):
    FLAT = 0  # not an image: one channel of one row
    GREY = 1  # (..., rows, columns)
    CHANNELS_FIRST = 2  # (..., channels, rows, columns)
    CHANNELS_LAST = 3  # (..., rows, columns, channels)


def layout_of(shape: tuple[int, ...]) -> Layout:
    if len(shape) >= 3 and shape[-3] <= MAX_CHANNELS and min(shape[-2:]) >= MIN_SIDE:
        return Layout.CHANNELS_FIRST
    if len(shape) >= 3 and shape[-1] <= MAX_CHANNELS and min(shape[-3:-1]) >= MIN_SIDE:
        return Layout.CHANNELS_LAST
    return Layout.GREY if len(shape) in (2, 3) and min(shape[-2:]) >= MIN_SIDE else Layout.FLAT


def planar_shape(shape: tuple[int, ...], layout: Layout) -> tuple[int, ...]:
    if layout == Layout.FLAT:
        return (1, 1, 1, math.prod(shape))
    if layout == Layout.GREY:
        return (math.prod(shape[:-2]), 1, *shape[-2:])
    inner = shape[-3:] if layout == Layout.CHANNELS_FIRST else (shape[-1], *shape[-3:-1])
    return (math.prod(shape[:-3]), *inner)


def to_planar(array: Array, layout: Layout) -> Array:
    moved = np.moveaxis(array, -1, -3) if layout == Layout.CHANNELS_LAST else array
    return np.ascontiguousarray(moved).reshape(planar_shape(array.shape, layout))


def from_planar(planar: Array, layout: Layout) -> Array:
    # Stacking copies plane by plane, which is several times faster than a transposed copy.
    return np.stack(list(planar.swapaxes(0, 1)), axis=-1) if layout == Layout.CHANNELS_LAST else planar


def read_layout(reader: Reader, shape: tuple[int, ...]) -> tuple[Layout, tuple[int, ...]]:
    """The layout that the payload names, and the planar shape that it gives."""
    (code,) = reader.fields("B")
    if code > max(Layout) or len(shape) < (0, 2, 3, 3)[code]:
        raise malformed(f"layout {code} does not fit the shape {shape}")
    planar = planar_shape(shape, Layout(code))
    if planar[1] > MAX_CHANNELS:
        raise malformed(f"an image has {planar[1]} channels, more than {MAX_CHANNELS}")
    return Layout(code), planar

"""Floats rounded to half precision."""

import math

import numpy as np

from tiercut.wire.reader import Array, Pieces, Reader
from tiercut.wire.words import pack_words, unpack_words

HALF = np.finfo(np.float16)


def pack_float16(array: Array, link_mbps: float) -> Pieces | None:
    """None for NaN, and for magnitudes that half precision would turn infinite or mostly to zero."""
    if not HALF.smallest_normal <= np.abs(array).max() <= HALF.max:
        return None
    return pack_words(array.astype(np.float16), link_mbps)


def unpack_float16(reader: Reader, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    return unpack_words(reader, math.prod(shape), HALF.dtype).astype(dtype)

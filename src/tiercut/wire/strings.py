"""Tensors of text: every string's length, then all of them in UTF-8."""

import itertools
import math

import numpy as np

from tiercut.wire.chunks import pack_chunk, unpack_chunk
from tiercut.wire.reader import Array, Pieces, Reader, malformed


def pack_strings(array: Array, link_mbps: float) -> Pieces:
    """Raises TypeError or UnicodeError for what is not text."""
    items = (np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array).ravel().tolist()
    if strangers := {type(item).__name__ for item in items if not isinstance(item, str)}:
        raise TypeError(f"an array of objects must hold only strings, not {min(strangers)}")
    encoded = [item.encode() for item in items]
    lengths = np.array([len(item) for item in encoded], np.uint32)
    return pack_chunk(lengths, link_mbps) + pack_chunk(np.frombuffer(b"".join(encoded), np.uint8), link_mbps)


def unpack_strings(reader: Reader, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    lengths = unpack_chunk(reader, math.prod(shape), np.uint32)
    size = int(lengths.sum(dtype=np.uint64))
    reader.allowance.spend(size)
    text = unpack_chunk(reader, size).data
    bounds = itertools.pairwise(itertools.accumulate(lengths.tolist(), initial=0))
    try:
        return np.array([str(text[start:end], "utf-8") for start, end in bounds], dtype)
    except UnicodeDecodeError:
        raise malformed("a string is not UTF-8") from None

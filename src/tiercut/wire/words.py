"""Words: an array's values as they are, or with the zeros left out and the rest split into byte planes.

After a ReLU many values are zero, and of the others only the byte that holds the exponent compresses.
"""

import numpy as np

from tiercut.compiled import kernel
from tiercut.wire.chunks import ZSTD_MBPS, pack_chunk, unpack_chunk
from tiercut.wire.reader import Array, Pieces, Reader, malformed, read_only

WHOLE, SPARSE = b"\x00", b"\x01"

SPARSE_MBPS = 10_000  # how fast the two kernels get through a tensor, one after the other
EXPONENT_SAVING = 0.15  # what zstd typically takes off floats once they are in planes
MIN_BYTES = 8192
SAMPLED_WORDS = 509


def pack_words(array: Array, link_mbps: float) -> Pieces:
    words = array.reshape(-1).view(_word_type(array.dtype))
    if array.nbytes < MIN_BYTES or not _sparse_pays(words, link_mbps):
        return [WHOLE, *pack_chunk(words, link_mbps)]
    present = words != 0
    planes = np.empty((words.itemsize, np.count_nonzero(present)), np.uint8)
    _split_planes(read_only(words.astype(np.uint32, copy=False)), planes)
    chunks = (pack_chunk(part, link_mbps) for part in (np.packbits(present, bitorder="little"), *planes))
    return [SPARSE, *(piece for chunk in chunks for piece in chunk)]


def unpack_words(reader: Reader, count: int, dtype: np.dtype) -> Array:
    kind = reader.take(1)
    if kind == WHOLE:
        return unpack_chunk(reader, count, dtype).copy()
    if kind == SPARSE:
        word = _word_type(dtype)
        return _unpack_sparse(reader, count * dtype.itemsize // word.itemsize, word).view(dtype)
    raise malformed(f"words kind {kind[0]} is unknown")


def _word_type(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"u{min(dtype.itemsize, 4)}")


def _sparse_pays(words: Array, link_mbps: float) -> bool:
    sample = words[:: len(words) // SAMPLED_WORDS | 1]
    zero_share = 1 - np.count_nonzero(sample) / len(sample)
    if words.itemsize == 1:  # Huffman codes do as well, until they would need less than a bit for a zero
        return bool(zero_share > 0.3 and link_mbps < ZSTD_MBPS)
    saving = zero_share + (EXPONENT_SAVING if link_mbps < ZSTD_MBPS / 2 else -1 / 32)
    return bool(saving > link_mbps / SPARSE_MBPS)


def _unpack_sparse(reader: Reader, count: int, word: np.dtype) -> Array:
    present = np.unpackbits(unpack_chunk(reader, -(-count // 8)), count=count, bitorder="little")
    kept = int(np.count_nonzero(present))
    planes = [unpack_chunk(reader, kept) for _ in range(word.itemsize)]
    values = np.zeros(kept + 1, np.uint32)  # one spare, which trailing zeros read
    for index, plane in enumerate(planes):
        _add_plane(plane, 8 * index, values)
    words = np.empty(count, word)
    _spread(values, present, words)
    return words


@kernel
def _split_planes(words: Array, planes: Array) -> None:
    kept = np.empty(len(words), np.uint32)
    count = np.uint64(0)
    for word in words:  # no branch: where the zeros fall cannot be predicted
        kept[count] = word
        count += np.uint64(word != 0)
    for plane in range(planes.shape[0]):
        for index in range(planes.shape[1]):
            planes[plane, index] = kept[index] >> np.uint32(8 * plane)


@kernel
def _add_plane(plane: Array, shift: int, values: Array) -> None:
    for index in range(len(plane)):
        values[index] |= np.uint32(plane[index]) << np.uint32(shift)


@kernel
def _spread(values: Array, present: Array, words: Array) -> None:
    count = np.uint64(0)
    for index in range(len(words)):
        words[index] = values[count] * present[index]
        count += present[index]

"""A table for each channel and one byte a value: exact where a tensor holds few values, as a photo does."""

import numpy as np

from tiercut.compiled import compilable, kernel
from tiercut.wire.chunks import pack_chunk, unpack_chunk
from tiercut.wire.images import from_planar, layout_of, read_layout, to_planar
from tiercut.wire.pixels import pack_pixels, unpack_pixels
from tiercut.wire.reader import Array, Pieces, Reader, read_only

TABLE_SIZE = 256
PAYS_BELOW_MBPS = 8000
MIN_VALUES_PER_CHANNEL = 2 * TABLE_SIZE
SLOT_BITS = 13  # so sparse that a look-up rarely meets another value
EMPTY = -1


def pack_table(array: Array, link_mbps: float) -> Pieces | None:
    """None where a channel holds too many values, or a table would not pay."""
    if link_mbps > PAYS_BELOW_MBPS:
        return None
    layout = layout_of(array.shape)
    planar = to_planar(array, layout)
    if planar[:, 0].size < MIN_VALUES_PER_CHANNEL:
        return None
    words = read_only(_by_channel(planar).view(f"u{array.itemsize}").astype(np.uint32, copy=False))
    codes = np.empty(words.shape, np.uint8)
    pieces: Pieces = [bytes([layout])]
    for channel in range(words.shape[1]):
        table = _tabulate(words, channel, array.dtype, codes)
        if table is None:
            return None
        pieces += [bytes([len(table) - 1]), *pack_chunk(_differences(table), link_mbps)]
    return pieces + pack_pixels(codes.reshape(planar.shape), link_mbps)


def unpack_table(reader: Reader, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    layout, planar = read_layout(reader, shape)
    word = np.dtype(f"u{dtype.itemsize}")
    tables = np.zeros((planar[1], TABLE_SIZE), np.uint32)
    for table in tables:
        size = reader.fields("B")[0] + 1
        table[:size] = unpack_chunk(reader, size, word).cumsum(dtype=word)
    codes = _by_channel(unpack_pixels(reader, planar))
    words = np.empty(codes.shape, np.uint32)
    _look_up(tables, codes, words)
    return from_planar(words.astype(word, copy=False).view(dtype).reshape(planar), layout)


def _by_channel(planar: Array) -> Array:
    return planar.reshape(*planar.shape[:2], -1)


def _tabulate(words: Array, channel: int, dtype: np.dtype, codes: Array) -> Array | None:
    """Fill in a channel's codes. Its table is sorted, so that codes rise with brightness."""
    seen = np.empty(TABLE_SIZE, np.uint32)
    count = _number_values(words, channel, seen, codes)
    if count > TABLE_SIZE:
        return None
    values = seen[:count].astype(f"u{dtype.itemsize}").view(dtype)
    order = values.argsort()
    _renumber(order, channel, codes)
    return values[order]


def _differences(table: Array) -> Array:
    """Evenly spaced values have evenly spaced bit patterns, so that these repeat."""
    words = table.view(f"u{table.itemsize}")
    return np.concatenate([words[:1], words[1:] - words[:-1]])


@compilable
def _slot_of(word: int, slots: Array) -> np.uint64:
    """Where `word` is in an open hash table, or the empty slot where it belongs."""
    slot = np.uint64(np.uint32(word * np.uint32(0x9E3779B1))) >> np.uint64(32 - SLOT_BITS)
    while slots[slot] >> 8 != word and slots[slot] != EMPTY:
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot


@kernel
def _number_values(words: Array, channel: int, seen: Array, codes: Array) -> int:
    """Number values as they first appear, and return their count. Give up at one too many."""
    slots = np.full(1 << SLOT_BITS, EMPTY, np.int64)  # a word, with its code in the byte below
    count = 0
    for image in range(words.shape[0]):
        for index in range(words.shape[2]):
            word = words[image, channel, index]
            slot = _slot_of(word, slots)
            if slots[slot] == EMPTY:
                if count == TABLE_SIZE:
                    return count + 1
                seen[count], slots[slot] = word, np.int64(word) << 8 | count
                count += 1
            codes[image, channel, index] = slots[slot] & 255
    return count


@kernel
def _renumber(order: Array, channel: int, codes: Array) -> None:
    ranks = np.empty(TABLE_SIZE, np.uint8)
    for rank in range(len(order)):
        ranks[order[rank]] = rank
    for image in range(codes.shape[0]):
        for index in range(codes.shape[2]):
            codes[image, channel, index] = ranks[codes[image, channel, index]]


@kernel
def _look_up(tables: Array, codes: Array, words: Array) -> None:
    for image in range(codes.shape[0]):
        for channel in range(codes.shape[1]):
            for index in range(codes.shape[2]):
                words[image, channel, index] = tables[channel, codes[image, channel, index]]

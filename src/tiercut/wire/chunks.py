"""A chunk: bytes of a known count, stored or as one zstd frame, whichever arrives sooner."""

import threading

import numpy as np
import zstandard

from tiercut.wire.reader import Array, Pieces, Reader, malformed, sized

STORED, ZSTD = b"\x00", b"\x01"

ZSTD_MBPS = 2000  # how fast a weak device packs and a worker unpacks, one after the other
MIN_SAVING = 0.04
MIN_BYTES = 128
SAMPLE_RUNS, SAMPLE_RUN_BYTES = 8, 512

# Tensors gain from zstd's Huffman stage and from runs. Short matches only get in its way.
_PARAMETERS = zstandard.ZstdCompressionParameters(
    window_log=17, hash_log=6, chain_log=6, search_log=1, min_match=7, strategy=zstandard.STRATEGY_FAST
)


class _Contexts(threading.local):
    """A zstd context serves one thread at a time."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(compression_params=_PARAMETERS)
        self.decompressor = zstandard.ZstdDecompressor()


_zstd = _Contexts()


def pack_chunk(array: Array, link_mbps: float) -> Pieces:
    data = array.reshape(-1).view(np.uint8)
    worthwhile_share = 1 - max(MIN_SAVING, link_mbps / ZSTD_MBPS)
    if len(data) >= MIN_BYTES and worthwhile_share > 0 and _sample_shrinks(data, worthwhile_share):
        frame = _zstd.compressor.compress(data.data)
        if len(frame) < len(data) * (1 - MIN_SAVING):
            return [ZSTD, *sized([frame])]
    return [STORED, data.data]


def _sample_shrinks(data: Array, share: float) -> bool:
    stride = len(data) // SAMPLE_RUNS
    if stride < 4 * SAMPLE_RUN_BYTES:  # too little to be worth a trial
        return True
    sample = data[: stride * SAMPLE_RUNS].reshape(SAMPLE_RUNS, stride)[:, :SAMPLE_RUN_BYTES].tobytes()
    return len(_zstd.compressor.compress(sample)) < len(sample) * share


def unpack_chunk(reader: Reader, count: int, dtype: np.dtype | type = np.uint8) -> Array:
    """A read-only array of `count` values."""
    size = count * np.dtype(dtype).itemsize
    kind = reader.take(1)
    if kind == STORED:
        return np.frombuffer(reader.take(size), dtype)
    if kind == ZSTD:
        return np.frombuffer(_decompress(reader.sized(), size), dtype)
    raise malformed(f"chunk kind {kind[0]} is unknown")


def _decompress(frame: memoryview, size: int) -> bytes:
    try:
        # zstd allocates what the frame claims, so the claim is checked first.
        if size == 0 or zstandard.frame_content_size(frame) != size:
            raise malformed(f"a zstd frame does not declare the {size} bytes that the shape needs")
        return _zstd.decompressor.decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise malformed(f"a zstd frame is damaged ({error})") from None

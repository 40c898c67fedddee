"""How long blocks and handling take on this tier. The device and the workers measure with the same code."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiercut.model import Blocks
from tiercut.transport.stopwatch import Stopwatch
from tiercut.wire import Encoding, decode, encode

MIN_ROUNDS, MAX_ROUNDS = 3, 11
ROUNDS_S = 1.0
IDLE_S = 0.03  # long enough for the caches to cool as they do between frames

Turn = Callable[[], AbstractContextManager[object]]


class Times(NamedTuple):
    """Blocks and cuts before the first one that was measured have 0."""

    block_ms: NDArray[np.float64]
    pack_ms: NDArray[np.float64]  # by cut and `Encoding`
    unpack_ms: NDArray[np.float64]
    jitter: NDArray[np.float64]  # one number: the sigma of the logarithm of a run's time

    def fits(self, block_count: int) -> bool:
        handling = (block_count + 1, len(Encoding))
        is_shaped = [part.shape for part in self] == [(block_count,), handling, handling, ()]
        return is_shaped and all(part.dtype == float and np.all((part >= 0) & (part < 1e9)) for part in self)


def time_tier(
    blocks: Blocks,
    start: int,
    tensors: dict[str, Any],
    encodings: Sequence[Encoding],
    slowdown: float,
    turn: Turn = nullcontext,
) -> Times:
    """`turn` wraps each round, so that a worker can serve frames in between."""
    rounds = [_step_through(blocks, start, tensors, encodings, slowdown) for _ in _rounds(turn, ROUNDS_S / 4)]
    shares, pack_ms, unpack_ms = (np.median(part, axis=0) for part in zip(*rounds, strict=True))
    # Chained blocks give the shares. The total is that of a run as a frame makes it.
    runs = np.array([_as_a_frame(blocks, start, tensors, slowdown) for _ in _rounds(turn, ROUNDS_S)])
    run_ms, (cold_pack_ms, cold_unpack_ms) = runs[:, 0], np.median(runs[:, 1:], axis=0)
    for handling_ms, cold_ms in ((pack_ms, cold_pack_ms), (unpack_ms, cold_unpack_ms)):
        extra_ms = max(cold_ms - handling_ms[start, Encoding.LOSSLESS], 0.0)
        handling_ms += np.minimum(handling_ms, extra_ms)  # a small tensor has less to fetch
    typical_ms = np.median(run_ms)
    jitter = 1.4826 * np.median(np.abs(np.log(run_ms / typical_ms)))  # a sigma that one outlier cannot move
    return Times(shares * (typical_ms / max(shares.sum(), 1e-9)), pack_ms, unpack_ms, np.array(jitter))


def _rounds(turn: Turn, budget_s: float) -> Iterator[None]:
    ends_s = time.monotonic() + budget_s
    for number in range(MAX_ROUNDS):
        if number >= MIN_ROUNDS and time.monotonic() > ends_s:
            return
        with turn():
            yield


def _as_a_frame(blocks: Blocks, start: int, tensors: dict[str, Any], slowdown: float) -> list[float]:
    """The time of a run, and of packing and unpacking on the cold caches that a frame meets after a pause."""
    with Stopwatch(slowdown, waits=False).of(blocks.run_key(start, blocks.count, tensors)) as stopwatch:
        blocks.run(start, blocks.count, tensors)
    time.sleep(IDLE_S)
    payload, pack_ms = _timed(slowdown, encode, tensors)
    return [max(stopwatch.ms, 1e-6), pack_ms, _timed(slowdown, decode, payload)[1]]


def _timed(slowdown: float, work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    with Stopwatch(slowdown, waits=False) as stopwatch:
        result = work(*arguments)
    return result, stopwatch.ms


def _step_through(
    blocks: Blocks, start: int, tensors: dict[str, Any], encodings: Sequence[Encoding], slowdown: float
) -> tuple[NDArray[np.float64], ...]:
    timed = partial(_timed, slowdown)
    block_ms = np.zeros(blocks.count)
    pack_ms, unpack_ms = np.zeros((2, blocks.count + 1, len(Encoding)))
    for cut in range(start, blocks.count + 1):
        for encoding in encodings:
            payload, pack_ms[cut, encoding] = timed(encode, tensors, encoding)
            _, unpack_ms[cut, encoding] = timed(decode, payload)
        if cut < blocks.count:
            tensors, block_ms[cut] = timed(blocks.run_chained, cut, cut + 1, tensors)
    return block_ms, pack_ms, unpack_ms

"""How long blocks and handling take on this tier. The device and the workers measure with the same code."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiercut.model import Blocks
from tiercut.transport.stopwatch import Stopwatch
from tiercut.wire import Encoding, decode, encode

MIN_ROUNDS, MAX_ROUNDS = 3, 11
ROUNDS_S = 1.0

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
    run_ms = np.array([_run_ms(blocks, start, tensors, slowdown) for _ in _rounds(turn, ROUNDS_S)])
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


def _run_ms(blocks: Blocks, start: int, tensors: dict[str, Any], slowdown: float) -> float:
    with Stopwatch(slowdown) as stopwatch:
        blocks.run(start, blocks.count, tensors)
    return max(stopwatch.ms, 1e-6)


def _step_through(
    blocks: Blocks, start: int, tensors: dict[str, Any], encodings: Sequence[Encoding], slowdown: float
) -> tuple[NDArray[np.float64], ...]:
    def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
        with Stopwatch(slowdown, waits=False) as stopwatch:
            result = work(*arguments)
        return result, stopwatch.ms

    block_ms = np.zeros(blocks.count)
    pack_ms, unpack_ms = np.zeros((2, blocks.count + 1, len(Encoding)))
    for cut in range(start, blocks.count + 1):
        for encoding in encodings:
            payload, pack_ms[cut, encoding] = timed(encode, tensors, encoding)
            _, unpack_ms[cut, encoding] = timed(decode, payload)
        if cut < blocks.count:
            tensors, block_ms[cut] = timed(blocks.run_chained, cut, cut + 1, tensors)
    return block_ms, pack_ms, unpack_ms

"""Times work on a tier, and on the testbed makes that tier slower."""

import math
import threading
import time
from collections.abc import Hashable
from functools import lru_cache

from tiercut.arguments import NUMBER
from tiercut.errors import InputError

MAX_SLOWDOWN = 1000
# A busy neighbour on the same physical core makes the same work take up to so many times as long.
HOST_NOISE = 2.5


def now_ms() -> float:
    return time.perf_counter() * 1e3


def check_slowdown(slowdown: float) -> float:
    NUMBER.require(slowdown=slowdown)
    if not 1 <= slowdown <= MAX_SLOWDOWN:
        raise InputError(f"A slowdown is a factor from 1 to {MAX_SLOWDOWN}, not {slowdown}.")
    return float(slowdown)


class Stopwatch:
    """Adds up, in `ms`, the time spent in its `with` blocks.

    With a slowdown, a block lasts that many times its thread's processor time. Wall time would multiply
    every wait for a core as well. `interrupt` ends the added wait early; `waits=False` only counts it.
    """

    def __init__(
        self, slowdown: float = 1.0, interrupt: threading.Event | None = None, waits: bool = True
    ) -> None:
        self.ms = 0.0
        self._slowdown, self.interrupt, self._waits = slowdown, interrupt, waits
        self._began_s = self._began_cpu_s = math.nan
        self._work: Hashable = None

    def of(self, work: Hashable) -> "Stopwatch":
        """Name the next block's work, so that a slowdown does not multiply the host's noise."""
        self._work = work
        return self

    def __enter__(self) -> "Stopwatch":
        if self._slowdown > 1:
            self._began_cpu_s = time.thread_time()
        self._began_s = time.perf_counter()
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if self._slowdown > 1 and error_type is None:
            cpu_s = time.thread_time() - self._began_cpu_s
            slowed_s = self._slowdown * (cpu_s if self._work is None else _undisturbed_s(self._work, cpu_s))
            left_s = max(self._began_s + slowed_s - time.perf_counter(), 0)
            if self._waits:
                (self.interrupt or threading.Event()).wait(left_s)
            else:
                self.ms += left_s * 1e3
        self.ms += (time.perf_counter() - self._began_s) * 1e3
        self._work = None


def _undisturbed_s(work: Hashable, cpu_s: float) -> float:
    """The least that this work has taken, unless it took too much more to have been the same work."""
    least_s = _least_s(work)
    least_s[0] = min(least_s[0], cpu_s)
    return least_s[0] if cpu_s < HOST_NOISE * least_s[0] else cpu_s


@lru_cache(maxsize=4096)
def _least_s(work: Hashable) -> list[float]:
    return [math.inf]

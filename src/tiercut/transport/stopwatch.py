"""Times work on a tier, and on the testbed makes that tier slower."""

import math
import threading
import time

from tiercut.arguments import NUMBER
from tiercut.errors import InputError

MAX_SLOWDOWN = 1000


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

    def __enter__(self) -> "Stopwatch":
        if self._slowdown > 1:
            self._began_cpu_s = time.thread_time()
        self._began_s = time.perf_counter()
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if self._slowdown > 1 and error_type is None:
            slowed_s = self._slowdown * (time.thread_time() - self._began_cpu_s)
            left_s = max(self._began_s + slowed_s - time.perf_counter(), 0)
            if self._waits:
                (self.interrupt or threading.Event()).wait(left_s)
            else:
                self.ms += left_s * 1e3
        self.ms += (time.perf_counter() - self._began_s) * 1e3

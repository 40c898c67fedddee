"""Keeping the few ranges of blocks that are in repeated use as one session each."""

import logging
import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import cache
from typing import Generic, TypeVar

from tiercut.errors import TiercutError

MAX_RANGES = 4
RECENT_RUNS = 64
USES_TO_FUSE = 8  # among the recent runs
USES_TO_STAY = 3  # so that many devices with different splits do not evict each other's ranges all the time

Loaded = TypeVar("Loaded")
_Range = tuple[int, int]


class FusedRanges(Generic[Loaded]):
    """A small cache that loads on a background thread, so that `use` never waits."""

    def __init__(
        self, load: Callable[[int, int], Loaded], size_bytes: Callable[[int, int], int], budget_bytes: float
    ) -> None:
        self._load = load
        self._size_bytes = cache(size_bytes)
        self._budget_bytes = budget_bytes
        self._loaded: OrderedDict[_Range, Loaded] = OrderedDict()
        self._recent: deque[_Range] = deque(maxlen=RECENT_RUNS)
        self._lock = threading.Lock()
        self._loading = threading.Lock()
        self._thread: threading.Thread | None = None
        self._runs_to_skip = 0
        self._stopped = False

    def use(self, start: int, stop: int) -> Loaded | None:
        """The fused range, if it is loaded. If not, this use counts towards loading it."""
        key = (start, stop)
        with self._lock:
            self._recent.append(key)
            if key in self._loaded:
                self._loaded.move_to_end(key)
                return self._loaded[key]
            self._runs_to_skip -= 1
            if self._runs_to_skip <= 0 and self._recent.count(key) >= USES_TO_FUSE:
                self._start(key)
        return None

    def add(self, start: int, stop: int, uses_to_stay: int = RECENT_RUNS + 1) -> None:
        """Load a range now, if room can be made by dropping ranges with fewer recent uses than given."""
        key = (start, stop)
        with self._loading:
            if not self._stopped and key not in self._loaded and self._make_room(key, uses_to_stay):
                loaded = self._load(start, stop)
                with self._lock:
                    self._loaded[key] = loaded

    def ranges(self) -> list[_Range]:
        with self._lock:
            return list(self._loaded)

    def close(self) -> None:
        self._stopped = True
        with self._loading, self._lock:
            self._loaded.clear()

    def _start(self, key: _Range) -> None:
        if not self._stopped and not (self._thread and self._thread.is_alive()):
            # Not a daemon: the interpreter crashes if it exits while ONNX Runtime is loading a model.
            self._thread = threading.Thread(
                target=self._add_quietly, args=key, name="tiercut-fuse", daemon=False
            )
            self._thread.start()

    def _add_quietly(self, start: int, stop: int) -> None:
        try:
            self.add(start, stop, USES_TO_STAY)
        except TiercutError as error:
            self._stopped = True
            logging.getLogger("tiercut").warning("Blocks stay chained, which is a little slower. %s", error)

    def _make_room(self, key: _Range, uses_to_stay: int) -> bool:
        sizes = {each: self._size_bytes(*each) for each in (*self.ranges(), key)}
        with self._lock:
            idle = [each for each in self._loaded if self._recent.count(each) < uses_to_stay]
            while len(sizes) > MAX_RANGES or sum(sizes.values()) > self._budget_bytes:
                if not idle:
                    self._runs_to_skip = USES_TO_FUSE
                    return False
                del sizes[idle.pop(0)]
            dropped = [self._loaded.pop(each) for each in list(self._loaded) if each not in sizes]
        dropped.clear()  # freeing a session takes time, so not under the lock
        return True

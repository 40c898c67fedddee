"""A worker's bounded queue: a few calls compute at once, a few more wait, and the rest are refused."""

import math
import statistics
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tiercut.transport import tiercut_pb2 as pb
from tiercut.transport.stopwatch import Stopwatch, now_ms

WAITING_SHARE = 0.8  # of a call's time; the rest is for the way back and for turns that run long


class Unwanted(Exception):
    """The call was abandoned, or its time ran out or would."""


class Job:
    """One call on a worker. An executor computes inside `with job.turn():`, on the job's stopwatches."""

    def __init__(self, call: pb.Call, queue: "Queue") -> None:
        self.call = call
        self.payload = b""
        self.due_ms = now_ms() + call.time_left_ms if call.time_left_ms > 0 else math.inf
        self.abandoned = threading.Event()
        self._on_abandon: Callable[[], object] = lambda: None
        self.compute = Stopwatch(queue.slowdown, self.abandoned)
        self.handling = Stopwatch(queue.slowdown, self.abandoned)
        self.onward: pb.Onward | None = None
        self.tasks: pb.TasksRun | None = None
        self.slowdown = queue.slowdown
        self._waiting = Stopwatch()
        self._queue = queue

    @property
    def time_left_ms(self) -> float:
        return self.due_ms - now_ms()

    def abandon(self) -> None:
        self.abandoned.set()
        self._on_abandon()

    def when_abandoned(self, callback: Callable[[], object]) -> None:
        self._on_abandon = callback
        if self.abandoned.is_set():
            callback()

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._waiting:
            self._queue.take_turn(self.time_left_ms)
        try:
            if self.abandoned.is_set() or self.time_left_ms < 0:
                raise Unwanted
            began_ms = now_ms()
            yield
            self._queue.note_turn(now_ms() - began_ms)
        finally:
            self._queue.end_turn()

    def stages(self) -> pb.Stages:
        return pb.Stages(
            compute_ms=self.compute.ms,
            handling_ms=self.handling.ms,
            queue_ms=self._waiting.ms,
            onward=self.onward,
            tasks=self.tasks,
        )


class Queue:
    def __init__(self, parallel: int, waiting: int, slowdown: float) -> None:
        self.slowdown = slowdown
        self._places = parallel + waiting
        self._parallel = self._free_turns = parallel
        self._turns_ms: deque[float] = deque(maxlen=15)
        self._line: deque[threading.Event] = deque()
        self._admitted = 0
        self._draining = False
        self._changed = threading.Condition()
        # A thread for each place, since a job that waits for the cloud holds no turn.
        self._threads = ThreadPoolExecutor(self._places, "tiercut-job")

    @property
    def is_full(self) -> bool:
        return self._draining or self._admitted >= self._places

    def is_too_long(self, time_left_ms: float) -> bool:
        """Whether a call would leave the line too late.

        If those were let in, an overloaded worker would compute only frames about to be taken back.
        """
        with self._changed:
            if self._free_turns or not self._turns_ms:
                return False
            turns = (len(self._line) + 1) / self._parallel + 1
            return turns * statistics.median(self._turns_ms) > WAITING_SHARE * time_left_ms

    def note_turn(self, took_ms: float) -> None:
        with self._changed:
            self._turns_ms.append(took_ms)

    def admit(self, work: Callable[[], None]) -> bool:
        with self._changed:
            if self.is_full:
                return False
            self._admitted += 1
            self._threads.submit(work).add_done_callback(lambda _: self._leave())
        return True

    def take_turn(self, time_left_ms: float) -> None:
        """First come, first served, which a semaphore does not promise."""
        with self._changed:
            if self._free_turns:
                self._free_turns -= 1
                return
            if self.is_too_long(time_left_ms):
                raise Unwanted
            self._line.append(mine := threading.Event())
        mine.wait()

    def end_turn(self) -> None:
        with self._changed:
            if self._line:
                self._line.popleft().set()
            else:
                self._free_turns += 1

    def drain(self, timeout_s: float) -> None:
        """Admit nothing more, and wait for what was admitted."""
        with self._changed:
            self._draining = True
            self._changed.wait_for(lambda: not self._admitted, timeout_s)
        self._threads.shutdown(wait=False)

    def _leave(self) -> None:
        with self._changed:
            self._admitted -= 1
            self._changed.notify_all()

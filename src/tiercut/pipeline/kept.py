"""What frames keep on a worker between their steps, within limits."""

import threading
from collections.abc import Hashable
from typing import Any

from tiercut.errors import InputError, WorkerError
from tiercut.transport.jobs import Job, Unwanted

MAX_KEPT_BYTES = 1 << 30  # of all devices' frames together
MAX_OPEN_FRAMES = 64  # in one stream
MISSING_STEP_S = 5.0  # steps arrive in order, so only their threads can overtake one another


class KeptFrame:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.size_bytes = 0
        self.arrived: set[int] = set()
        self.next_step = 0
        self.is_freed = False


class Kept:
    """Frames are known by their stream and number."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._streams: dict[Hashable, dict[int, KeptFrame]] = {}
        self._changed = threading.Condition()

    @property
    def frames(self) -> int:
        with self._changed:
            return sum(map(len, self._streams.values()))

    def open_stream(self, stream: Hashable) -> None:
        with self._changed:
            self._streams[stream] = {}

    def close_stream(self, stream: Hashable) -> None:
        with self._changed:
            for number in list(self._streams[stream]):
                self.free(stream, number)
            del self._streams[stream]

    def begin_step(self, stream: Hashable, job: Job) -> KeptFrame:
        """Wait until the frame's earlier steps are done."""
        number, step = job.call.run_tasks.frame, job.call.run_tasks.step
        with self._changed:
            frame = self._frame(stream, number, job)
            if step in frame.arrived:
                raise InputError(f"step {step} of this frame has come twice")
            frame.arrived.add(step)
            while frame.next_step != step and not frame.is_freed:
                if not self._changed.wait(MISSING_STEP_S) and frame.next_step not in frame.arrived:
                    raise InputError(f"step {frame.next_step} of this frame never came")
            if frame.is_freed:
                raise Unwanted
        return frame

    def end_step(self, frame: KeptFrame) -> None:
        with self._changed:
            frame.next_step += 1
            self._changed.notify_all()

    def keep(self, frame: KeptFrame, name: str, value: Any, size_bytes: int) -> None:
        with self._changed:
            if frame.is_freed:
                raise Unwanted
            if self.size_bytes + size_bytes > MAX_KEPT_BYTES:
                raise WorkerError(f"with {name!r}, its frames would hold over {MAX_KEPT_BYTES:,} bytes")
            frame.values[name] = value
            frame.size_bytes += size_bytes
            self.size_bytes += size_bytes

    def free(self, stream: Hashable, number: int) -> None:
        """A task that is running keeps its values until it returns."""
        with self._changed:
            if frame := self._streams.get(stream, {}).pop(number, None):
                frame.is_freed = True
                self.size_bytes -= frame.size_bytes
                self._changed.notify_all()

    def _frame(self, stream: Hashable, number: int, job: Job) -> KeptFrame:
        frames = self._streams.get(stream)
        if frames is None or job.abandoned.is_set():
            raise Unwanted
        if number not in frames and len(frames) >= MAX_OPEN_FRAMES:
            raise WorkerError(f"this device has {MAX_OPEN_FRAMES} frames open, the limit")
        return frames.setdefault(number, KeptFrame())

"""One live frame on the device: its clock, its local work and its record."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import onnxruntime

from tiercut.errors import DeadlineError
from tiercut.model.runtime import Stopped
from tiercut.policies.goal import Goal
from tiercut.profiles.record import FrameRecord, Reason
from tiercut.session.settings import Settings
from tiercut.transport.stopwatch import Stopwatch, now_ms

Result = TypeVar("Result")
Tensors = dict[str, Any]

UNKNOWN = -1  # a cut or an action before the model is divided; as an index it is the last: all-local

_FIELD_TYPES = tuple(FrameRecord.__annotations__.values())


class Interrupt:
    """Stops local work within about a millisecond. Each serves one piece of work."""

    def __init__(self) -> None:
        self.run_options, self.event = onnxruntime.RunOptions(), threading.Event()

    def __call__(self) -> None:
        self.run_options.terminate = True
        self.event.set()


class Frame:
    def __init__(self, number: int, time_s: float, goal: Goal, settings: Settings, run_options: Any) -> None:
        self.began_ms = now_ms()
        self.number, self.time_s, self.goal = number, time_s, goal
        self.drops_late = settings.on_late == "raise" and goal.deadline_ms < math.inf
        self.reason = Reason.CHOSEN
        self.facts: dict[str, Any] = {"action": UNKNOWN, "device_cut": UNKNOWN, "edge_cut": UNKNOWN}
        self.record: FrameRecord | None = None
        self.device, self.handling, self.rescue = (Stopwatch(settings.slowdown) for _ in range(3))
        self._run_options = run_options

    @property
    def elapsed_ms(self) -> float:
        return now_ms() - self.began_ms

    @property
    def time_left_ms(self) -> float:
        return self.goal.deadline_ms - self.elapsed_ms

    def compute(
        self, work: Callable[[Any], Result], stopwatch: Stopwatch, interrupt: Interrupt | None = None
    ) -> Result:
        """Call `work(run_options)` here. It may raise `Stopped` if it is interrupted."""
        interrupt = interrupt or (Interrupt() if self.drops_late else None)
        stopwatch.interrupt = interrupt.event if interrupt else None
        with self._until_deadline(interrupt) if interrupt and self.drops_late else nullcontext(), stopwatch:
            return work(interrupt.run_options if interrupt else self._run_options)

    def dropped(self) -> DeadlineError:
        self.reason = Reason.DROPPED
        return DeadlineError(
            f"Frame {self.number} was dropped at its deadline of {self.goal.deadline_ms:g} ms."
        )

    def finish(self) -> FrameRecord:
        latency_ms = self.elapsed_ms
        record = FrameRecord(
            frame=self.number,
            time_s=self.time_s,
            latency_ms=latency_ms,
            deadline_ms=self.goal.deadline_ms,
            device_ms=self.device.ms,
            rescue_ms=self.rescue.ms,
            missed=latency_ms > self.goal.deadline_ms or self.reason == Reason.DROPPED,
            reason_code=self.reason,
            **self.facts,
        )
        # An int in a float's place would make Numba compile the policy again, in mid-frame.
        self.record = FrameRecord._make(kind(value) for kind, value in zip(_FIELD_TYPES, record, strict=True))
        return self.record

    @contextmanager
    def _until_deadline(self, interrupt: Interrupt) -> Iterator[None]:
        timer = threading.Timer(max(self.time_left_ms, 0) / 1e3, interrupt)
        timer.start()
        try:
            yield
        except Stopped:
            if self.time_left_ms > 0:
                raise
        finally:
            timer.cancel()
        if self.time_left_ms <= 0:
            raise self.dropped()

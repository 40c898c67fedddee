"""One frame's calls to the edge. They leave as their values are ready, whatever the device is doing."""

import threading
from collections import deque
from functools import partial

from tiercut.pipeline.edge import Edge
from tiercut.transport import tiercut_pb2 as pb
from tiercut.transport.call import Call
from tiercut.transport.stopwatch import now_ms

# A call that is sent ahead takes a place in the worker's queue. Each frame may have one open in any case.
MAX_CALLS_AHEAD = 6


class Exchange:
    def __init__(self, edge: Edge, due_ms: float) -> None:
        self.calls: list[Call] = []
        self._edge, self._due_ms = edge, due_ms
        self._number = next(edge.frame_numbers)
        self._welcome = edge.hop.welcome  # a new one means a new stream, which holds nothing of this frame
        self._ready: deque[tuple[pb.RunTasks, bytes]] = deque()
        self._is_over = False
        self._lock = threading.RLock()

    def send(self, step: pb.RunTasks, payload: bytes) -> None:
        step.frame = self._number
        self._ready.append((step, payload))
        self._submit()

    def call(self, step: int) -> Call | None:
        """The call of a step whose predecessors have ended. None if the stream was lost before it left."""
        self._submit()
        return self.calls[step] if step < len(self.calls) else None

    def upload_left_ms(self, after_ms: float) -> float:
        """The least that the uploads still need, judged by one that has gone on for so long. Else 0."""
        unsent = [call for call in self.calls if call.reason is None and not call.is_delivered]
        # Not `call.mbps`, which counts the wait behind the frame's other uploads against the link.
        if not unsent or (sending_ms := now_ms() - unsent[0].marked_ms) < after_ms:
            return 0.0
        left_bytes = sum(len(call.payload) - call.delivered_bytes for call in unsent)
        crossed_bytes = unsent[0].delivered_bytes + self._edge.hop.link.chunk_bytes  # at most
        return left_bytes * sending_ms / crossed_bytes

    def close(self) -> list[Call]:
        """Hands over the calls: their callbacks hold this object, and their payloads must not linger."""
        with self._lock:
            calls, self.calls, self._is_over = self.calls, [], True
            self._ready.clear()
        for call in calls:
            call.abandon()
        self._edge.open_calls.difference_update(calls)
        if calls and not (calls[-1].answered and calls[-1].header.run_tasks.is_last):
            self._edge.end_frame(self._number)
        return calls

    def _submit(self) -> None:
        with self._lock:
            while self._ready and self._may_submit():
                step, payload = self._ready.popleft()
                call = self._edge.hop.call(pb.Call(run_tasks=step), payload, self._due_ms - now_ms())
                self.calls.append(call)
                self._edge.open_calls.add(call)
                call.when_ended(partial(self._ended, len(self.calls) - 1))

    def _may_submit(self) -> bool:
        if self._is_over or (self.calls and self._edge.hop.welcome is not self._welcome):
            return False
        self._welcome = self._edge.hop.welcome
        is_idle = not self.calls or self.calls[-1].answered
        return is_idle or len(self._edge.open_calls) < MAX_CALLS_AHEAD

    def _ended(self, step: int) -> None:
        with self._lock:
            for call in self.calls[step : step + 1]:  # none once the exchange is closed
                self._edge.open_calls.discard(call)
                self._is_over |= not call.answered or bool(call.answer.stages.tasks.failed_task)
            self._submit()

"""One call as its sender sees it: how far it has got, how fast, and how it ended."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future

from tiercut.profiles.record import Reason
from tiercut.transport import tiercut_pb2 as pb
from tiercut.transport.link import Link
from tiercut.transport.protocol import Arriving, announce
from tiercut.transport.stopwatch import now_ms

_STATUS_REASONS = {pb.Answer.OK: Reason.OFFLOADED, pb.Answer.BUSY: Reason.BUSY, pb.Answer.LATE: Reason.BUSY}


class Call:
    """`reason` is None until the call ends, and `Reason.OFFLOADED` if it was answered."""

    def __init__(self, header: pb.Call, payload: bytes, link: Link) -> None:
        announce(header, payload)
        header.link_mbps = min(header.link_mbps or math.inf, link.mbps)
        self.header, self.payload, self.link = header, payload, link
        self.id = 0
        self.sent_bytes = self.delivered_bytes = 0
        self.began_ms = now_ms()
        self.marked_ms = self.ended_ms = math.inf  # when its first message left, and when it ended
        self.reason: Reason | None = None
        self.message = ""
        self.answer = pb.Answer()
        self.result = b""
        self._arrivals: list[tuple[float, int]] = []  # the worker's clock, and the bytes delivered by then
        self._last_ack_ms = 0.0
        self._arriving: Arriving | None = None
        self._ending = threading.Lock()
        self._ended: Future[None] = Future()

    @property
    def answered(self) -> bool:
        return self.reason == Reason.OFFLOADED

    def wait(self, timeout_ms: float = math.inf) -> bool:
        """Whether the call has ended. This waits on our own timer, never on gRPC."""
        try:
            self._ended.result(None if timeout_ms > 1e12 else max(timeout_ms, 0) / 1e3)
        except TimeoutError:
            return False
        return True

    def when_ended(self, callback: Callable[[], object]) -> None:
        self._ended.add_done_callback(lambda _: callback())

    def end(self, reason: Reason, message: str = "") -> None:
        with self._ending:
            if self.reason is not None:
                return
            self.ended_ms, self.message, self.reason = now_ms(), message, reason
        self._ended.set_result(None)

    def abandon(self) -> None:
        self.end(Reason.TAKEN_BACK)

    def acknowledge(self, size_bytes: int, clock_ms: float) -> None:
        self.delivered_bytes += size_bytes
        self._arrivals.append((clock_ms, self.delivered_bytes))
        self._last_ack_ms = now_ms()
        if len(self._arrivals) > 1:
            since = clock_ms - self.link.first_reading_ms
            earlier = (arrival for arrival in reversed(self._arrivals) if arrival[0] < since)
            then_ms, then_bytes = next(earlier, self._arrivals[0])
            self.link.note_rate(self.link.rate_of(self.delivered_bytes - then_bytes, clock_ms - then_ms))

    def receive(self, response: pb.Response) -> None:
        if response.HasField("answer"):
            self.answer, self._arriving = response.answer, Arriving(response.answer)
        if self._arriving and (result := self._arriving.add(response.chunk)) is not None:
            self.result = result
            self.end(_STATUS_REASONS.get(self.answer.status, Reason.FAILED), self.answer.message)

    @property
    def received_bytes(self) -> int:
        return self._arriving.received_bytes if self._arriving else 0

    @property
    def is_delivered(self) -> bool:
        return bool(self._arrivals) and self.delivered_bytes == self.header.payload_bytes

    @property
    def waited_ms(self) -> float:
        return min(now_ms(), self.ended_ms) - self.began_ms

    @property
    def sending_ms(self) -> float:
        """The time that the payload has spent on the link, or waiting for it."""
        if not self.is_delivered:
            return self.waited_ms
        return min(self.marked_ms - self.began_ms + self._delivery_ms, self.waited_ms)

    @property
    def mbps(self) -> float:
        """The rate that this transfer shows so far: NaN before a reading, 0 if nothing gets through."""
        seen = math.nan
        if len(self._arrivals) > 1:
            seen = self.link.rate_of(self.delivered_bytes, self._delivery_ms)
        if self.is_delivered or self.waited_ms < self.link.first_reading_ms:
            return seen
        if not self._arrivals:
            return 0.0
        # Silence is a reading too: the chunk under way is taken to be half-way.
        under_way_bytes = min(self.sent_bytes - self.delivered_bytes, self.link.chunk_bytes) / 2
        silent = (self.delivered_bytes + under_way_bytes) / (125 * (self.waited_ms - self.link.rtt_ms))
        return silent if math.isnan(seen) else min(seen, silent)

    @property
    def _delivery_ms(self) -> float:
        # By the worker's clock, unless ours shows that the worker was late to read the first message.
        by_sender_ms = self._last_ack_ms - self.marked_ms - self.link.rtt_ms
        return max(self._arrivals[-1][0] - self._arrivals[0][0], by_sender_ms / 2)

"""The sending side of one stream: calls leave in chunks, within a window."""

import itertools
import threading
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from tiercut.errors import InputError
from tiercut.profiles.record import Reason
from tiercut.transport import tiercut_pb2 as pb
from tiercut.transport.call import Call
from tiercut.transport.link import Link
from tiercut.transport.protocol import MAX_CHUNK_BYTES, check_figures
from tiercut.transport.stopwatch import now_ms

ONE_PACKET_BYTES = 1200  # a payload this small rides with its header; it could not be timed anyway
MAX_MESSAGES_IN_FLIGHT = 512


class _InFlight(NamedTuple):
    call: Call | None  # None for a notice that a call is abandoned
    size_bytes: int
    sent_ms: float
    is_alone: bool  # nothing was ahead of it, so its ack gives the round-trip time


class Sender:
    def __init__(self, hello: pb.Hello, link: Link) -> None:
        self._hello, self._link = hello, link
        self._changed = threading.Condition()
        self._ids = itertools.count(1)
        self._open: dict[int, Call] = {}
        self._unsent: deque[Call] = deque()
        self._abandoned_ids: deque[int] = deque()
        self._in_flight: deque[_InFlight] = deque()
        self._heard_ms = now_ms()
        self._closed = False
        self.in_flight_bytes = 0

    def submit(self, call: Call) -> None:
        with self._changed:
            if self._closed:
                call.end(Reason.LOST)
                return
            call.id = next(self._ids)
            self._open[call.id] = call
            self._unsent.append(call)
            self._changed.notify()
        call_id = call.id  # the callback must not hold the call, or its payload would wait for the collector
        call.when_ended(lambda: self._forget(call_id))

    def close(self, message: str) -> None:
        with self._changed:
            self._closed = True
            calls = list(self._open.values())
            self._changed.notify()
        for call in calls:
            call.end(Reason.LOST, message)

    @property
    def silent_ms(self) -> float:
        """How long an ack has been due without any word from the worker."""
        with self._changed:
            return now_ms() - max(self._heard_ms, self._in_flight[0].sent_ms) if self._in_flight else 0.0

    def requests(self) -> Iterator[pb.Request]:
        """What gRPC sends, on a thread of its own."""
        yield pb.Request(hello=self._hello)
        while True:
            with self._changed:
                while not self._closed and (request := self._next_request()) is None:
                    self._changed.wait()
                if self._closed:
                    return
            assert request is not None
            yield request

    def receive(self, response: pb.Response) -> None:
        check_figures(response)
        with self._changed:
            self._heard_ms = now_ms()
            if response.HasField("ack"):
                self._acknowledge(response.ack.clock_ms)
            call = self._open.get(response.id)
        if call:
            call.receive(response)

    def _acknowledge(self, clock_ms: float) -> None:
        if not self._in_flight:
            raise InputError("the worker acknowledged a message that was never sent")
        message = self._in_flight.popleft()
        self.in_flight_bytes -= message.size_bytes
        if message.is_alone and message.size_bytes <= ONE_PACKET_BYTES:
            self._link.note_rtt(self._heard_ms - message.sent_ms)
        if message.call:
            message.call.acknowledge(message.size_bytes, clock_ms)
        if self._unsent or self._abandoned_ids:
            self._changed.notify()

    def _forget(self, call_id: int) -> None:
        with self._changed:
            call = self._open.pop(call_id)
            if call in self._unsent:
                self._unsent.remove(call)
            if call.reason == Reason.TAKEN_BACK:
                if not call.is_delivered and call.mbps < self._link.mbps:
                    self._link.note_rate(call.mbps)
                if call.marked_ms <= now_ms():
                    self._abandoned_ids.append(call_id)
                self._changed.notify()

    def _next_request(self) -> pb.Request | None:
        if self._abandoned_ids:
            self._track(None, 0)
            return pb.Request(id=self._abandoned_ids.popleft(), abandon=True)
        if not self._unsent or len(self._in_flight) >= MAX_MESSAGES_IN_FLIGHT:
            return None
        call = self._unsent[0]
        is_first = call.marked_ms > now_ms()
        size_bytes = self._next_size_bytes(call, is_first)
        if self.in_flight_bytes + size_bytes > self._link.window_bytes:
            return None
        chunk = call.payload[call.sent_bytes : call.sent_bytes + size_bytes]
        call.sent_bytes += size_bytes
        if call.sent_bytes == len(call.payload):
            self._unsent.popleft()
        if is_first:
            call.marked_ms = now_ms()
        self._track(call, size_bytes)
        return pb.Request(id=call.id, call=call.header if is_first else None, chunk=chunk)

    def _next_size_bytes(self, call: Call, is_first: bool) -> int:
        left_bytes = len(call.payload) - call.sent_bytes
        if is_first:  # the header goes ahead as a marker, so that the worker can time even a single chunk
            return left_bytes if left_bytes <= ONE_PACKET_BYTES else 0
        chunk_bytes = self._link.chunk_bytes
        return left_bytes if left_bytes <= min(1.5 * chunk_bytes, 2 * MAX_CHUNK_BYTES) else chunk_bytes

    def _track(self, call: Call | None, size_bytes: int) -> None:
        self._in_flight.append(_InFlight(call, size_bytes, now_ms(), not self._in_flight))
        self.in_flight_bytes += size_bytes

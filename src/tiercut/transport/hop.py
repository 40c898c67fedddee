"""The way to one worker. It connects, and reconnects, on its own thread: no method blocks on gRPC."""

import logging
import math
import os
import re
import threading
from typing import Any

import grpc

from tiercut.errors import InputError, WorkerError
from tiercut.profiles.record import Reason
from tiercut.transport import tiercut_pb2 as pb
from tiercut.transport.call import Call
from tiercut.transport.link import MAX_PROBE_BYTES, Link
from tiercut.transport.protocol import GRPC_OPTIONS, MAX_PAYLOAD_BYTES, METHOD, SERVICE
from tiercut.transport.security import Security
from tiercut.transport.sender import Sender

log = logging.getLogger("tiercut")

RETRY_S = (0.05, 0.1, 0.2, 0.4)
WELCOME_S = 120.0  # a worker may first have to divide a large model
# Behind a proxy, pings say nothing about the worker itself. And a damaged length stalls a stream for good.
MAX_SILENCE_MS = 1500.0

_CHANNEL_OPTIONS = [
    *GRPC_OPTIONS,
    ("grpc.min_reconnect_backoff_ms", 1200),  # gRPC's name for the connect timeout
    ("grpc.use_local_subchannel_pool", 1),  # so that a new channel does not inherit a back-off
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
]
_REFUSALS = (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.UNIMPLEMENTED)
# nginx completes the handshake with anyone, and then answers an untrusted certificate with status 400.
_PROXY_REFUSAL = re.compile(r"http2 header with status: 40[013]")
# Now and then gRPC reports the end of such an answer in place of its status.
_STATUS_LOST, STATUS_TRIES = "Data frame with END_STREAM", 5
_FILLER = os.urandom(MAX_PROBE_BYTES)  # a link that compresses must not look faster than it is


class Hop:
    """`tier` names the far end in messages. A `strict` caller raises a first refusal, so it is not logged."""

    def __init__(
        self, address: str, hello: pb.Hello, security: Security, tier: str = "edge", strict: bool = False
    ) -> None:
        security.check_target(address)
        self.name = f"The {tier} at {address}"
        self.link = Link()
        self.welcome = pb.Welcome()
        self.refusal = ""  # why the worker and this side reject each other, while they do
        self._address, self._hello, self._security, self._strict = address, hello, security, strict
        self._sender: Sender | None = None
        self._stream: Any = None
        self._said = ""
        self._closed = False
        self._tried = False
        self._welcome_s = WELCOME_S
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._stay_connected, name="tiercut-hop", daemon=True)
        self._thread.start()

    @property
    def is_up(self) -> bool:
        return self._sender is not None

    @property
    def was_tried(self) -> bool:
        return self._tried

    @property
    def why_down(self) -> Reason:
        return Reason.REFUSED if self.refusal else Reason.UNREACHABLE

    @property
    def in_flight_bytes(self) -> int:
        return sender.in_flight_bytes if (sender := self._sender) else 0

    def first_contact(self, timeout_s: float = WELCOME_S) -> bool:
        """Wait for the first attempt. A worker that is merely down gives False, and a refusal raises."""
        with self._changed:
            self._changed.wait_for(lambda: self._tried or self._closed, timeout_s)
        if self.refusal:
            raise WorkerError(self.refusal)
        return self.is_up

    def wait_until_up(self, timeout_s: float | None = None) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self.is_up or self._closed, timeout_s)
        return self.is_up and not self._closed

    def call(self, header: pb.Call, payload: bytes = b"", time_left_ms: float = math.inf) -> Call:
        """Start a call. Whoever stops waiting for it must `abandon` it."""
        if time_left_ms < math.inf:
            header.time_left_ms = max(time_left_ms, 1e-3)
        call, sender = Call(header, payload, self.link), self._sender
        if len(payload) > MAX_PAYLOAD_BYTES:
            call.end(Reason.FAILED, f"{len(payload):,} bytes are above the limit of {MAX_PAYLOAD_BYTES:,}")
        elif sender is None:
            call.end(self.why_down)
        elif sender.silent_ms > MAX_SILENCE_MS + 2 * self.link.rtt_ms:
            self._stream.cancel()
            call.end(Reason.LOST)
        else:
            sender.submit(call)
        return call

    def probe(self, onward: bool = False, this_link: bool = True) -> Call:
        """Start a probe of this link, of the worker's link to its cloud, or of both."""
        filler = _FILLER[: self.link.probe_bytes] if this_link else b""
        return self.call(pb.Call(probe=pb.Probe(onward=onward)), filler)

    @property
    def probe_patience_ms(self) -> float:
        """A probe that takes longer has shown that the link is much slower than it was."""
        return 2 * self.link.first_reading_ms + 5

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            if self._stream:
                self._stream.cancel()
        if threading.current_thread() is not self._thread:
            self._thread.join(0.5)  # closing a channel can hang on a stalled link

    def _stay_connected(self) -> None:
        failures = 0
        while not self._closed:
            failures = 0 if self._connect_once() else failures + 1
            with self._changed:
                self._changed.wait_for(lambda: self._closed, RETRY_S[min(failures, len(RETRY_S) - 1)])

    def _connect_once(self, tries: int = STATUS_TRIES) -> bool:
        """Serve one stream to its end. Returns whether the worker welcomed it."""
        sender = Sender(self._hello, self.link)
        with self._security.channel(self._address, _CHANNEL_OPTIONS) as channel:
            code, cause = None, "it closed the stream"
            try:
                self._converse(channel, sender)
            except grpc.RpcError as error:
                code = error.code()
                cause = "" if code in (code.UNAVAILABLE, code.CANCELLED) else error.details() or code.name
            except InputError as error:
                cause = str(error)
            welcomed, self._sender = self.is_up, None
            sender.close(cause)
        if _STATUS_LOST in cause and not welcomed and tries > 1:
            return self._connect_once(tries - 1)
        key_problem = None if welcomed or self._closed else self._key_problem(code, cause)
        self._went_down(key_problem or cause, refused=bool(key_problem) or code in _REFUSALS)
        return welcomed

    def _key_problem(self, code: grpc.StatusCode | None, cause: str) -> str | None:
        if _PROXY_REFUSAL.search(cause):
            by_proxy = "a proxy in front of it refuses the certificate of this side, or its request"
            return self._security.diagnose(self._address) or f"{by_proxy} ({cause})"
        return self._security.diagnose(self._address) if code == grpc.StatusCode.UNAVAILABLE else None

    def _converse(self, channel: grpc.Channel, sender: Sender) -> None:
        method = channel.stream_stream(
            f"/{SERVICE}/{METHOD}", pb.Request.SerializeToString, pb.Response.FromString
        )
        with self._changed:
            if self._closed:
                return
            stream = self._stream = method(sender.requests())
        patience = threading.Timer(self._welcome_s, self._stop_waiting, [stream])
        patience.daemon = True
        patience.start()
        try:
            first = next(stream, pb.Response())
        finally:
            patience.cancel()
        if not first.HasField("welcome"):
            raise InputError("it did not answer as a tiercut worker does")
        self._came_up(sender, first.welcome)
        for response in stream:
            sender.receive(response)

    def _stop_waiting(self, stream: Any) -> None:
        self._welcome_s = min(2 * self._welcome_s, WELCOME_S)  # it may be a restarted worker, dividing again
        stream.cancel()

    def _came_up(self, sender: Sender, welcome: pb.Welcome) -> None:
        # From now on, a lost welcome must not cost minutes.
        self._welcome_s = (MAX_SILENCE_MS + 4 * self.link.rtt_ms) / 1e3
        if self._said:
            log.info("%s is back.", self.name)
        with self._changed:
            self.welcome, self._sender, self.refusal, self._said, self._tried = welcome, sender, "", "", True
            self._changed.notify_all()

    def _went_down(self, cause: str, refused: bool) -> None:
        trouble = f"{self.name} {'cannot be used' if refused else 'is unreachable'}"
        message = f"{trouble}: {cause.rstrip('.')}." if cause else f"{trouble}."
        is_raised = refused and self._strict and not self._tried
        if trouble != self._said and not self._closed and not is_raised:
            log.warning("%s Its share of the work runs here meanwhile.", message)
        with self._changed:
            self.refusal, self._said, self._tried = message if refused else "", trouble, True
            self._changed.notify_all()

"""What both ends of a hop agree on, beyond the messages of tiercut.proto."""

import math
import zlib

from tiercut.errors import InputError
from tiercut.transport import tiercut_pb2 as pb

SERVICE = "tiercut.v1.Worker"
METHOD = "Hop"

MAX_CHUNK_BYTES = 1 << 20
MAX_PAYLOAD_BYTES = 256 << 20
MAX_STAGE_MS = 86_400_000

# Pings each second notice a link that drops packets in silence, and so let a new connection be tried.
GRPC_OPTIONS = [
    ("grpc.keepalive_time_ms", 1000),
    ("grpc.keepalive_timeout_ms", 2000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.max_receive_message_length", 4 * MAX_CHUNK_BYTES),
]


class Arriving:
    """A payload that comes in chunks. It holds only what has arrived, whatever the header announces."""

    def __init__(self, header: pb.Call | pb.Answer) -> None:
        if header.payload_bytes > MAX_PAYLOAD_BYTES:
            raise InputError(
                f"a payload of {header.payload_bytes:,} bytes is above the limit of {MAX_PAYLOAD_BYTES:,}"
            )
        self._header = header
        self._chunks: list[bytes] = []
        self.received_bytes = 0

    def add(self, chunk: bytes) -> bytes | None:
        """Returns the payload once it is whole."""
        if chunk:
            self._chunks.append(chunk)
            self.received_bytes += len(chunk)
        if self.received_bytes < self._header.payload_bytes:
            return None
        payload = b"".join(self._chunks)
        if len(payload) > self._header.payload_bytes or zlib.crc32(payload) != self._header.payload_crc32:
            raise InputError("a payload arrived damaged: its size or checksum is not the announced one")
        return payload


def check_figures(response: pb.Response) -> None:
    """Windows, timers and policies are set by these, and one NaN would stay in them for good."""
    times_ms = _times_ms(response.answer.stages) if response.HasField("answer") else []
    if not math.isfinite(response.ack.clock_ms) or not all(0 <= ms <= MAX_STAGE_MS for ms in times_ms):
        raise InputError("it reported an impossible time")


def _times_ms(edge: pb.Stages) -> list[float]:
    onward = edge.onward
    own = [ms for tier in (edge, onward.cloud) for ms in (tier.compute_ms, tier.handling_ms, tier.queue_ms)]
    tasks = [ms for task in edge.tasks.tasks for ms in (task.start_ms, task.ms)]
    return [*own, onward.link_ms, onward.rtt_ms, *tasks, edge.tasks.unpack_ms, edge.tasks.total_ms]


def announce(header: pb.Call | pb.Answer, payload: bytes) -> None:
    header.payload_bytes = len(payload)
    header.payload_crc32 = zlib.crc32(payload)

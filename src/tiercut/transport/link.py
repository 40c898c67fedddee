"""What a sender knows of its link, and how much that lets it send at once."""

import statistics
from collections import deque

from tiercut.profiles.probe import PROBE_SEND_MS
from tiercut.transport.protocol import MAX_CHUNK_BYTES

CHUNK_MS = 4.0
MIN_CHUNK_BYTES = 4096
MIN_PROBE_BYTES = 2048
MAX_PROBE_BYTES = 256 << 10
FIRST_GUESS_MBPS = 20.0
SHORTEST_TIMED_MS = 1.0
MAX_GROWTH = 4.0  # a receiver that was held up reads chunks in a burst, which looks like a fast link


class Link:
    def __init__(self) -> None:
        self.mbps = FIRST_GUESS_MBPS
        self.rtt_ms = 0.0
        self._rtts_ms: deque[float] = deque(maxlen=9)

    def note_rtt(self, rtt_ms: float) -> None:
        self._rtts_ms.append(rtt_ms)
        self.rtt_ms = statistics.median_low(self._rtts_ms)

    def note_rate(self, mbps: float) -> None:
        self.mbps = min(mbps, MAX_GROWTH * max(self.mbps, FIRST_GUESS_MBPS))

    def rate_of(self, size_bytes: int, took_ms: float) -> float:
        """A transfer too short to time shows only that the link is at least that fast."""
        mbps = size_bytes / (125 * max(took_ms, 0.02))
        return max(mbps, self.mbps) if took_ms < SHORTEST_TIMED_MS else mbps

    @property
    def first_reading_ms(self) -> float:
        return 1.25 * self.rtt_ms + PROBE_SEND_MS

    @property
    def chunk_bytes(self) -> int:
        return min(max(self._bytes_in(CHUNK_MS), MIN_CHUNK_BYTES), MAX_CHUNK_BYTES)

    @property
    def window_bytes(self) -> int:
        """Enough in flight to fill the link, and little enough that an abandoned frame is soon gone."""
        return max(self._bytes_in(self.first_reading_ms), 2 * self.chunk_bytes)

    @property
    def probe_bytes(self) -> int:
        return min(max(self._bytes_in(PROBE_SEND_MS), MIN_PROBE_BYTES), MAX_PROBE_BYTES)

    def _bytes_in(self, span_ms: float) -> int:
        return int(self.mbps * 125 * span_ms)

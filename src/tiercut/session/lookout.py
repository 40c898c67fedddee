"""Notices when a session's frames have become quite unlike the one that it was measured on."""

import math
import queue
import threading

from tiercut.errors import InputError
from tiercut.session.settings import Feed

UNLIKE = 4.0  # a factor between sizes on the wire; photos of one size stay within it
SMALL_BYTES = 1024  # sizes below this cost about the same
FIRST_GAP, LONGEST_GAP = 4, 256  # frames from one look to the next
FIRST_LOOKS_NEEDED = 3


def copy_of(feed: Feed) -> Feed:
    """For another thread, since a camera writes its next frame into the same buffer."""
    return {name: value.copy() for name, value in feed.items()}


class Lookout:
    """Frames are shown to it, and it looks at a few of them on the thread that waits."""

    def __init__(self) -> None:
        self._frames_to_look = math.inf
        self._looks_needed = FIRST_LOOKS_NEEDED
        self._feeds: queue.SimpleQueue[Feed | None] = queue.SimpleQueue()
        self._lock = threading.Lock()

    def show(self, feed: Feed) -> None:
        with self._lock:
            self._frames_to_look -= 1
            if self._frames_to_look <= 0:
                self._frames_to_look = math.inf
                self._feeds.put(copy_of(feed))

    def wait_for_unlike(self, usual_bytes: float) -> Feed | None:
        """A frame, once several in a row have been far from that size on the wire. None once closed."""
        gap, unlike_looks = FIRST_GAP, 0
        while feed := self._look_after(gap):
            unlike_looks = unlike_looks + 1 if _is_unlike(feed, usual_bytes) else 0
            gap = FIRST_GAP if unlike_looks else min(2 * gap, LONGEST_GAP)
            if unlike_looks == self._looks_needed:
                self._looks_needed *= 2  # so that frames of every size do not keep the device measuring
                return feed
        return None

    def close(self) -> None:
        self._feeds.put(None)

    def _look_after(self, frames: int) -> Feed | None:
        with self._lock:
            self._frames_to_look = frames
        return self._feeds.get()


def _is_unlike(feed: Feed, usual_bytes: float) -> bool:
    from tiercut.wire import encode

    try:
        ratio = max(len(encode(feed)), SMALL_BYTES) / max(usual_bytes, SMALL_BYTES)
    except InputError:  # it cannot be sent, so it cannot be a sample
        return False
    return not 1 / UNLIKE < ratio < UNLIKE

"""Keeps a busy Python thread of the user's from starving a transfer.

Each chunk and each ack needs the interpreter lock several times, and a busy thread gives it up only
every 5 ms by default. So the interval is shortened while frames are in flight, and restored after.
"""

import sys
import threading
from contextlib import AbstractContextManager, nullcontext

SWITCH_INTERVAL_S = 5e-5


class _Attention:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._usual_s = sys.getswitchinterval()

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._usual_s = sys.getswitchinterval()
                sys.setswitchinterval(min(SWITCH_INTERVAL_S, self._usual_s))
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                sys.setswitchinterval(self._usual_s + 5e-7)  # Python rounds down to a microsecond


_attention = _Attention()


def attention(needed: bool = True) -> AbstractContextManager[None]:
    return _attention if needed else nullcontext()

"""Handing freed memory back to the system."""

import ctypes
import sys

# Loading a session frees several times its weights, and glibc keeps that unless it is asked.
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def release_free_memory() -> None:
    if _trim is not None:
        _trim(0)

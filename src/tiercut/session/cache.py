"""Keeps measured times between starts. It holds no tensor of the user's: only their shapes, in a hash."""

import contextlib
import hashlib
import os
import platform
import time
import zipfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from tiercut.errors import InputError
from tiercut.files.cache import cache_dir
from tiercut.files.disk import replacing
from tiercut.model.runtime import RuntimeOptions
from tiercut.session.timing import Times
from tiercut.wire.encodings import Encoding

MAX_AGE_S = 24 * 3600


def digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def machine_key(session: Any, options: RuntimeOptions, slowdown: float) -> str:
    """A name for all that decides how fast this process runs a model."""
    tuning = session.get_session_options()
    software = (version("tiercut"), len(Encoding), onnxruntime.__version__, session.get_provider_options())
    threads = (options.threads, tuning.intra_op_num_threads, str(tuning.graph_optimization_level))
    return digest(platform.node(), platform.machine(), os.cpu_count(), software, threads, slowdown)


def cached_times(key: str, measure: Callable[[], Times | None], reuse: bool = True) -> Times | None:
    """A cache that cannot be read or written only costs time."""
    if reuse:
        with contextlib.suppress(OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile):
            if time.time() - _path(key).stat().st_mtime < MAX_AGE_S:
                with np.load(_path(key)) as saved:
                    return Times(**saved)
    times = measure()
    if times is not None:
        with contextlib.suppress(OSError, InputError), replacing(_path(key)) as file:
            np.savez(file, **times._asdict())
    return times


def _path(key: str) -> Path:
    return cache_dir() / f"times-{key}.npz"

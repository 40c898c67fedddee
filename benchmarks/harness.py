"""What all benchmarks share: the row that they report, and fair timing."""

import statistics
import time
from pathlib import Path
from typing import NamedTuple

SHARED = Path(__file__).resolve().parents[2] / "shared"


class Row(NamedTuple):
    """One measurement. With a peer, the ratio says how many times better tiercut is."""

    what: str
    ours: float
    unit: str
    peer: str = ""
    theirs: float | None = None
    higher_is_better: bool = False
    target: str = ""

    @property
    def ratio(self):
        if self.theirs is None:
            return None
        return self.ours / self.theirs if self.higher_is_better else self.theirs / self.ours


def elapsed_ms(call):
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1e3


def median_ms(*calls, rounds, warm_up=1):
    """Time the calls in turn, so that a change in the machine's speed reaches all of them alike."""
    times = [[elapsed_ms(call) for call in calls] for _ in range(warm_up + rounds)]
    return [statistics.median(column) for column in zip(*times[warm_up:], strict=True)]


def bare_session(source):
    """ONNX Runtime as it comes, on one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(source, options)

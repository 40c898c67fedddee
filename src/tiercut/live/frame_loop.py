"""The loop of a live run, for a model and a pipeline alike: pace the frames, log them and sum them up."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tiercut.arguments import NUMBER, WHOLE_NUMBER
from tiercut.errors import InputError
from tiercut.live.testbed import Testbed
from tiercut.profiles.log import Log
from tiercut.profiles.record import FrameRecord
from tiercut.profiles.summary import Tally, count
from tiercut.session.settings import Feed

MAX_FRAMES = 10_000_000
STOP_CHECK_S = 0.1


class Ran(NamedTuple):
    """One frame: what `on_frame` gets, its row of the log, and what the summary counts of it."""

    record: Any
    outputs: dict[str, Any]
    row: Sequence[Any]
    counted: FrameRecord


@dataclass(frozen=True)
class FrameLoop:
    """Made before the session, so that a wrong pace is refused at once. By default each feed runs once."""

    feeds: Sequence[Feed]
    edge: Testbed | str
    frames: int | None
    fps: float | None
    on_frame: Callable[[Any, dict[str, Any]], object] | None
    stop: threading.Event | None

    def __post_init__(self) -> None:
        check_pace(self._count, self.fps)

    @property
    def testbed(self) -> Testbed | None:
        return self.edge if isinstance(self.edge, Testbed) else None

    @property
    def _count(self) -> int:
        return len(self.feeds) if self.frames is None else self.frames

    def run(self, run_frame: Callable[[Feed], Ran], columns: np.dtype[Any]) -> tuple[dict[str, Any], Log]:
        """The summary and the log. Columns beyond a frame's row take the testbed's true rates."""
        tally, log, began_s = Tally.empty(), np.zeros(self._count, columns), time.monotonic()
        for number, feed, rates_mbps in paced(self.feeds, self._count, self.fps, self.testbed, self.stop):
            ran = run_frame(feed)
            log[number] = (*ran.row, *rates_mbps)[: len(columns.names or ())]
            count(tally, ran.counted)
            if self.on_frame:
                self.on_frame(ran.record, ran.outputs)
        summary = tally.summary(time.monotonic() - began_s) | {"emulated": self.testbed is not None}
        return summary, log[: summary["frames"]]


def check_pace(frames: int, fps: float | None) -> None:
    WHOLE_NUMBER.require(frames=frames)
    NUMBER.or_none.require(fps=fps)
    if not 1 <= frames <= MAX_FRAMES:
        raise InputError(f"The number of frames must be from 1 to {MAX_FRAMES:,}, not {frames}.")
    if fps is not None and not fps >= 0.001:
        raise InputError(f"The frame rate must be at least 0.001 a second, not {fps}.")


def paced(
    feeds: Sequence[Feed],
    frames: int,
    fps: float | None,
    testbed: Testbed | None,
    stop: threading.Event | None,
) -> Iterator[tuple[int, Feed, tuple[float, ...]]]:
    """Each frame's number and feed when it is due, and on the testbed the links' true rates then."""
    if testbed:
        testbed.play()
    began_s = time.monotonic()
    for number in range(frames):
        feed = feeds[number % len(feeds)]
        if number and not _sleep_until(began_s + number / (fps or math.inf), stop):
            return
        yield number, feed, testbed.rates_at(time.monotonic() - began_s) if testbed else ()


def _sleep_until(due_s: float, stop: threading.Event | None) -> bool:
    """False if it is stopped first. Not `stop.wait`, whose lock a signal handler could find held."""
    while not (stop and stop.is_set()):
        if (left_s := due_s - time.monotonic()) <= 0:
            return True
        time.sleep(min(left_s, STOP_CHECK_S))
    return False

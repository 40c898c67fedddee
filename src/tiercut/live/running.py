"""Running many frames through a session, and measuring a profile with one."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tiercut.arguments import NUMBER, WHOLE_NUMBER
from tiercut.errors import DeadlineError, InputError, WorkerError
from tiercut.files.disk import PathLike
from tiercut.live.testbed import UNPACED, Testbed
from tiercut.profiles.log import LOG, SIMULATED_LOG, Log
from tiercut.profiles.profile import Profile
from tiercut.profiles.record import FrameRecord
from tiercut.profiles.summary import Tally, count
from tiercut.session.session import Session
from tiercut.session.settings import Feed

MAX_FRAMES = 10_000_000
STOP_CHECK_S = 0.1
SAMPLES = 8
SAMPLES_FOR_TOLERANCE = 256


class LiveRun(NamedTuple):
    summary: dict[str, Any]
    log: Log  # on the testbed, with the links' true rates
    profile: Profile | None  # None if the edge was never reached


def run(
    model: PathLike,
    feeds: Sequence[Feed],
    edge: Testbed | str,
    *,
    frames: int | None = None,
    fps: float | None = None,
    on_frame: Callable[[FrameRecord, dict[str, Any]], object] | None = None,
    stop: threading.Event | None = None,
    **session_options: Any,
) -> LiveRun:
    """Loop over `feeds`. Frame k starts at k / `fps` seconds, or as soon as the one before has ended.

    `on_frame` gets each record, and the outputs by name (none for a dropped frame). Setting `stop` ends
    the run after the frame under way.
    """
    frames = check_pace(len(feeds) if frames is None else frames, fps)
    testbed = edge if isinstance(edge, Testbed) else None
    tally, log = Tally.empty(), np.zeros(frames, SIMULATED_LOG if testbed else LOG)
    with _session(model, feeds, edge, session_options) as session:
        began_s = time.monotonic()
        for number, feed, rates_mbps in paced(feeds, frames, fps, testbed, stop):
            record, outputs = _frame(session, feed)
            log[number] = (*record, *rates_mbps)
            count(tally, record)
            if on_frame:
                on_frame(record, outputs)
        summary = tally.summary(time.monotonic() - began_s) | {"emulated": testbed is not None}
        return LiveRun(summary, log[: summary["frames"]], session.profile)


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


def measure_profile(
    model: PathLike, feeds: Sequence[Feed], edge: Testbed | str, **session_options: Any
) -> Profile:
    """Measure the model anew on every tier, and the links between them."""
    with _session(model, feeds, edge, {"policy": "local", "cache": False, **session_options}) as session:
        if session.profile is None:
            raise WorkerError(
                f"{model} cannot be profiled on the edge at {address_of(edge)}; the warning says why."
            )
        return session.profile


def conditions(edge: Testbed | str) -> str:
    """What a reader of the figures has to know."""
    estimate = "Energy is an estimate from constants, not a measurement."
    if not isinstance(edge, Testbed):
        return estimate
    links = ", ".join(
        f"{tier} link {trace.name if trace else UNPACED}" for tier, trace in edge.traces.items()
    )
    slowdown = ", ".join(f"{tier} {getattr(edge.slowdown, tier):g}x" for tier in ("device", *edge.traces))
    return (
        f"Speeds are emulated: {links}, round trips of {edge.rtt_ms:g} ms; slowed by: {slowdown}. {estimate}"
    )


def check_pace(frames: int, fps: float | None) -> int:
    WHOLE_NUMBER.require(frames=frames)
    NUMBER.or_none.require(fps=fps)
    if not 1 <= frames <= MAX_FRAMES:
        raise InputError(f"The number of frames must be from 1 to {MAX_FRAMES:,}, not {frames}.")
    if fps is not None and not fps >= 0.001:
        raise InputError(f"The frame rate must be at least 0.001 a second, not {fps}.")
    return frames


def _session(model: PathLike, feeds: Sequence[Feed], edge: Testbed | str, options: dict[str, Any]) -> Session:
    most_samples = SAMPLES_FOR_TOLERANCE if options.get("tolerance") else SAMPLES
    return Session(model, **session_keywords(feeds, edge, options, most_samples))


def session_keywords(
    feeds: Sequence[Feed], edge: Testbed | str, options: dict[str, Any], most_samples: int
) -> dict[str, Any]:
    """`options`, with what the feeds and the edge imply. A testbed holds its rates from now on."""
    if not len(feeds):
        raise InputError("There are no feeds to run.")
    implied: dict[str, Any] = {"edge": address_of(edge)}
    if isinstance(edge, Testbed):
        edge.hold()
        implied["slowdown"] = edge.slowdown.device
    if "samples" not in options:
        implied["samples"] = _some_of(feeds, most_samples)
    return implied | options


def address_of(edge: Testbed | str) -> str:
    return edge.edge if isinstance(edge, Testbed) else edge


def _some_of(feeds: Sequence[Feed], most: int) -> list[Feed]:
    """Evenly spread."""
    return [feeds[number] for number in range(0, len(feeds), math.ceil(len(feeds) / most))]


def _frame(session: Session, feed: Feed) -> tuple[FrameRecord, dict[str, Any]]:
    outputs = {}
    with contextlib.suppress(DeadlineError):
        values = session.run(None, feed)
        outputs = {output.name: value for output, value in zip(session.get_outputs(), values, strict=True)}
    assert session.last is not None
    return session.last, outputs

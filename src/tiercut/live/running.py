"""Running many frames through a session, and measuring a profile with one."""

import contextlib
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from tiercut.errors import DeadlineError, InputError, WorkerError
from tiercut.files.disk import PathLike
from tiercut.live.frame_loop import FrameLoop, Ran
from tiercut.live.testbed import UNPACED, Testbed
from tiercut.model.feeds import feed_bytes
from tiercut.profiles.log import LOG, SIMULATED_LOG, Log
from tiercut.profiles.profile import Profile
from tiercut.profiles.record import FrameRecord
from tiercut.session.session import Session
from tiercut.session.settings import Feed

FEWEST_SAMPLES, MOST_SAMPLES = 8, 48
SAMPLES_BYTES = 64e6  # beyond the fewest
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
    loop = FrameLoop(feeds, edge, frames, fps, on_frame, stop)
    with _session(model, feeds, edge, session_options) as session:
        summary, log = loop.run(partial(_frame, session), SIMULATED_LOG if loop.testbed else LOG)
        return LiveRun(summary, log, session.profile)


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


def _session(model: PathLike, feeds: Sequence[Feed], edge: Testbed | str, options: dict[str, Any]) -> Session:
    most_samples = SAMPLES_FOR_TOLERANCE if options.get("tolerance") else _sample_count(feeds)
    return Session(model, **session_keywords(feeds, edge, options, most_samples))


def _sample_count(feeds: Sequence[Feed]) -> int:
    """Photos differ by a quarter in size on the wire, so a few give a poor mean."""
    first = feeds[0] if len(feeds) and isinstance(feeds[0], Mapping) else {}  # the session refuses others
    return min(max(int(SAMPLES_BYTES / (feed_bytes(first) + 1)), FEWEST_SAMPLES), MOST_SAMPLES)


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


def _frame(session: Session, feed: Feed) -> Ran:
    outputs = {}
    with contextlib.suppress(DeadlineError):
        values = session.run(None, feed)
        outputs = {output.name: value for output, value in zip(session.get_outputs(), values, strict=True)}
    record = session.last
    assert record is not None
    return Ran(record, outputs, row=record, counted=record)

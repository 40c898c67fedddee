"""Running many frames through a pipeline, and measuring its task graph."""

import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tiercut.errors import WorkerError
from tiercut.graphs.graph import TaskGraph
from tiercut.live.frame_loop import FrameLoop, Ran
from tiercut.live.running import address_of, session_keywords
from tiercut.live.testbed import Testbed
from tiercut.pipeline.pipeline import Pipeline
from tiercut.pipeline.record import PipelineRecord
from tiercut.pipeline.session import PipelineSession
from tiercut.pipeline.tasks import Values
from tiercut.profiles.log import Log
from tiercut.profiles.record import FrameRecord

MAX_SAMPLES = 3
KEPT_RECORDS = 100

_TYPES = {int: int, float: float, bool: bool, "reason_code": int, "on_edge": object}
_COLUMNS = {
    name: kind
    for name, annotation in PipelineRecord.__annotations__.items()
    if (kind := _TYPES.get(name) or _TYPES.get(annotation))
}
_TALLIED = ("frame", "time_s", "latency_ms", "device_j", "missed", "rescued")


class PipelineRun(NamedTuple):
    summary: dict[str, Any]
    log: Log  # on the testbed, with the link's true rate
    latest: list[PipelineRecord]  # the last frames, with their plans and steps


def run_pipeline(
    pipeline: Pipeline,
    feeds: Sequence[Values],
    edge: Testbed | str,
    *,
    frames: int | None = None,
    fps: float | None = None,
    on_edge: Sequence[str] | None = None,
    on_frame: Callable[[PipelineRecord, dict[str, Any]], object] | None = None,
    stop: threading.Event | None = None,
    **session_options: Any,
) -> PipelineRun:
    """As `tiercut.run`. A switch is a frame whose placement is not that of the one before."""
    loop = FrameLoop(feeds, edge, frames, fps, on_frame, stop)
    latest = deque[PipelineRecord](maxlen=KEPT_RECORDS)
    true_rates = [("edge_link_mbps", float)] if loop.testbed else []
    with _session(pipeline, feeds, edge, session_options) as session:

        def run_frame(feed: Values) -> Ran:
            outputs = dict(zip(session.outputs, session.run(None, feed, on_edge=on_edge), strict=True))
            record = session.last
            assert record is not None
            latest.append(record)
            return Ran(record, outputs, _row(record), _as_frame_record(record))

        summary, log = loop.run(run_frame, np.dtype([*_COLUMNS.items(), *true_rates]))
    return PipelineRun(summary | _own_summary(log), log, list(latest))


def measure_graph(
    pipeline: Pipeline, feeds: Sequence[Values], edge: Testbed | str, **session_options: Any
) -> TaskGraph:
    """Time each task on both sides, and the link between them."""
    with _session(pipeline, feeds, edge, {"planner": "local", **session_options}) as session:
        if (graph := session.graph) is None:
            raise WorkerError(
                f"The pipeline cannot be measured on the edge at {address_of(edge)}; the warning says why."
            )
        return graph


def _session(
    pipeline: Pipeline, feeds: Sequence[Values], edge: Testbed | str, options: dict[str, Any]
) -> PipelineSession:
    return pipeline.session(**session_keywords(feeds, edge, options, MAX_SAMPLES))


def _row(record: PipelineRecord) -> list[Any]:
    on_edge = ";".join(sorted(record.on_edge))
    return [on_edge if name == "on_edge" else getattr(record, name) for name in _COLUMNS]


def _as_frame_record(record: PipelineRecord) -> FrameRecord:
    tallied = {name: getattr(record, name) for name in _TALLIED}
    return FrameRecord(action=0, device_cut=0, edge_cut=0, **tallied)


def _own_summary(log: Log) -> dict[str, Any]:
    planned = log[~np.isnan(log["planned_ms"])]
    return {
        "switches": int((log["on_edge"][1:] != log["on_edge"][:-1]).sum()),
        "planned_ms_p50": float(np.median(planned["planned_ms"])) if len(planned) else math.nan,
        "profit": float(planned["profit"].mean()) if len(planned) else math.nan,
    }

"""The record of one frame of a pipeline."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from tiercut.profiles.record import REASON_TEXTS, Reason

if TYPE_CHECKING:
    from tiercut.graphs.problem import Plan
    from tiercut.graphs.steps import Step

Span = tuple[str, str, float, float]  # a resource, what it did, and from when to when in the frame's ms


class Watts(NamedTuple):
    """The device's power. The defaults are those of a task graph."""

    device: float = 6.4
    upload: float = 1.3
    download: float = 1.2


@dataclass(frozen=True)
class PipelineRecord:
    """The stages overlap, so they add up to more than the latency. Energy is an estimate from constants."""

    frame: int
    time_s: float
    on_edge: tuple[str, ...]  # as placed; a rescued frame ran some of them on the device after all
    latency_ms: float
    planned_ms: float  # NaN without a plan
    deadline_ms: float
    probe_ms: float
    device_ms: float
    handling_ms: float  # the device's packing and unpacking
    upload_ms: float
    edge_ms: float
    download_ms: float
    rescue_ms: float
    device_j: float
    profit: float  # against the plan's all-local time and energy; NaN without a plan
    sent_bytes: int
    received_bytes: int
    measured_edge_mbps: float
    missed: bool
    rescued: bool
    reason_code: Reason
    plan: "Plan | None" = field(repr=False)
    spans: list[Span] = field(repr=False)

    @property
    def reason(self) -> str:
        return REASON_TEXTS[self.reason_code].replace("model", "pipeline")

    @property
    def steps(self) -> "list[Step]":
        """What was measured, in the form of `plan.steps`."""
        from tiercut.graphs.steps import Step

        steps = (Step(resource, name, start / 1e3, end / 1e3) for resource, name, start, end in self.spans)
        return sorted(steps, key=lambda step: step.start_s)

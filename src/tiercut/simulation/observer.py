"""What a neural policy sees of a frame: in the Gymnasium environment, and afterwards as a policy."""

import numpy as np
from numpy.typing import NDArray

from tiercut.policies.contract import Setting, Situation
from tiercut.profiles.record import FrameRecord

SIZE = 13
MIDDLING_MBPS = 100.0


class Observer:
    """Thirteen numbers from 0 to 1.

    Both links' last rates; the last frame's three tier times (with those, the paper's state) and its two
    cuts; the deadline; the five weights.
    """

    def __init__(self, setting: Setting) -> None:
        self._blocks = len(setting.profile.blocks)
        self._middling_ms = setting.profile.all_local_ms or 1.0
        self._last = FrameRecord(0, 0.0, len(setting.actions) - 1, self._blocks, self._blocks)

    def note(self, record: FrameRecord) -> None:
        self._last = record

    def observe(self, situation: Situation) -> NDArray[np.float32]:
        last, goal = self._last, situation.goal
        last_mbps = situation.last_edge_mbps, situation.last_cloud_mbps
        rates = (_squashed(mbps, MIDDLING_MBPS) for mbps in last_mbps)
        times = (_squashed(ms, self._middling_ms) for ms in (last.device_ms, last.edge_ms, last.cloud_ms))
        cuts = last.device_cut / self._blocks, last.edge_cut / self._blocks
        weights = (weight / (sum(goal.weights) or 1) for weight in goal.weights)
        deadline = _squashed(goal.deadline_ms, self._middling_ms)
        return np.array([*rates, *times, *cuts, deadline, *weights], np.float32)


def _squashed(value: float, middling: float) -> float:
    """0 stays 0, `middling` becomes a half, and infinity 1. What is unknown counts as 0."""
    return 1 - middling / (value + middling) if value > 0 else 0.0

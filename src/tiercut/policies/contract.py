"""What a policy is told and what it answers. The simulator and the live `Session` both keep to this."""

import math
from enum import IntEnum
from typing import NamedTuple, Protocol

from tiercut.policies.goal import Goal
from tiercut.profiles.actions import Actions
from tiercut.profiles.profile import Profile


class Setting(NamedTuple):
    """What a policy learns once, before its first frame."""

    profile: Profile
    actions: Actions  # all-local is the last row
    goal: Goal
    seed: int = 0
    live: bool = False
    # Of the traces in a simulation; as measured while profiling in a live session.
    mean_edge_mbps: float = 100.0
    mean_cloud_mbps: float = 100.0


class Situation(NamedTuple):
    """What a policy knows as a frame begins."""

    frame: int
    time_s: float
    goal: Goal
    # In a simulation, the true rates as the previous frame began. Live, the latest that were measured.
    last_edge_mbps: float
    last_cloud_mbps: float
    # What a probe has just read: 0 if it had no answer, NaN if there was none.
    probed_edge_mbps: float = math.nan
    probed_cloud_mbps: float = math.nan
    elapsed_ms: float = 0.0  # of this frame, spent on the probe
    scale: float = 1.0  # this frame's input bytes over the profile's


class Probe(IntEnum):
    NONE = 0
    EDGE_LINK = 1
    BOTH_LINKS = 2


class Decision(NamedTuple):
    """An action, and how long to wait for it. Times count from the start of the frame."""

    action: int
    take_back_ms: float = math.inf  # the device finishes the frame itself then; at the latest at the deadline
    race: bool = False  # the transfer goes on while it does so, and the first answer wins
    review_ms: float = math.inf  # `review` is called then, if there is no answer yet
    # The edge finishes the cloud's part itself once it has sent for this long, or as soon as the cloud
    # link's first reading says that it would. It then waits as long again for the answer.
    edge_take_back_ms: float = math.inf


class Progress(NamedTuple):
    """What the device has seen of a frame that it is waiting for."""

    elapsed_ms: float
    sending_ms: float  # since the transfer began
    delivered_bits: float  # acknowledged, and so a round trip old
    total_bits: float
    edge_mbps: float  # as the transfer reads so far; NaN before a reading, 0 if one is overdue
    racing_ms: float = 0.0  # since the device began to race it


class Policy(Protocol):
    """Chooses an action for each frame. Only `choose` is required; a policy may also have:

    - `start(setting: Setting)`, called once. If it returns an object, that one takes all further steps.
    - `probe(situation) -> Probe`, asked before `choose`. The frame pays for it.
    - `review(situation, decision, progress) -> Decision`, at the decision's `review_ms`. It may change
      the times, not the action. Its own `review_ms` counts only if it lies in the future. During a race,
      a `take_back_ms` in the future stops the device's work, and `race=False` stops the transfer.
    - `learn(situation, record: FrameRecord)`, after the frame.
    """

    def choose(self, situation: Situation) -> Decision | int:
        """A decision, or only the row of an action in `setting.actions`."""


class Recipe(Protocol):
    """A policy's parameters, from which `start` makes the object that takes the steps."""

    def start(self, setting: Setting) -> Policy: ...

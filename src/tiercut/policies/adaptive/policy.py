"""`adaptive`: its parameters, its state at a cold start, and its four steps."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from tiercut.files.archives import Arrays
from tiercut.policies.adaptive.budget import start_budget
from tiercut.policies.adaptive.choosing import choose_action
from tiercut.policies.adaptive.keeping import learned_arrays, restore
from tiercut.policies.adaptive.learning import HOPELESS_FRAMES, learn_frame
from tiercut.policies.adaptive.links import start_link
from tiercut.policies.adaptive.notes import FRAMES_IN_FLIGHT, NOTE
from tiercut.policies.adaptive.offers import ENCODINGS, offer_slots
from tiercut.policies.adaptive.probing import pick_probe
from tiercut.policies.adaptive.records import Record, blank
from tiercut.policies.adaptive.reviewing import review_transfer
from tiercut.policies.adaptive.state import DESK, MEMORY, OFFER, RUN, State
from tiercut.policies.adaptive.trials import FIRST_PATIENCE
from tiercut.policies.contract import Setting
from tiercut.policies.steps import compiled_policy

Share = Annotated[float, Field(ge=0, le=1e6)]
PACES = ("device_whole", "device_part", "edge", "cloud", "handling")
LEAST_FIRST_JITTER = 0.003  # a profile is made of too few runs to show that there is none


@compiled_policy
class Learner(State):
    """One step at a time: steps of different frames may interleave, but not overlap."""

    __slots__ = ()

    probe = pick_probe
    choose = choose_action
    review = review_transfer
    learn = learn_frame

    def learned(self) -> Arrays:
        return learned_arrays(self.memory, self.sizes)

    def warning(self) -> str | None:
        if not (deadline_ms := self.run[0].hopeless_deadline_ms):
            return None
        return (
            f"No split can meet the deadline of {deadline_ms:.4g} ms: none could for {HOPELESS_FRAMES} "
            "frames in a row. While that lasts, the policy misses as few as it can."
        )


@dataclass(frozen=True)
class Adaptive:
    name: ClassVar[str] = "adaptive"

    edge_weight: Share = 0.1  # what a joule on the edge counts beside one on the device
    switch_cost: Share = 0.02  # as a share of an all-local frame's cost
    probes: bool = True

    def start(self, setting: Setting) -> Learner:
        actions = setting.actions
        notes = blank(NOTE, FRAMES_IN_FLIGHT)
        notes.frame = -1
        return Learner(
            actions=actions,
            has_cloud=bool(actions.uses_cloud.any()),
            memory=_first_memory(setting),
            sizes=np.ones((len(setting.profile.cuts), ENCODINGS)),
            run=self._first_run(setting),
            notes=notes,
            desk=blank(DESK),
            offers=blank(OFFER, offer_slots(actions)),
            chosen=blank(OFFER),
        )

    def resume(self, setting: Setting, learned: Arrays) -> Learner:
        started = self.start(setting)
        restore(started.memory, started.sizes, learned)
        return started

    def _first_run(self, setting: Setting) -> Record:
        run = blank(RUN)
        run.edge_weight, run.switch_cost, run.probes = self.edge_weight, self.switch_cost, self.probes
        run.energy_follows_time = setting.profile.device_power.compute_watts > 0
        run.current = len(setting.actions) - 1
        run.edge_trial.patience = run.cloud_trial.patience = FIRST_PATIENCE
        start_budget(run[0].budget)
        return run


def _first_memory(setting: Setting) -> Record:
    memory, jitter = blank(MEMORY), setting.profile.jitter
    start_link(memory[0].edge_link)
    start_link(memory[0].cloud_link)
    spreads = jitter.device, jitter.device, jitter.edge, jitter.cloud, 0.0
    for pace, spread in zip(PACES, spreads, strict=True):
        memory[pace]["level"], memory[pace]["spread"] = 1.0, max(spread, LEAST_FIRST_JITTER)
    return memory

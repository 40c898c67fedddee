"""A policy in a live session: compiled before its first frame, and used by one thread at a time."""

import copy
import logging
import threading
import time
from pathlib import Path

from tiercut.errors import InputError
from tiercut.policies.contract import Decision, Probe, Progress, Setting, Situation
from tiercut.policies.registry import make_policy
from tiercut.policies.saved import can_save, name_of, resume_from, save_policy
from tiercut.policies.steps import Steps, for_python, is_compiled, needs_free_rates, start
from tiercut.profiles.record import FrameRecord
from tiercut.session.settings import Settings

SAVE_EVERY_S = 60.0


class Decider:
    def __init__(self, settings: Settings, setting: Setting) -> None:
        self._recipe = make_policy(settings.policy)
        self._state, self._profile = settings.state, setting.profile
        if self._state and not can_save(self._recipe):
            raise InputError(f"{name_of(self._recipe)} learns nothing that `state` could keep.")
        if self._state and Path(self._state).exists():
            self._recipe = resume_from(self._state, self._recipe)
        self.policy = start(self._recipe, setting)
        self.needs_free_rates = needs_free_rates(self.policy)
        if is_compiled(self.policy):
            _rehearse(for_python(copy.deepcopy(self.policy)), setting)
        self._steps = for_python(self.policy)
        self._lock, self._saving = threading.Lock(), threading.Lock()
        self._saved_s = time.monotonic()
        self._has_warned = False

    def probe(self, situation: Situation) -> Probe:
        with self._lock:
            return self._steps.probe(situation)

    def choose(self, situation: Situation) -> Decision:
        with self._lock:
            return self._steps.choose(situation)

    def review(self, situation: Situation, decision: Decision, progress: Progress) -> Decision:
        with self._lock:
            return self._steps.review(situation, decision, progress)

    def learn(self, situation: Situation, record: FrameRecord) -> None:
        with self._lock:
            self._steps.learn(situation, record)
            if record.missed and not self._has_warned:
                self._pass_on_warning()
            if self._state and time.monotonic() - self._saved_s > SAVE_EVERY_S:
                self._saved_s = time.monotonic()
                threading.Thread(target=self.save, name="tiercut-save").start()

    def save(self) -> None:
        """Write what the policy has learned to the `state` file, if there is one."""
        if not self._state:
            return
        with self._saving:
            with self._lock:
                snapshot = copy.deepcopy(self.policy)
            save_policy(self._state, self._recipe, snapshot, self._profile)

    def _pass_on_warning(self) -> None:
        if warning := getattr(self.policy, "warning", lambda: None)():
            self._has_warned = True
            logging.getLogger("tiercut").warning("%s", warning)


def _rehearse(steps: Steps, setting: Setting) -> None:
    """Take each step once on a copy, so that no frame waits for the compiler."""
    situation = Situation(0, 0.0, setting.goal, setting.mean_edge_mbps, setting.mean_cloud_mbps)
    steps.probe(situation)
    decision = steps.choose(situation)
    steps.review(situation, decision, Progress(1.0, 1.0, 1.0, 1.0, 1.0))
    steps.learn(situation, FrameRecord(0, 0.0, decision.action, 0, 0))

"""Hands a frame to the offloader once there is one, and runs the whole model here until then."""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tiercut.errors import DeadlineError, WorkerError
from tiercut.model.feeds import feed_bytes
from tiercut.model.runtime import example_feed, run_session
from tiercut.policies.goal import Goal
from tiercut.profiles.record import Reason
from tiercut.profiles.watts import COMPUTE_WATTS
from tiercut.session.frame import Frame
from tiercut.session.lookout import copy_of
from tiercut.session.preparation import Preparation
from tiercut.session.settings import Feed, Settings

if TYPE_CHECKING:
    from tiercut.model import Cut
    from tiercut.session.offloader import Offloader


class Dispatch:
    def __init__(self, settings: Settings, whole: Any, goal: Callable[[], Goal]) -> None:
        self.preparation = Preparation(settings, whole, goal)
        self._settings, self._whole = settings, whole
        self._input_names = {each.name for each in whole.get_inputs()}
        self._latest_feed: Feed | None = None  # to find the cuts with, should they be asked for
        self._pid = os.getpid()

    @property
    def cuts(self) -> "list[Cut]":
        divided = self.preparation.divided
        return (divided or self.preparation.divide(self._latest_feed or example_feed(self._whole))).cuts

    def prepare_with_samples(self) -> None:
        samples = self._settings.samples
        if samples:  # also shows that the model accepts them
            run_session(self._whole, None, samples[0])
        if samples and self._settings.edge:
            self.preparation.now(samples)
        elif samples or self._settings.profile:
            self.preparation.divide(samples[0] if samples else {})

    def offloader_for(self, feed: Feed, split: object) -> "Offloader | None":
        """None if the frame has to run here. A forced split waits for the preparation."""
        preparation, can_leave = self.preparation, self._can_leave(feed, is_forced=split is not None)
        self._latest_feed = None if preparation.divided else feed
        if can_leave and split is not None and not preparation.settled.is_set():
            if not preparation.has_begun:  # a feed that the model refuses must not become its sample
                run_session(self._whole, None, feed)
                preparation.in_background(copy_of(feed))
            preparation.settled.wait()
        if preparation.error:
            raise preparation.error
        offloader = preparation.offloader if can_leave else None
        if offloader and split is None:
            preparation.lookout.show(feed)
        if offloader is None and split is not None and not self._is_all_local(split):
            cause = "this frame cannot be sent" if self._settings.edge else "this session has no `edge`"
            raise WorkerError(f"The split {split} cannot be run: {cause}.")
        return offloader

    def run_here(self, frame: Frame, names: Sequence[str], feed: Feed) -> list[Any]:
        frame.reason = self._why_here(feed)
        try:
            outputs = frame.compute(partial(run_session, self._whole, names, feed), frame.device)
        except DeadlineError:
            self._conclude(frame, feed, math.inf)
            raise
        self._conclude(frame, feed, frame.device.ms)
        return outputs

    def close(self) -> None:
        if os.getpid() == self._pid:
            self.preparation.close()

    def _is_all_local(self, split: object) -> bool:
        return isinstance(split, Sequence) and list(split) == [len(self.cuts) - 1] * 2

    def _can_leave(self, feed: Feed, is_forced: bool = False) -> bool:
        """Channels do not survive a fork, only plain arrays cross, and an empty batch has no price."""
        if not self._settings.edge or os.getpid() != self._pid or feed.keys() != self._input_names:
            return False
        is_plain = all(isinstance(value, np.ndarray) for value in feed.values())
        return is_plain and (is_forced or not feed or feed_bytes(feed) > 0)

    def _why_here(self, feed: Feed) -> Reason:
        if not self._settings.edge:
            return Reason.NO_EDGE
        is_coming = self.preparation.offloader or not self.preparation.settled.is_set()
        return Reason.PROFILING if is_coming and self._can_leave(feed) else Reason.CANNOT_SEND

    def _conclude(self, frame: Frame, feed: Feed, whole_ms: float) -> None:
        preparation = self.preparation
        frame.facts["device_j"] = self._all_local_j(frame.device.ms)
        frame.finish()
        if self._can_leave(feed):
            if not preparation.has_begun:
                preparation.in_background(copy_of(feed))
            preparation.note_frame(feed, whole_ms)

    def _all_local_j(self, busy_ms: float) -> float:
        if profile := self._settings.profile:
            return profile.device_power.compute_j(self.cuts[-1].mflop_before, busy_ms)
        return COMPUTE_WATTS * busy_ms / 1e3

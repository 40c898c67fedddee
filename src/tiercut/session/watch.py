"""Lets a policy review a call: while the device waits for it, and while it races it."""

import math
from collections.abc import Callable

from tiercut.policies.contract import Decision, Progress
from tiercut.session.frame import Frame, Interrupt
from tiercut.transport.call import Call

Review = Callable[[Decision, Progress], Decision]


class Watch:
    """`decision` is the policy's latest. `patience_ms` is when the frame is taken back at the latest."""

    def __init__(
        self, frame: Frame, call: Call, decision: Decision, review: Review, patience_ms: float
    ) -> None:
        self.call, self.decision = call, decision
        self.called_off = False  # the last race
        self._frame, self._review, self._patience_ms = frame, review, patience_ms
        self._reviewed_ms = -math.inf

    def wait(self) -> None:
        """Until the call ends, or the frame is to be taken back."""
        while self._reviewed_ms < self.decision.review_ms < self._take_back_ms:
            if self._ends_by(self.decision.review_ms):
                return
            self._ask(racing_ms=0.0)
        self._ends_by(self._take_back_ms)
        if not self.decision.race:
            self.call.abandon()

    def referee(self, interrupt: Interrupt) -> None:
        """On a thread beside the race, until the call ends or the policy calls the race off."""
        began_ms = self._frame.elapsed_ms
        while self._reviewed_ms < self.decision.review_ms and not self._ends_by(self.decision.review_ms):
            self._ask(racing_ms=self._frame.elapsed_ms - began_ms)
            if self._take_back_ms > self._reviewed_ms:
                self.called_off = True
                interrupt()
                return
            if not self.decision.race:
                self.call.abandon()

    @property
    def _take_back_ms(self) -> float:
        return min(self.decision.take_back_ms, self._patience_ms)

    def _ends_by(self, frame_ms: float) -> bool:
        return self.call.wait(frame_ms - self._frame.elapsed_ms)

    def _ask(self, racing_ms: float) -> None:
        call, self._reviewed_ms = self.call, self._frame.elapsed_ms
        bits = 8.0 * call.delivered_bytes, 8.0 * len(call.payload)
        progress = Progress(self._reviewed_ms, call.waited_ms, *bits, call.mbps, racing_ms)
        self.decision = self._review(self.decision, progress)

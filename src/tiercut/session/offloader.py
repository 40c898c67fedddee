"""Runs frames on a profiled model: asks the policy, sends the frame on its way, and tells the policy."""

import logging
import math
import operator
from typing import Any

from tiercut.errors import DeadlineError, InputError
from tiercut.model.feeds import feed_bytes
from tiercut.policies.contract import Decision, Probe, Progress, Setting, Situation
from tiercut.policies.goal import Goal
from tiercut.profiles.actions import find_action, list_actions
from tiercut.profiles.price import patience_ms
from tiercut.profiles.profile import Profile
from tiercut.profiles.record import Reason
from tiercut.session.account import account, finished_on_edge
from tiercut.session.decider import Decider
from tiercut.session.divided import Divided
from tiercut.session.edge import Edge
from tiercut.session.frame import Frame, Tensors
from tiercut.session.journey import Journey, Route
from tiercut.session.settings import Settings
from tiercut.transport.attention import attention

_SAID_HERE = (Reason.TAKEN_BACK, Reason.BUSY, Reason.FAILED, Reason.EDGE_FINISHED)  # the hop says the rest


class Offloader:
    """Without a `goal` there is no policy yet, and only a forced split leaves the device."""

    def __init__(
        self, settings: Settings, divided: Divided, edge: Edge, profile: Profile, goal: Goal | None
    ) -> None:
        # Only the session's own tolerance is consent to loss, whatever a saved profile was measured with.
        self.profile = profile = profile.model_copy(update={"tolerance": settings.tolerance})
        self._divided, self._edge, self._cuts = divided, edge, divided.cuts
        self._actions = list_actions(profile, edge.has_cloud or goal is None, settings.min_device_cut)
        self._routes = [Route(*row) for row in self._actions[list(Route._fields)].tolist()]
        self._input_bytes = profile.cuts[0].raw_bytes
        self._all_local_ms = profile.all_local_ms
        self.decider = goal and Decider(settings, self._setting(goal, settings.seed))

    def run(self, frame: Frame, feed: Tensors, split: Any) -> Tensors:
        """Returns the outputs, and leaves the record in `frame`."""
        scale = feed_bytes(feed) / self._input_bytes if self._input_bytes else 1.0
        situation = Situation(frame.number, frame.time_s, frame.goal, *self._edge.rates_mbps, scale=scale)
        decider = self.decider if split is None else None
        radio_ms = 0.0
        if decider:
            situation, radio_ms = self._look(decider.probe(situation), situation, frame)
            decision = decider.choose(situation)
        else:
            decision = Decision(len(self._routes) - 1 if split is None else self._forced(split))
        journey = Journey(frame, self._routes[decision.action], self._divided, self._edge)
        uses_edge, uses_cloud = (cut < self._divided.last for cut in journey.route[:2])
        if decider and decider.needs_free_rates:
            radio_ms += self._edge.refresh(uses_edge, uses_cloud)
        if split is None and not (decider and self._edge.hop.is_up):
            frame.reason = Reason.PROFILING if self._edge.hop.is_up else self._edge.hop.why_down

        def review(decision: Decision, progress: Progress) -> Decision:
            return decider.review(situation, decision, progress) if decider else decision

        limit_ms = patience_ms(frame.goal.deadline_ms, self._all_local_ms * scale)
        try:
            with attention(uses_edge):
                outputs = journey.travel(feed, decision, review, limit_ms)
        except DeadlineError:
            self._conclude(journey, decision, situation, radio_ms)
            raise
        self._conclude(journey, decision, situation, radio_ms)
        return outputs

    def _setting(self, goal: Goal, seed: int) -> Setting:
        edge_mbps, cloud_mbps = self._edge.rates_mbps
        return Setting(self.profile, self._actions, goal, seed, True, edge_mbps, cloud_mbps)

    def _forced(self, split: Any) -> int:
        try:
            device_cut, edge_cut = map(operator.index, split)
        except (TypeError, ValueError):
            raise InputError(
                f"A split is two cuts' numbers, such as (0, {self._divided.last}), not {split!r}."
            ) from None
        return find_action(self._actions, device_cut, edge_cut)

    def _look(self, probe: Probe, situation: Situation, frame: Frame) -> tuple[Situation, float]:
        """The situation after the probe, if one is asked for, and the radio's time for it."""
        if probe == Probe.NONE:
            return situation, 0.0
        slack_ms = frame.time_left_ms - self._all_local_ms * situation.scale
        longest_ms = slack_ms / 2 if slack_ms > 0 else math.inf  # a slow probe must not make the device late
        with attention():
            edge_mbps, cloud_mbps, call = self._edge.probe(probe, longest_ms=longest_ms)
        frame.facts |= {"probe_ms": call.waited_ms, "sent_bytes": call.sent_bytes}
        probed = situation._replace(
            probed_edge_mbps=edge_mbps, probed_cloud_mbps=cloud_mbps, elapsed_ms=frame.elapsed_ms
        )
        return probed, call.sending_ms

    def _conclude(self, journey: Journey, decision: Decision, situation: Situation, radio_ms: float) -> None:
        frame = journey.frame
        if finished_on_edge(journey):
            frame.reason = Reason.EDGE_FINISHED
        facts = account(journey, self.profile, self._cuts, situation.scale, radio_ms)
        facts["sent_bytes"] = facts.get("sent_bytes", 0) + frame.facts.get("sent_bytes", 0)
        edge_mbps, cloud_mbps = self._edge.note(journey.call) if journey.call else (math.nan, math.nan)
        if frame.reason in (Reason.UNREACHABLE, Reason.REFUSED, Reason.LOST):
            edge_mbps = 0.0
        facts["measured_edge_mbps"] = situation.probed_edge_mbps if math.isnan(edge_mbps) else edge_mbps
        facts["measured_cloud_mbps"] = situation.probed_cloud_mbps if math.isnan(cloud_mbps) else cloud_mbps
        frame.facts |= facts | journey.route._asdict() | {"action": decision.action}
        record = frame.finish()
        if frame.reason in _SAID_HERE and frame.reason not in self._edge.said:
            self._edge.said.add(frame.reason)
            cause = f"{record.reason} ({journey.trouble.rstrip('.')})" if journey.trouble else record.reason
            logging.getLogger("tiercut").warning("Frame %d: %s. This is said only once.", frame.number, cause)
        if self.decider:
            self.decider.learn(situation, record)

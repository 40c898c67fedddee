"""The device's view of its edge, and through it of the cloud link."""

import logging
import math
from contextlib import suppress

from tiercut.errors import WorkerError
from tiercut.policies.contract import Probe
from tiercut.profiles.record import Reason
from tiercut.session.divided import Divided
from tiercut.session.settings import Settings
from tiercut.transport import tiercut_pb2 as pb
from tiercut.transport.address import Address
from tiercut.transport.call import Call
from tiercut.transport.hop import Hop
from tiercut.transport.link import FIRST_GUESS_MBPS
from tiercut.transport.stopwatch import now_ms

SURVEY_PROBES = 5
SURVEY_PATIENCE_MS = 1000
STALE_MS = 250
DIVIDING_S = 10.0


class Edge:
    def __init__(self, settings: Settings, divided: Divided) -> None:
        assert settings.edge is not None
        self.cuts = [pb.Cut(tensors=cut.tensors) for cut in divided.cuts]
        hello = pb.Hello(hash=divided.model.hash, cuts=self.cuts)
        self.hop = Hop(settings.edge, hello, settings.security, strict=bool(settings.samples))
        self._is_on_this_machine = Address.parse(settings.edge).is_loopback
        self.cloud_rtt_ms = 0.0
        self.said: set[Reason] = set()  # troubles that were logged
        self._edge_mbps = self._cloud_mbps = FIRST_GUESS_MBPS
        self._edge_seen_ms = self._cloud_seen_ms = -math.inf
        self._unwaited: Call | None = None

    @property
    def has_cloud(self) -> bool:
        return self.hop.welcome.has_cloud

    @property
    def rates_mbps(self) -> tuple[float, float]:
        """The latest readings of both links."""
        return self._edge_mbps if self.hop.is_up else 0.0, self._cloud_mbps if self.has_cloud else 0.0

    def wait_if_on_this_machine(self) -> None:
        """While a worker divides the model on the device's cores, the device would measure too slow."""
        if self._is_on_this_machine:
            with suppress(WorkerError):  # raised again when the edge is needed
                self.hop.first_contact(DIVIDING_S)

    def note(self, call: Call) -> tuple[float, float]:
        """Keep what a call has read of each link, and return it: NaN where it read nothing."""
        onward = call.answer.stages.onward
        edge_mbps = call.mbps
        cloud_mbps = onward.link_mbps if call.answer.stages.HasField("onward") else math.nan
        if edge_mbps >= 0:
            self._edge_mbps, self._edge_seen_ms = edge_mbps, now_ms()
        if 0 <= cloud_mbps < math.inf:
            self._cloud_mbps, self._cloud_seen_ms, self.cloud_rtt_ms = cloud_mbps, now_ms(), onward.rtt_ms
        return edge_mbps, cloud_mbps

    def probe(
        self, probe: Probe, patience_ms: float | None = None, longest_ms: float = math.inf
    ) -> tuple[float, float, Call]:
        """Read the links now. One that was asked for and gave no reading counts as down."""
        onward = probe == Probe.BOTH_LINKS and self.has_cloud
        call = self.hop.probe(onward)
        usual_ms = self.hop.probe_patience_ms + (3 * self.cloud_rtt_ms + 25 if onward else 0)
        call.wait(patience_ms or min(usual_ms, max(longest_ms, self.hop.probe_patience_ms / 2)))
        call.abandon()
        edge_mbps, cloud_mbps = self.note(call)
        return _or_zero(edge_mbps), _or_zero(cloud_mbps) if probe == Probe.BOTH_LINKS else math.nan, call

    def survey(self) -> None:
        """Several probes, as each is sized by the one before."""
        if refusal := self.hop.welcome.cloud_refusal:
            logging.getLogger("tiercut").warning("%s The edge does its share.", refusal)
        for _ in range(SURVEY_PROBES):
            if not self.probe(Probe.BOTH_LINKS, SURVEY_PATIENCE_MS)[2].answered:
                return

    def refresh(self, uses_edge: bool, uses_cloud: bool) -> float:
        """Probe the links that a frame leaves idle, without waiting. Returns the radio's time for it."""
        this_link = not uses_edge and now_ms() - self._edge_seen_ms > STALE_MS
        onward = self.has_cloud and not uses_cloud and now_ms() - self._cloud_seen_ms > STALE_MS
        if self._unwaited and self._unwaited.waited_ms > STALE_MS:
            self._unwaited.abandon()
        if not (this_link or onward) or not self.hop.is_up or (self._unwaited and not self._unwaited.wait(0)):
            return 0.0
        call = self._unwaited = self.hop.probe(onward, this_link)
        call.when_ended(lambda: self.note(call))
        return len(call.payload) / (125 * max(self.hop.link.mbps, 1.0))


def _or_zero(mbps: float) -> float:
    return mbps if 0 <= mbps < math.inf else 0.0

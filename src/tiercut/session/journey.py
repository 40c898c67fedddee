"""A frame's way through one split: compute, send, wait, and finish here if no answer comes."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tiercut.errors import InputError
from tiercut.model.feeds import DTYPES
from tiercut.model.runtime import Stopped
from tiercut.policies.contract import Decision, Progress
from tiercut.profiles.record import Reason
from tiercut.session.divided import Divided
from tiercut.session.edge import Edge
from tiercut.session.frame import Frame, Tensors
from tiercut.transport import tiercut_pb2 as pb
from tiercut.transport.call import Call
from tiercut.wire import Encoding, decode, encode

Review = Callable[[Decision, Progress], Decision]


class Route(NamedTuple):
    device_cut: int
    edge_cut: int
    edge_encoding: int
    cloud_encoding: int


class Journey:
    def __init__(self, frame: Frame, route: Route, divided: Divided, edge: Edge) -> None:
        self.frame, self.route = frame, route
        self.call: Call | None = None
        self.trouble = ""  # in the worker's or the decoder's words
        self.rescued = False
        self._divided, self._edge = divided, edge

    def travel(self, feed: Tensors, decision: Decision, review: Review, patience_ms: float) -> Tensors:
        """The model's outputs. `patience_ms` is when the frame is taken back at the latest."""
        frame, cut = self.frame, self.route.device_cut
        if cut < self._divided.last and not self._edge.hop.is_up:
            frame.reason = self._edge.hop.why_down
            return self._rescue(0, feed)
        tensors = (
            frame.compute(partial(self._divided.blocks.run, 0, cut, feed), frame.device) if cut else feed
        )
        if cut == self._divided.last:
            return tensors
        try:
            call = self.call = self._send(tensors, decision, patience_ms)
        except InputError as error:
            frame.reason, self.trouble = Reason.FAILED, str(error)
            return self._rescue(cut, tensors)
        try:
            return self._await(call, tensors, self._watch(call, decision, review, patience_ms).race)
        finally:
            call.abandon()

    def _send(self, tensors: Tensors, decision: Decision, patience_ms: float) -> Call:
        route, edge = self.route, self._edge
        run = pb.RunBlocks(start=edge.cuts[route.device_cut])
        link_mbps = edge.hop.link.mbps
        if route.edge_cut < self._divided.last:
            run.pass_on.CopyFrom(edge.cuts[route.edge_cut])
            run.onward_encoding = route.cloud_encoding
            run.take_back_ms = max(decision.edge_take_back_ms, 1e-3)
            if route.edge_cut == route.device_cut:  # these very bytes cross both links
                link_mbps = min(link_mbps, edge.rates_mbps[1])
        with self.frame.handling:
            payload = encode(tensors, Encoding(route.edge_encoding), link_mbps)
        return edge.hop.call(pb.Call(run_blocks=run), payload, patience_ms - self.frame.elapsed_ms)

    def _watch(self, call: Call, decision: Decision, review: Review, patience_ms: float) -> Decision:
        """Wait until the call ends or is to be taken back, and let the policy review it on the way."""
        reviewed_ms = -math.inf
        while True:
            take_back_ms = min(decision.take_back_ms, patience_ms)
            reviews = reviewed_ms < decision.review_ms < take_back_ms
            if (
                call.wait((decision.review_ms if reviews else take_back_ms) - self.frame.elapsed_ms)
                or not reviews
            ):
                return decision
            reviewed_ms = self.frame.elapsed_ms
            bits = 8.0 * call.delivered_bytes, 8.0 * len(call.payload)
            decision = review(decision, Progress(reviewed_ms, call.waited_ms, *bits, call.mbps))

    def _await(self, call: Call, tensors: Tensors, race: bool) -> Tensors:
        if not race:
            call.abandon()
        if call.reason is None and (outputs := self._race(call, tensors)) is not None:
            return outputs
        self.frame.reason, self.trouble = call.reason or Reason.OFFLOADED, call.message
        if call.answered and (outputs := self._unpack(call)) is not None:
            return outputs
        self.frame.allow_interrupt()  # afresh: the answer that ended a race was of no use
        return self._rescue(self.route.device_cut, tensors)

    def _race(self, call: Call, tensors: Tensors) -> Tensors | None:
        """Finish here while the call goes on. None if its answer came first."""
        frame = self.frame
        frame.allow_interrupt()
        call.when_ended(lambda: call.answered and frame.interrupt())
        frame.reason = Reason.TAKEN_BACK
        try:
            outputs = self._rescue(self.route.device_cut, tensors)
        except Stopped:
            outputs = None
        call.abandon()
        self.rescued = not call.answered
        return None if call.answered else outputs

    def _rescue(self, cut: int, tensors: Tensors) -> Tensors:
        frame = self.frame
        if frame.drops_late and frame.time_left_ms <= 0:
            raise frame.dropped()
        self.rescued = True
        return frame.compute(
            partial(self._divided.blocks.run, cut, self._divided.last, tensors), frame.rescue
        )

    def _unpack(self, call: Call) -> Tensors | None:
        try:
            with self.frame.handling:
                outputs = decode(call.result)
            for wanted in self._divided.whole.get_outputs():
                if wanted.name not in outputs or outputs[wanted.name].dtype != DTYPES.get(
                    wanted.type, np.object_
                ):
                    raise InputError(f"its answer lacks the output {wanted.name!r} as a {wanted.type}")
        except InputError as error:
            self.frame.reason, self.trouble = Reason.FAILED, str(error)
            return None
        return outputs

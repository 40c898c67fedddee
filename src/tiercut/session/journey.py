"""A frame's way through one split: compute, send, wait, and finish here if no answer comes."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from tiercut.errors import InputError
from tiercut.model.runtime import Stopped
from tiercut.policies.contract import Decision
from tiercut.profiles.record import Reason
from tiercut.session.divided import Divided
from tiercut.session.edge import Edge
from tiercut.session.frame import Frame, Interrupt, Tensors
from tiercut.session.watch import Review, Watch
from tiercut.transport import tiercut_pb2 as pb
from tiercut.transport.call import Call
from tiercut.transport.stopwatch import Stopwatch
from tiercut.transport.threads import ThreadEach
from tiercut.wire import Encoding, decode, encode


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
        tensors = self._compute(0, cut, feed, frame.device) if cut else feed
        if cut == self._divided.last:
            return tensors
        try:
            call = self.call = self._send(tensors, decision, patience_ms)
        except InputError as error:
            frame.reason, self.trouble = Reason.FAILED, str(error)
            return self._rescue(cut, tensors)
        try:
            return self._await(Watch(frame, call, decision, review, patience_ms), tensors)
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
        # An answer is still of use while the device races it.
        wanted_ms = patience_ms * (2 if decision.race and not self.frame.drops_late else 1)
        return edge.hop.call(pb.Call(run_blocks=run), payload, wanted_ms - self.frame.elapsed_ms)

    def _await(self, watch: Watch, tensors: Tensors) -> Tensors:
        call = watch.call
        watch.wait()
        while call.reason is None:
            if (outputs := self._race(watch, tensors)) is not None:
                return outputs
            watch.wait()
        self.frame.reason, self.trouble = call.reason, call.message
        if not call.answered or (outputs := self._unpack(call)) is None:
            outputs = self._rescue(self.route.device_cut, tensors)
            self._divided.answers.learn(outputs)
        return outputs

    def _race(self, watch: Watch, tensors: Tensors) -> Tensors | None:
        """Finish here while the call goes on. None if its answer came first, or the race was called off."""
        frame, call, outputs = self.frame, watch.call, None
        interrupt = Interrupt()
        call.when_ended(lambda: interrupt() if call.answered else None)
        frame.reason, watch.called_off = Reason.TAKEN_BACK, False
        referee = ThreadEach("tiercut-race").submit(watch.referee, interrupt)
        try:
            with suppress(Stopped):
                outputs = self._rescue(self.route.device_cut, tensors, interrupt)
        finally:
            if not watch.called_off:
                call.abandon()
            referee.result()
        self.rescued = not call.answered and call.reason is not None and outputs is not None
        return outputs if self.rescued else None

    def _rescue(self, cut: int, tensors: Tensors, interrupt: Interrupt | None = None) -> Tensors:
        frame = self.frame
        if frame.drops_late and frame.time_left_ms <= 0:
            raise frame.dropped()
        self.rescued = True
        return self._compute(cut, self._divided.last, tensors, frame.rescue, interrupt)

    def _compute(
        self,
        start: int,
        stop: int,
        tensors: Tensors,
        stopwatch: Stopwatch,
        interrupt: Interrupt | None = None,
    ) -> Tensors:
        blocks = self._divided.blocks
        run = partial(blocks.run, start, stop, tensors)
        return self.frame.compute(run, stopwatch.of(blocks.run_key(start, stop, tensors)), interrupt)

    def _unpack(self, call: Call) -> Tensors | None:
        try:
            with self.frame.handling:
                outputs = decode(call.result)
            self._divided.answers.require(outputs)
        except InputError as error:
            self.frame.reason, self.trouble = Reason.FAILED, str(error)
            return None
        return outputs

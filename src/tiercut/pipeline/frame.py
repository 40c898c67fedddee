"""One frame: the device runs its tasks on the caller's thread, while the link and the edge do theirs."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from tiercut.errors import InputError, TaskError, WorkerError
from tiercut.pipeline.definition import Definition
from tiercut.pipeline.edge import Edge
from tiercut.pipeline.exchange import Exchange
from tiercut.pipeline.ledger import Ledger
from tiercut.pipeline.packing import pack, unpack
from tiercut.pipeline.route import route
from tiercut.pipeline.tasks import Body, Values
from tiercut.pipeline.timings import Timings
from tiercut.profiles.record import REASON_TEXTS, Reason
from tiercut.transport.attention import attention
from tiercut.transport.call import Call

REVIEW_MS = 50
READING_MS = 100  # an upload that has gone on for this long shows the link's rate, not a hiccup


class Device(NamedTuple):
    """What all frames of a session share."""

    definition: Definition
    bodies: dict[str, Body]
    edge: Edge | None
    timings: Timings
    slowdown: float


class Placement(NamedTuple):
    order: Sequence[str]
    on_edge: Collection[str] = ()
    patience_ms: float = math.inf  # when the frame is taken back
    longest_upload_ms: float = math.inf  # it is taken back sooner once its uploads look to need longer


class _GivenUp(Exception):
    """The edge will not do its share. The arguments are a `Reason` and the words of whoever refused."""


class Frame:
    def __init__(self, device: Device, feed: Values) -> None:
        self.ledger = Ledger(device.slowdown)
        self.values = dict(feed)
        self.failure: Reason | None = None
        self.trouble = ""
        self._device, self._tasks = device, device.definition.tasks
        self._sent = self._read = 0

    def run(self, placement: Placement, outputs: Sequence[str]) -> None:
        """Afterwards `values` holds the outputs."""
        if placement.on_edge:
            with attention():
                self._share(placement, outputs)
        if self.failure is None:
            missing = [] if placement.on_edge else list(placement.order)
        else:
            missing = self._device.definition.needed(outputs, self.values)
        for name in self._device.definition.pinned(missing, "edge"):
            raise edge_needed(name, self.trouble or REASON_TEXTS[self.failure or Reason.NO_EDGE])
        for name in missing:
            self._run_here(name, "rescue" if name in placement.on_edge else "device")

    def check(self, names: Iterable[str]) -> None:
        """Without an edge nothing is sent, so any value will do."""
        for name in names if self._device.edge else ():
            self.ledger.memory_bytes[name] = self._device.definition.size_of(name, self.values[name])

    def _run_here(self, name: str, stage: str) -> None:
        with self.ledger.running(name, stage):
            self.values[name] = self._tasks[name].run(self._device.bodies[name], self.values, "device")
        self.check([name])

    def _share(self, placement: Placement, outputs: Sequence[str]) -> None:
        edge = self._device.edge
        assert edge is not None
        here = [name for name in placement.order if name not in placement.on_edge]
        there = [name for name in placement.order if name in placement.on_edge]
        wanted = {*outputs, *(source for name in here for source in self._tasks[name].reads)}
        self._steps = route(self._device.definition, there, [*self.values, *here], wanted)
        self._edge, self._placement = edge, placement
        self._exchange = Exchange(edge, self.ledger.began_ms + placement.patience_ms)
        try:
            if not edge.is_up:
                raise _GivenUp(edge.hop.why_down, edge.hop.refusal)
            self._interleave(here)
        except _GivenUp as given_up:
            self.failure, self.trouble = given_up.args
        finally:
            for call in self._exchange.close():
                self.ledger.note_call(call, edge)

    def _interleave(self, here: list[str]) -> None:
        """Both sides follow one order, so whatever the device waits for needs only what it has sent."""
        self._send_ready()
        for name in here:
            for source in self._tasks[name].reads:
                while source in self._placement.on_edge and source not in self.values:
                    self._read_next()
            self._run_here(name, "device")
            self._send_ready()
        while self._read < len(self._steps):
            self._read_next()

    def _send_ready(self) -> None:
        for step in self._steps[self._sent :]:
            if step.brings and step.brings not in self.values:
                return
            self._exchange.send(step, self._pack(step.brings) if step.brings else b"")
            self._sent += 1

    def _pack(self, name: str) -> bytes:
        try:
            with self.ledger.handling("pack", name):
                return pack(self.values[name], self._edge.hop.link.mbps)
        except InputError as error:
            raise _GivenUp(Reason.CANNOT_SEND, f"{name!r} is too large: {error}") from None

    def _read_next(self) -> None:
        call = self._await(self._exchange.call(self._read))
        name, report = self._steps[self._read].wants, call.answer.stages.tasks
        self._read += 1
        if report.failed_task:
            raise TaskError(report.failure, report.failed_task)
        if name:
            try:
                with self.ledger.handling("unpack", name):
                    self.values[name] = unpack(call.result)
            except InputError as error:
                raise _GivenUp(Reason.FAILED, str(error)) from None

    def _await(self, call: Call | None) -> Call:
        if call is None:
            raise _GivenUp(Reason.LOST, "")
        while not call.wait(min(REVIEW_MS, self._placement.patience_ms - self.ledger.elapsed_ms)):
            if self.ledger.elapsed_ms >= self._placement.patience_ms or self._has_collapsed():
                raise _GivenUp(Reason.TAKEN_BACK, "")
        if not call.answered:
            raise _GivenUp(call.reason, call.message)
        return call

    def _has_collapsed(self) -> bool:
        left_ms = self._exchange.upload_left_ms(READING_MS + self._edge.hop.link.rtt_ms)
        return left_ms > self._placement.longest_upload_ms


def edge_needed(task: str, cause: str) -> WorkerError:
    return WorkerError(
        f"Task {task!r} is pinned to the edge, so the device cannot run it, and {cause.rstrip('.')}."
    )

"""Where a frame's time went, on the device's clock, and what that teaches."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tiercut.pipeline.edge import Edge
from tiercut.pipeline.record import Span, Watts
from tiercut.pipeline.timings import Recent, Timings
from tiercut.transport.call import Call
from tiercut.transport.stopwatch import Stopwatch, now_ms


class Ledger:
    def __init__(self, slowdown: float) -> None:
        self.began_ms = now_ms()
        self.spans: list[Span] = []
        self.ms: dict[str, float] = defaultdict(float)  # by stage
        self.memory_bytes: dict[str, int] = {}
        self.sent_bytes = self.received_bytes = 0
        self._slowdown = slowdown
        self._device_ms: dict[str, float] = {}
        self._edge_ms: dict[str, float] = {}
        self._handling_ms: dict[str, float] = defaultdict(float)
        self._crossed: dict[str, tuple[int, float]] = {}  # bytes on the wire; the rate they were packed for
        self._free_ms: dict[str, float] = defaultdict(float)

    @property
    def elapsed_ms(self) -> float:
        return now_ms() - self.began_ms

    @contextmanager
    def running(self, name: str, stage: str) -> Iterator[None]:
        start_ms = self.elapsed_ms
        with Stopwatch(self._slowdown) as watch:
            yield
        self._device_ms[name] = self._add(stage, "device", name, start_ms, start_ms + watch.ms)

    @contextmanager
    def handling(self, verb: str, name: str) -> Iterator[None]:
        start_ms = self.elapsed_ms
        with Stopwatch(self._slowdown) as watch:
            yield
        took_ms = self._add("handling", "device", f"{verb} {name}", start_ms, start_ms + watch.ms)
        self._handling_ms[name] += took_ms

    def note_probes(self, probes: list[Call]) -> None:
        self.ms["probe"] = self.elapsed_ms if probes else 0.0
        for probe in probes:
            self.sent_bytes += len(probe.payload)
            on_air_ms = len(probe.payload) / (125 * max(probe.link.mbps, 1.0))
            self.ms["upload"] += probe.sending_ms if probe.reason is not None else on_air_ms

    def note_call(self, call: Call, edge: Edge) -> None:
        """A transfer is timed as its receiver sees it, and the worker's times count from its arrival."""
        run, report, delay_ms = call.header.run_tasks, call.answer.stages.tasks, call.link.rtt_ms / 2
        self.sent_bytes += call.sent_bytes
        self.received_bytes += call.received_bytes
        arrived_ms = call.began_ms - self.began_ms + call.sending_ms + delay_ms
        if run.brings and call.sent_bytes:
            self._add("upload", "uplink", run.brings, call.marked_ms - self.began_ms + delay_ms, arrived_ms)
            edge.note_upload(call)
        if not call.answered or len(report.tasks) != len(run.tasks):
            return
        ended_ms = call.ended_ms - self.began_ms
        arrived_ms = min(arrived_ms, ended_ms - delay_ms - report.total_ms)
        self._note_tasks(call, arrived_ms)
        if run.brings:
            self._note_crossing(run.brings, len(call.payload), report.unpack_ms, call)
        if run.wants:
            start_ms = arrived_ms + report.total_ms + delay_ms
            download_ms = self._add("download", "downlink", run.wants, start_ms, ended_ms)
            edge.note_download(len(call.result), download_ms)
            pack_ms = call.answer.stages.handling_ms - report.unpack_ms
            self._note_crossing(run.wants, len(call.result), pack_ms, call)

    def device_j(self, watts: Watts) -> float:
        busy_ms = self.ms["device"] + self.ms["handling"] + self.ms["rescue"]
        radio_mj = watts.upload * self.ms["upload"] + watts.download * self.ms["download"]
        return (watts.device * busy_ms + radio_mj) / 1e3

    def teach(self, timings: Timings) -> None:
        with timings.lock:
            _add_readings(timings.device_ms, self._device_ms)
            _add_readings(timings.edge_ms, self._edge_ms)
            _add_readings(timings.memory_bytes, self.memory_bytes)
            for name, (wire_bytes, mbps) in self._crossed.items():
                timings.note_packing(name, self.memory_bytes[name], wire_bytes, self._handling_ms[name], mbps)

    def _note_tasks(self, call: Call, arrived_ms: float) -> None:
        """The wait behind other devices' work counts as the tasks' own time, so that plans avoid a crowd."""
        stages = call.answer.stages
        for name, task in zip(call.header.run_tasks.tasks, stages.tasks.tasks, strict=True):
            self._add("edge", "edge", name, arrived_ms + task.start_ms, arrived_ms + task.start_ms + task.ms)
            self._edge_ms[name] = task.ms + stages.queue_ms / len(stages.tasks.tasks)
            self.memory_bytes[name] = task.result_bytes

    def _note_crossing(self, name: str, wire_bytes: int, edge_handling_ms: float, call: Call) -> None:
        self._crossed[name] = wire_bytes, call.header.link_mbps
        self._handling_ms[name] += edge_handling_ms

    def _add(self, stage: str, resource: str, name: str, start_ms: float, end_ms: float) -> float:
        """Each resource serves one thing at a time. Returns the span's length."""
        start_ms = max(start_ms, self._free_ms[resource])
        end_ms = self._free_ms[resource] = max(start_ms, end_ms)
        self.spans.append((resource, name, start_ms, end_ms))
        self.ms[stage] += end_ms - start_ms
        return end_ms - start_ms


def _add_readings(known: Mapping[str, Recent], readings: Mapping[str, float]) -> None:
    for name, reading in readings.items():
        known[name].add(reading)

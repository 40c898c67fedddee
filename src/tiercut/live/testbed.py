"""An edge and a cloud on this machine: real processes, behind emulated links."""

import base64
import contextlib
import json
import math
import os
import subprocess
import sys
import time
import weakref
from collections.abc import Sequence, Sized
from typing import Any, NamedTuple

from tiercut import errors
from tiercut.arguments import NUMBER
from tiercut.errors import InputError, WorkerError
from tiercut.files.disk import PathLike
from tiercut.pipeline.loading import is_pipeline
from tiercut.traces import Trace, read_link
from tiercut.transport.closing import Closing
from tiercut.transport.stopwatch import check_slowdown

LinkLike = Trace | PathLike | float

UNPACED = "loopback"
CLOUD_LINK = "5g"
MAX_RTT_MS = 1000


class Slowdown(NamedTuple):
    device: float = 8.0
    edge: float = 2.0
    cloud: float = 1.0


class Testbed(Closing):
    """`edge` is the address to give a `Session`, along with `slowdown=testbed.slowdown.device`.

    A link is a trace, a file, a rate such as "50Mbps", or "loopback" for no pacing. Each holds its mean rate
    until `play` is called, so that profiling neither uses up the trace nor meets an outage.
    `worker_options` go to `tiercut.serve`.
    """

    __test__ = False  # not a test class, whatever pytest makes of its name

    def __init__(
        self,
        *served: PathLike,
        edge_link: LinkLike = "wifi",
        cloud_link: LinkLike | None = CLOUD_LINK,
        rtt_ms: float = 2.0,
        slowdown: Sequence[float] = Slowdown(),
        **worker_options: Any,
    ) -> None:
        NUMBER.require(rtt_ms=rtt_ms)
        if not isinstance(slowdown, Sized) or len(slowdown) != len(Slowdown._fields):
            raise InputError(f"The slowdown is three factors, for device, edge and cloud, not {slowdown}.")
        if not 0 <= rtt_ms <= MAX_RTT_MS:
            raise InputError(f"The round-trip time must be from 0 to {MAX_RTT_MS} ms, not {rtt_ms}.")
        self.slowdown, self.rtt_ms = Slowdown(*map(check_slowdown, slowdown)), rtt_ms
        if not all(isinstance(each, str | os.PathLike) for each in served):
            raise InputError("The testbed's workers load files. Name a model's, or write app.py:pipeline.")
        if all(map(is_pipeline, served)):
            if cloud_link not in (None, CLOUD_LINK):
                raise InputError("A pipeline runs on the device and the edge. Drop `cloud_link`.")
            cloud_link = None
        self.traces = {"edge": _read(edge_link)}
        if cloud_link is not None:
            self.traces["cloud"] = _read(cloud_link)
        self._processes = {tier: _Process() for tier in self.traces}
        self._close = weakref.finalize(self, _end, list(self._processes.values()))
        self.edge = ""
        try:
            for tier in reversed(self.traces):
                order = {"served": served, "cloud": self.edge or None, **worker_options}
                self.edge = self._start(tier, order)
        except BaseException:
            self.close()
            raise

    @property
    def pids(self) -> dict[str, int]:
        return {tier: process.pid for tier, process in self._processes.items()}

    def set_link(self, tier: str, link: LinkLike) -> None:
        """Give the link to "edge" or "cloud" another trace. It holds the mean rate until `play`."""
        self.traces[tier] = _read(link)
        self._hold(tier)

    def hold(self) -> None:
        for tier in self.traces:
            self._hold(tier)

    def play(self) -> None:
        """Play the traces from their start."""
        epoch_s = time.monotonic()
        for process in self._processes.values():
            process.ask({"epoch_s": epoch_s})

    def rates_at(self, time_s: float) -> tuple[float, float]:
        """The true rates of the edge link and the cloud link, that long after `play`."""
        edge, cloud = (self.traces.get(tier) for tier in ("edge", "cloud"))
        return edge.rate_at(time_s) if edge else math.nan, cloud.rate_at(time_s) if cloud else math.nan

    def close(self) -> None:
        self._close()

    def _start(self, tier: str, order: dict[str, Any]) -> str:
        addresses = self._processes[tier].ask(order | {"slowdown": getattr(self.slowdown, tier)})
        self._hold(tier)
        return str(addresses["relayed" if self.traces[tier] or self.rtt_ms else "direct"])

    def _hold(self, tier: str) -> None:
        trace = self.traces[tier]
        packed = trace and [base64.b64encode(part.tobytes()).decode() for part in (trace.times_s, trace.mbps)]
        self._processes[tier].ask({"trace": packed, "rtt_ms": self.rtt_ms})


class _Process(subprocess.Popen[bytes]):
    def __init__(self) -> None:
        # In a session of its own, Ctrl-C reaches only the parent, which then ends it.
        command = [sys.executable, "-P", "-m", "tiercut.live.testbed_worker"]
        super().__init__(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=-1, start_new_session=True
        )

    def ask(self, order: dict[str, Any]) -> Any:
        assert self.stdin is not None
        assert self.stdout is not None
        with contextlib.suppress(BrokenPipeError):
            self.stdin.write(json.dumps(order, default=str).encode() + b"\n")
            self.stdin.flush()
        reply = json.loads(self.stdout.readline() or '{"error": "A worker of the testbed has died."}')
        if "error" in reply:
            raise getattr(errors, reply.get("kind", ""), WorkerError)(reply["error"])
        return reply


def _read(link: LinkLike) -> Trace | None:
    return None if link == UNPACED else read_link(link)


def _end(processes: list[_Process]) -> None:
    for process in processes:
        process.kill()
    for process in processes:
        with contextlib.suppress(BrokenPipeError), process:
            pass

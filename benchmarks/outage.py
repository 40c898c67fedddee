"""How soon offloading resumes after 15 s of silently dropped packets. Needs root, iproute2, nftables."""

import sys
import tempfile

from benchmarks.harness import Row
from tests.deployment.machines import Machines, can_make_machines
from tests.deployment.outage import DEADLINE_MS, outages

LASTING_S = (15.0, 15.7, 16.4)  # these end at different points of the cycle of retries


def measure():
    if not can_make_machines():
        print("outage: skipped, as network namespaces cannot be made here", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as folder, Machines(folder) as machines:
        machines.build()
        machines.follow_guide()
        found = list(outages(machines, LASTING_S))
    assert all(frame.is_right for outage in found for frame in outage.frames)
    subject = "15 s of dropped packets on both links"
    yield Row(
        f"{subject}: slowest return", max(outage.resumed_s for outage in found), "s", target="at most 2 s"
    )
    longest_ms = max(frame.latency_ms for outage in found for frame in outage.frames)
    yield Row(f"{subject}: longest frame", longest_ms, "ms", target=f"at most {1.1 * DEADLINE_MS:.0f} ms")

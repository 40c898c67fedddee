from tests.deployment.machines import Machines, can_make_machines
from tests.deployment.outage import outages


def test_the_guide_works_word_for_word_and_survives_dropped_packets(tmp_path, need):
    need(can_make_machines(), "root, iproute2 and nftables")
    with Machines(tmp_path) as machines:
        machines.build()
        _, cloud, edge, profile, run = machines.follow_guide()
        (outage,) = outages(machines, [15])
    assert cloud == edge == "listening on 0.0.0.0:7401\n"
    assert profile.count("CPUExecutionProvider") == 3
    assert run.startswith("the cloud answered")
    *local, resumed = outage.frames
    assert all(frame.is_right for frame in outage.frames)
    assert resumed.ended_s - local[0].ended_s > 14
    assert not any(frame.offloaded for frame in local)
    assert outage.resumed_s < 5  # loose, for a loaded machine: benchmarks/outage.py holds it to 2 s

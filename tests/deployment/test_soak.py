import os
import time
from contextlib import closing

from benchmarks.soak import soak
from tests.deployment.links import FaultyLink
from tiercut.model import Model
from tiercut.transport import tiercut_pb2 as pb
from tiercut.transport.hop import Hop
from tiercut.transport.security import Security


def test_no_frame_is_lost_or_wrong_under_any_fault_on_either_hop():
    result = soak(frames=0, deadline_ms=150, lasting_s=[0.3])
    assert result.wrong == 0
    # A reset link may be back before the next frame, and a flipped bit may hit only a timestamp.
    unnoticed = {episode.fault for episode in result.episodes if not episode.disturbed_frames}
    assert unnoticed <= {"link reset", "link garbled"}
    # Loose, for a loaded machine: benchmarks/soak.py holds these to the stated bounds.
    assert result.longest_ms < result.bound_ms + 1000
    assert max(episode.resumed_s for episode in result.episodes) < 10
    mb, threads, files = result.growth()
    assert (mb < 50, threads <= 12, files <= 8) == (True, True, True), result.growth()


def test_abandoned_frames_leave_at_most_one_window_in_flight(case, worker, keys):
    model, payload = Model(case.path), os.urandom(20_000_000)
    hello = pb.Hello(
        hash=model.hash, cuts=[pb.Cut(tensors=model.input_names), pb.Cut(tensors=model.output_names)]
    )
    with (
        closing(FaultyLink(worker.address)) as link,
        closing(Hop(link.address, hello, Security(keys))) as hop,
    ):
        assert hop.first_contact()
        link.fault, window_bytes = "swallowing", hop.link.window_bytes
        for _ in range(5):
            call = hop.call(pb.Call(probe=pb.Probe()), payload)
            assert not call.wait(60)
            call.abandon()
        time.sleep(0.2)
        assert window_bytes / 2 < link.swallowed_bytes < window_bytes + 2000  # headers, and TLS's own

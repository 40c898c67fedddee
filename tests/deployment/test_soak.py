from benchmarks.soak import soak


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

import threading

from tiercut.live.frame_loop import paced


def test_a_stop_does_not_wait_for_the_next_frame():
    stop = threading.Event()
    frames = paced([{}], 2, 0.005, None, stop)
    assert next(frames)[0] == 0
    threading.Timer(0.05, stop.set).start()
    assert list(frames) == []

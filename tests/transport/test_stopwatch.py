import threading
import time
from types import SimpleNamespace

import pytest

from tiercut.transport.stopwatch import Stopwatch


def burn(seconds):
    ends_s = time.thread_time() + seconds
    while time.thread_time() < ends_s:
        pass


def test_a_slowdown_multiplies_processor_time_only():
    with Stopwatch(10) as computing:
        burn(0.02)
    with Stopwatch(100) as sleeping:
        time.sleep(0.05)
    assert computing.ms >= 200
    assert 50 <= sleeping.ms < 2500


def test_the_added_time_can_be_counted_or_cut_short():
    interrupt = threading.Event()
    interrupt.set()
    began_s = time.monotonic()
    with Stopwatch(1000, waits=False) as counted, Stopwatch(1000, interrupt) as interrupted:
        burn(0.01)
    assert counted.ms >= 9999
    assert interrupted.ms < 1000 * (time.monotonic() - began_s) < 5000


def test_named_work_counts_as_its_quickest_run_unless_it_took_far_longer(monkeypatch):
    clock = SimpleNamespace(now_s=0.0)
    clock.thread_time = clock.perf_counter = lambda: clock.now_s
    monkeypatch.setattr("tiercut.transport.stopwatch.time", clock)

    def slowed_ms(work, seconds):
        with Stopwatch(1000, waits=False).of(work) as stopwatch:
            clock.now_s += seconds
        return stopwatch.ms

    assert slowed_ms("blocks", 0.02) == pytest.approx(20_000)
    assert slowed_ms("blocks", 0.04) == pytest.approx(20_000)
    assert slowed_ms("other blocks", 0.04) == pytest.approx(40_000)
    assert slowed_ms("blocks", 0.08) == pytest.approx(80_000)

"""32 devices on one worker, with mutual TLS, against bare ONNX Runtime on the same core.

The worker gets one core and the devices the others. Each device sends a photo to ResNet-18 as soon as it has
its last answer, which is more than the worker can take. The devices are slowed down, so that all fit on their
cores. About half are computing a refused frame at any time, so half compute while the bare runtime is timed.
"""

import logging
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import numpy as np
import onnxruntime
from skimage import data

import tiercut
from benchmarks.harness import Row
from tests.deployment.workers import Served
from tiercut.demo.resnet import resnet18

DEVICES = 32
SLOWDOWN = 30
DEADLINES_MS = (None, 400)
ROUNDS = 3
RAMP_S, TIMED_S = 1.5, 3.0

BARE = """
import sys, time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session, feed = onnxruntime.InferenceSession(sys.argv[1], options), {"image": numpy.load(sys.argv[2])}
session.run(None, feed)
print(flush=True)
for seconds in sys.stdin:
    began, frames = time.monotonic(), 0
    while time.monotonic() - began < float(seconds):
        session.run(None, feed)
        frames += 1
    print(frames / (time.monotonic() - began), flush=True)
"""


def photo():
    pixels = data.astronaut()[:448:2, :448:2].astype(np.float32) / 255
    normalised = (pixels - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225])
    return np.ascontiguousarray(normalised.transpose(2, 0, 1)[None])


class Fleet:
    def __init__(self, stack, model, image, **options):
        self._feed = {"image": image}
        (self._expected,) = onnxruntime.InferenceSession(model).run(None, self._feed)
        options |= {"samples": [self._feed], "cut_count": 0, "threads": 1, "policy": "fixed:0,1"}
        self._sessions = [
            stack.enter_context(tiercut.Session(model, slowdown=SLOWDOWN, **options)) for _ in range(DEVICES)
        ]
        self._threads = stack.enter_context(ThreadPoolExecutor(DEVICES))

    def set_deadline(self, deadline_ms):
        for session in self._sessions:
            session.set_goal(deadline_ms=deadline_ms)

    def start(self, count=DEVICES, split=None):
        """For each device, a future of its frames' reasons in the timed span. An error would raise."""
        from_s = time.monotonic() + RAMP_S
        return [self._threads.submit(self._frames, each, split, from_s) for each in self._sessions[:count]]

    def _frames(self, session, split, from_s):
        reasons = Counter()
        while time.monotonic() < from_s + TIMED_S:
            (found,) = session.run(None, self._feed, split=split)
            assert np.allclose(found, self._expected, atol=1e-3)
            reasons[session.last.reason] += from_s <= time.monotonic() < from_s + TIMED_S
        return reasons


def measure():
    logging.getLogger("tiercut").setLevel(logging.ERROR)
    model, image = resnet18(), photo()
    own_core, *other_cores = sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        keys = tiercut.make_keys(f"{folder}/keys")
        np.save(f"{folder}/image.npy", image)
        os.sched_setaffinity(0, [own_core])  # which the two processes inherit
        worker = stack.enter_context(Served(model, "--keys", keys["edge"], "--threads", 1))
        command = [sys.executable, "-c", BARE, model, f"{folder}/image.npy"]
        bare = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        os.sched_setaffinity(0, other_cores)
        bare.stdout.readline()
        fleet = Fleet(stack, model, image, edge=worker.address, keys=keys["device"])
        reasons, bare_rates = {deadline_ms: Counter() for deadline_ms in DEADLINES_MS}, []
        for _ in range(ROUNDS):
            for deadline_ms, counted in reasons.items():
                fleet.set_deadline(deadline_ms)
                counted += sum((device.result() for device in fleet.start()), Counter())
            bare_rates.append(_bare_rate(bare, fleet))
    for deadline_ms, counted in reasons.items():
        yield from _rows(deadline_ms, counted, float(np.mean(bare_rates)))


def _bare_rate(bare, fleet):
    devices = fleet.start(DEVICES // 2, split=(1, 1))
    time.sleep(RAMP_S)
    print(TIMED_S, file=bare.stdin, flush=True)
    wait(devices)
    return float(bare.stdout.readline())


def _rows(deadline_ms, reasons, bare_rate):
    deadline = f"a deadline of {deadline_ms} ms" if deadline_ms else "no deadline"
    subject, rate = (
        f"{DEVICES} devices on one worker, ResNet-18, {deadline}",
        reasons[""] / (ROUNDS * TIMED_S),
    )
    yield Row(subject, rate, "frames/s", "bare ONNX Runtime", bare_rate, True, "at least 0.85x")
    local_share = 100 * (1 - reasons[""] / reasons.total())
    yield Row(f"{subject}: finished on the device, with no error", local_share, "% of frames")

"""A device that runs frames through edge and cloud while the edge drops every packet in silence."""

import json
import time
from typing import NamedTuple

DEADLINE_MS = 200
DEVICE = f"""
import json, select, sys, time
import numpy as np, onnxruntime, tiercut

bare, random = onnxruntime.InferenceSession("model.onnx"), np.random.default_rng(0)
feeds = iter(lambda: dict(image=random.standard_normal((1, 3, 32, 32), np.float32)), None)
options = dict(edge="edge:7401", keys="keys", deadline_ms={DEADLINE_MS}, policy="fixed:1,4")
with tiercut.Session("model.onnx", samples=[next(feeds)], **options) as session:
    while not select.select([sys.stdin], [], [], 0.02)[0]:
        found = session.run(None, feed := next(feeds))
        last, is_right = session.last, np.allclose(found, bare.run(None, feed), rtol=0, atol=1e-4)
        print(json.dumps([time.monotonic(), not last.reason, last.latency_ms, is_right]), flush=True)
"""


class Frame(NamedTuple):
    ended_s: float
    offloaded: bool
    latency_ms: float
    is_right: bool


class Outage(NamedTuple):
    frames: list[Frame]  # from its beginning until offloading has resumed
    resumed_s: float


def outages(machines, lasting_s):
    """Both links are down at once, so both have to come back in time."""
    device = machines.start("device", DEVICE, "python")
    frames = (Frame(*json.loads(line)) for line in device.stdout)
    _read(frames, lambda frame: frame.offloaded)
    for seconds in lasting_s:
        machines.drop_packets("edge")
        began_s = time.monotonic()
        during = _read(frames, lambda frame, until_s=began_s + seconds: frame.ended_s > until_s)
        machines.pass_packets("edge")
        mended_s = time.monotonic()
        after = _read(frames, lambda frame: frame.offloaded)
        yield Outage([f for f in during + after if f.ended_s > began_s + 0.1], after[-1].ended_s - mended_s)
    device.communicate("stop\n")


def _read(frames, is_last):
    read, until_s = [next(frames)], time.monotonic() + 60
    while not is_last(read[-1]):
        assert time.monotonic() < until_s, "offloading did not resume"
        read.append(next(frames))
    return read

"""Whole commands, from start to end, on usual inputs and on ones ten times as large."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tiercut
from benchmarks.harness import SHARED, Row, bare_session, median_ms
from benchmarks.live import UNSLOWED, on_split, session_on
from benchmarks.peers import ROOT, ask_peer, peer_python
from tests import models
from tiercut.live.feeds import FileFeeds

PHOTOS = SHARED / "data/photos/scikit-image"
# A child's peak memory starts from its parent's, so a small process stands in between.
LAUNCH = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def command(what, *arguments):
    """Its time, with the peak memory of its largest process in the description."""
    began_s = time.perf_counter()
    line = [sys.executable, "-c", LAUNCH, sys.executable, "-m", "tiercut", *map(str, arguments)]
    peak_kb = int(subprocess.check_output(line))
    return Row(f"`{arguments[0]}`: {what} (peak {peak_kb / 1e3:,.0f} MB)", time.perf_counter() - began_s, "s")


def dinov2():
    path = ROOT / ".cache" / "dinov2-small.onnx"
    if not path.exists():
        python = peer_python("transformers", "torch==2.13.0", "transformers", "onnx")
        ask_peer(python, Path(__file__).with_name("export_dinov2.py"), str(path))
    return path


def live_models(folder):
    tiny, inputs = models.classifier(folder).path, (PHOTOS, "--normalize=imagenet", "--slowdown=1,1,1")
    command("so that no timed one has to compile", "run", tiny, *inputs, "--frames=1")
    for name, path in (("a tiny model", tiny), ("DINOv2-small", dinov2())):
        yield command(name, "cuts", path)
        yield command(f"{name}, 10 frames on the testbed", "run", path, *inputs, "--frames=10")
        yield from in_python(name, path)


def in_python(name, path):
    bare = bare_session(path)
    feed = FileFeeds(bare, [PHOTOS], "imagenet")[0]
    with (
        tiercut.Testbed(path, edge_link="loopback", cloud_link=None, rtt_ms=0, **UNSLOWED) as testbed,
        session_on(path, testbed, [feed]) as session,
    ):
        last = len(session.cuts) - 1
        halved = on_split(session, (last // 2, last))
        models.assert_same(halved(feed), bare.run(None, feed))
        calls = (lambda: bare.run(None, feed), lambda: session.run(None, feed), lambda: halved(feed))
        bare_ms, local_ms, halved_ms = median_ms(*calls, rounds=15, warm_up=10)
    yield Row(f"`Session.run`: {name}, all-local", local_ms, "ms", "bare ONNX Runtime", bare_ms)
    yield Row(f"`Session.run`: {name}, half on the edge", halved_ms, "ms", "bare ONNX Runtime", bare_ms)


def growing(folder):
    for nodes in (500, 5000):
        yield command(f"a model of {nodes:,} nodes", "cuts", models.random_graph(folder, nodes=nodes).path)
    for rows in (10**6, 10**7):
        rates = np.random.default_rng(0).integers(0, 500, rows).astype(str)
        (folder / "trace.txt").write_text("\n".join(rates))
        yield command(f"{rows:,} rows", "trace", folder / "trace.txt")
    for tasks in (40, 10**4, 10**5):
        tiercut.generate(tasks, seed=77, max_parents=4).save(folder / "graph.json")
        tiercut.plan(tiercut.generate(20))  # so that no command has to compile
        yield command(f"{tasks:,} tasks", "plan", folder / "graph.json")
    tiercut.simulate("yolov5n", "neurosurgeon-latency", frames=10, log=True)
    for frames in (10**5, 10**6):
        options = ("--policy=neurosurgeon-latency", "--deadline-ms=500", f"--frames={frames}")
        yield command(
            f"{frames:,} frames and their report", "simulate", *options, "--report", folder / "report.html"
        )


def measure():
    with tempfile.TemporaryDirectory() as folder:
        yield from live_models(Path(folder))
        yield from growing(Path(folder))

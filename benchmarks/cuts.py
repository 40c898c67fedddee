"""Finding cuts and running blocks, beside bare ONNX Runtime and onnx's own extractor. One thread."""

import subprocess
import sys
import tempfile
from itertools import combinations_with_replacement, pairwise
from pathlib import Path

import onnx
import psutil

from benchmarks.harness import Row, bare_session, elapsed_ms, median_ms
from tests.models import random_graph
from tiercut.demo.resnet import resnet18
from tiercut.model import Blocks, Model, find_cuts
from tiercut.model.runtime import RuntimeOptions, example_feed, open_session

ONE_THREAD = RuntimeOptions(threads=1)


def cut_names(model, feed):
    return [cut.tensors for cut in find_cuts(model, feed, options=ONE_THREAD)]


def run_split(blocks, i, j, tensors):
    for start, stop in pairwise((0, i, j, blocks.count)):
        tensors = blocks.run(start, stop, tensors)


def use_bare(path):
    session = bare_session(path)
    feed = example_feed(session)
    for _ in range(10):
        session.run(None, feed)
        yield


def use_all_splits(path):
    """All three tiers in one process, with the whole model beside them. Every tenth split gets fused."""
    whole, model = open_session(path, ONE_THREAD), Model(path)
    feed = example_feed(whole)
    blocks = Blocks(model, cut_names(model, feed), ONE_THREAD, whole)
    for number, (i, j) in enumerate(combinations_with_replacement(range(blocks.count + 1), 2)):
        for start, stop in pairwise((0, i, j, blocks.count)) if number % 10 == 0 else ():
            blocks.fuse(start, stop)
        run_split(blocks, i, j, feed)
        yield


def print_memory_mb(use):
    """The most that is resident between frames, above what the imports take."""
    process = psutil.Process()
    before = process.memory_info().rss
    print((max(process.memory_info().rss for _ in globals()[use](resnet18())) - before) / 1e6)


def memory():
    command = [sys.executable, "-m", "benchmarks.cuts"]
    ours, bare = (float(subprocess.check_output([*command, use])) for use in ("use_all_splits", "use_bare"))
    yield Row(
        "ResNet-18, memory with all 105 splits in use", ours, "MB", "bare session", bare, target="under 3x"
    )


def overhead(path, model, cuts, feed):
    bare, blocks = bare_session(path), Blocks(model, cuts, ONE_THREAD)
    i, j = 6, 9
    for start, stop in pairwise((0, i, j, blocks.count)):
        blocks.fuse(start, stop)
    whole, three, chained = median_ms(
        lambda: bare.run(None, feed),
        lambda: run_split(blocks, i, j, feed),
        lambda: blocks.run_chained(0, blocks.count, feed),
        rounds=80,
        warm_up=3,
    )
    yield Row("ResNet-18 in three fused parts", three, "ms", "bare session", whole, target="within 2%")
    yield Row("ResNet-18 in 13 chained blocks", chained, "ms", "bare session", whole)


def ready_for_any_split(path, cuts):
    def by_extractor(ranges):
        extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(onnx.load(path)))
        for start, stop in ranges:
            bare_session(extractor.extract_model(list(start), list(stop)).SerializeToString())

    ours, theirs = median_ms(
        lambda: Blocks(Model(path), cuts, ONE_THREAD), lambda: by_extractor(pairwise(cuts)), rounds=5
    )
    yield Row("ResNet-18, from its file to 13 loaded blocks", ours, "ms", "onnx.utils.Extractor", theirs)


def large_graphs():
    for nodes in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            path, feeds = random_graph(Path(folder), nodes=nodes)
            model = Model(path)
            took_ms = elapsed_ms(lambda: find_cuts(Model(path), feeds[0], options=ONE_THREAD))  # noqa: B023
            load_ms = elapsed_ms(lambda: bare_session(path))  # noqa: B023
            what = f"Finding cuts, random graph of {len(model.flow.nodes):,} nodes"
            yield Row(what, took_ms, "ms", "loading a bare session", load_ms, target="about linear")


def measure():
    path = resnet18()
    model, feed = Model(path), example_feed(bare_session(path))
    cuts = cut_names(model, feed)
    yield from memory()
    yield from overhead(path, model, cuts, feed)
    yield from ready_for_any_split(path, cuts)
    yield from large_graphs()


if __name__ == "__main__":
    print_memory_mb(sys.argv[1])

"""Every split gives what ONNX Runtime gives for the unsplit file."""

from itertools import combinations_with_replacement

import onnxruntime
import pytest

from tests import models
from tiercut.model import Blocks, Model, find_cuts
from tiercut.model.runtime import RuntimeOptions

ONE_THREAD = RuntimeOptions(threads=1)


def unsplit(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def check_splits(case, all_fused=True, **how):
    """A chain of all blocks is what every split runs at first. Later, its three parts are fused."""
    model, bare = Model(case.path), unsplit(case.path)
    cuts = find_cuts(model, case.feeds[0], options=ONE_THREAD, **how)
    blocks, n = Blocks(model, [cut.tensors for cut in cuts], ONE_THREAD), len(cuts) - 1
    expected = [bare.run(None, feed) for feed in case.feeds]
    for feed, wanted in zip(case.feeds, expected, strict=True):
        models.assert_same(blocks.run_chained(0, n, feed).values(), wanted)
    for i, j in combinations_with_replacement(range(n + 1), 2) if all_fused else [(n // 3, 2 * n // 3)]:
        results = case.feeds
        for start, stop in ((0, i), (i, j), (j, n)):
            blocks.fuse(start, stop)
            results = [blocks.run(start, stop, tensors) for tensors in results]
        for result, wanted in zip(results, expected, strict=True):
            models.assert_same([result[name] for name in model.output_names], wanted)
    blocks.close()
    return cuts


@pytest.mark.parametrize("name", models.CASES)
def test_awkward_models(name, tmp_path):
    cuts = check_splits(models.CASES[name](tmp_path), count=6)
    assert len(cuts) == 2 if name == "no_inner_cut" else len(cuts) >= 4


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed, tmp_path):
    cuts = check_splits(models.random_graph(tmp_path, seed, nodes=40), all_fused=seed < 2)
    assert len({frozenset(cut.tensors) for cut in cuts}) == len(cuts) > 2


@pytest.mark.parametrize("dynamic", [False, True])
def test_yolo(shared, dynamic):
    assert len(check_splits(models.yolo(shared, dynamic), all_fused=False)) == 14


def test_quantised_yolo_is_cut_where_several_tensors_cross(shared, tmp_path):
    cuts = check_splits(
        models.quantised(tmp_path, source=models.yolo(shared, True)), all_fused=False, count=4
    )
    assert max(len(cut.tensors) for cut in cuts) > 1


@pytest.mark.parametrize("build", [models.ocr_detector, models.ocr_recogniser])
def test_rapidocr(build):
    assert len(check_splits(build(), all_fused=False)) == 14


@pytest.mark.parametrize(("activations", "form"), [("QUInt8", "QDQ"), ("QUInt8", "QOperator")])
def test_other_quantised_forms(tmp_path, activations, form):
    assert len(check_splits(models.quantised(tmp_path, activations, form))) >= 6


def test_a_float16_cut_that_would_change_the_answer_is_left_out(tmp_path):
    """The first Cast and those after the pooling round in a split model, and on a CPU not in the whole."""
    assert len(check_splits(models.half_precision(tmp_path), all_fused=False, rule="single-tensor")) >= 6

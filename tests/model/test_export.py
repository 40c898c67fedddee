"""The commands. Exported files are run as a client would run them: from the manifest, without tiercut."""

import hashlib
import json
from pathlib import Path

import onnx
import pytest

from tests import models
from tests.model.test_same_answers import unsplit
from tiercut.model import Manifest


def run_export(folder, feed):
    manifest, tensors = json.loads((folder / "manifest.json").read_text()), dict(feed)
    for part in manifest["files"]:
        path = folder / part["file"]
        assert hashlib.sha256(path.read_bytes()).hexdigest() == part["sha256"]
        onnx.checker.check_model(path)
        outputs = unsplit(path).run(part["outputs"], {name: tensors[name] for name in part["inputs"]})
        tensors.update(zip(part["outputs"], outputs, strict=True))
        cut = manifest["cuts"][part["stop_cut"]]["tensors"]
        assert all(tensors[each["name"]].dtype == each["type"] for each in cut)
        tensors = {each["name"]: tensors[each["name"]] for each in cut}
    return tensors.values()


@pytest.mark.parametrize("name", models.CASES)
def test_exported_blocks_give_the_models_answers(name, tmp_path, cli):
    path, feeds = models.CASES[name](tmp_path)
    assert cli("export", path, "-o", tmp_path / "out", "--count", 4, "--threads", 1).status == 0
    for feed in feeds:
        models.assert_same(run_export(tmp_path / "out", feed), unsplit(path).run(None, feed))


@pytest.mark.parametrize(
    ("split", "tiers"), [("1,3", ["device", "edge", "cloud"]), ("2,2", ["device", "cloud"])]
)
def test_a_split_gives_a_file_for_each_tier_that_works(tmp_path, cli, split, tiers):
    path, feeds = models.classifier(tmp_path)
    manifest = json.loads(cli("export", path, "-o", tmp_path / "out", "--split", split, "--json").out)
    assert [(each["tier"], each["file"]) for each in manifest["files"]] == [(t, f"{t}.onnx") for t in tiers]
    models.assert_same(run_export(tmp_path / "out", feeds[0]), unsplit(path).run(None, feeds[0]))


def test_a_manifest_of_format_1_still_opens():
    manifest = Manifest.load(Path(__file__).with_name("manifest-1.json"))
    assert [each.tier for each in manifest.files] == ["device", "edge"]
    assert manifest.cuts[0].tensors[0].shape == [None, 3, None, None]


def test_cuts_lists_sizes_for_the_given_shape(tmp_path, cli):
    path = models.changing_shapes(tmp_path).path
    lines = cli("cuts", path, "--shape", "2x3x10x10", "--json").out.splitlines()
    assert json.loads(lines[0]) == {"cut": 0, "tensors": ["image"], "bytes": 2400, "mflop_before": 0}
    assumed = cli("cuts", path)
    assert "Assuming --shape image=1x3x224x224" in assumed.err
    assert "602,112" in assumed.out


def test_a_size_that_the_model_cannot_take_points_to_the_option(shared, cli):
    result = cli("cuts", models.yolo(shared, dynamic=True).path, "--shape", "1x3x100x100")
    assert result.status == 2
    assert "try another size with --shape" in result.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cuts", "--shape", "1x3x0x8"], "above zero"),
        (["cuts", "--shape", "photo=1x3x32x32"], "no input 'photo'"),
        (["cuts", "--rule", "best"], "single-tensor"),
        (["cuts", "--provider", "Quantum"], "CPUExecutionProvider"),
        (["export", "--split", "3"], "two numbers"),
        (["export", "--split", "3,1"], "I <= J"),
        (["export", "-o", "."], "not empty"),
    ],
)
def test_bad_options_get_a_message_and_write_nothing(tmp_path, cli, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    result = cli(*arguments, models.classifier(tmp_path).path)
    assert (result.status, result.out) == (2, "")
    assert words in result.err
    assert [each.name for each in tmp_path.iterdir()] == ["model.onnx"]

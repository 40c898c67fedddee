import itertools
import sys

import pytest

import tiercut
from tests.models import classifier
from tiercut.pipeline.loading import load_pipeline

APP = '''
from pathlib import Path
import tiercut
from neighbour_of_app import sharpen

HERE = Path(__file__).parent
LIMITS = {"low": 1}
LIMITS["high"] = 9
UNUSED = 1
pipeline = tiercut.Pipeline()

def clip(value):
    return min(value, LIMITS["high"])

@pipeline.task(pin="device")
def small(photo):
    """Makes it small."""
    return clip(sharpen(photo))  # a comment

def scaler(gain, folder):
    return lambda small: (gain * small, folder, f"{HERE}{gain:>3}")

pipeline.task(scaler(3, str(HERE)), name="scaled")

if __name__ == "__main__":
    LIMITS = None
'''
NEIGHBOUR = "EDGE = 2\ndef sharpen(x):\n    return x * EDGE\ndef other():\n    return 5\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """The app with one replacement, each time from another folder."""
    folders = itertools.count()

    def load(old="", new=""):
        assert old in APP + NEIGHBOUR
        (folder := tmp_path / str(next(folders))).mkdir()
        (folder / "app.py").write_text(APP.replace(old, new))
        (folder / "neighbour_of_app.py").write_text(NEIGHBOUR.replace(old, new))
        monkeypatch.syspath_prepend(folder)
        sys.modules.pop("neighbour_of_app", None)
        pipeline = load_pipeline(f"{folder}/app.py:pipeline")
        return pipeline, pipeline.definition.hash

    return load


@pytest.mark.parametrize(
    "change",
    [
        ("", ""),
        ("# a comment", "# another\n\n"),
        ("Makes it small.", "Shrinks it."),
        ("UNUSED = 1", "UNUSED = 2"),
        ("LIMITS = None", "print(1)"),
        ('"high"', "'high'"),
        ("\n", "\r\n"),
        ("return 5", "return 6"),
    ],
)
def test_the_hash_ignores_what_changes_no_result(load, change):
    assert load(*change)[1] == load()[1]


@pytest.mark.parametrize(
    "change",
    [
        ('name="scaled"', 'name="scaled2"'),
        ('name="scaled"', 'name="scaled", inputs={"small": "photo"}'),
        ('(pin="device")', ""),
        ("gain * small", "gain + small"),
        ("scaler(3", "scaler(4"),
        ("min(", "max("),
        ("= 9", "= 8"),
        ("UNUSED = 1", "LIMITS.update(high=3)"),
        ("x * EDGE", "x + EDGE"),
        ("EDGE = 2", "EDGE = 3"),
    ],
)
def test_the_hash_covers_names_wiring_pins_and_code(load, change):
    assert load(*change)[1] != load()[1]


def test_the_hash_is_the_same_in_every_release_and_python(load):
    assert load()[1][:16] == "93c465207813912b"


def test_the_hash_covers_a_model_s_weights_but_not_its_path(tmp_path):
    def hash_of(seed, name):
        pipeline = tiercut.Pipeline()
        pipeline.model("logits", classifier(tmp_path, seed, name=name).path)
        return pipeline.definition.hash

    assert hash_of(0, "a.onnx") == hash_of(0, "b.onnx") != hash_of(1, "a.onnx")


def test_code_without_source_is_told_apart():
    def hash_of(source):
        pipeline = tiercut.Pipeline()
        pipeline.task(eval(source), name="a")
        return pipeline.definition.hash

    assert hash_of("lambda x: x + 1") == hash_of("lambda x: x + 1") != hash_of("lambda x: x + 2")


def test_two_sides_with_different_definitions_refuse_each_other(load):
    (ours, _), (theirs, _) = load(), load("gain * small", "-small")
    with tiercut.serve(theirs, listen="127.0.0.1:0") as worker:
        with pytest.raises(tiercut.WorkerError, match="another model or pipeline"):
            ours.session(worker.address, samples=[{"photo": 1}])
        with ours.session(worker.address) as session:
            with pytest.raises(tiercut.WorkerError, match="another model or pipeline"):
                session.run(None, {"photo": 1}, on_edge=["scaled"])
            assert session.run(None, {"photo": 1})[0][0] == 6
            assert session.last.reason == "the edge has another pipeline or key"


def test_frames_do_not_change_the_hash():
    def make():
        pipeline, seen = tiercut.Pipeline(), []
        pipeline.task(lambda x: seen.append(x), name="note", pin="device")
        return pipeline

    used = make()
    used.session().run(None, {"x": 1})
    assert used.definition.hash == make().definition.hash

from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from tests import models
from tiercut import InputError
from tiercut.live.feeds import FileFeeds, save_outputs
from tiercut.live.images import ImageReader


def reader(shape, normalize, kind="float", bgr=False):
    return ImageReader(SimpleNamespace(name="x", type=f"tensor({kind})", shape=shape), normalize, bgr, None)


@pytest.fixture
def orange(tmp_path):
    Image.new("RGB", (6, 4), (255, 102, 0)).save(tmp_path / "orange.PNG")
    return tmp_path / "orange.PNG"


@pytest.mark.parametrize(
    ("normalize", "bgr", "pixel"),
    [
        ("unit", False, [1, 0.4, 0]),
        ("signed", False, [1, -0.2, -1]),
        ("none", True, [0, 102, 255]),
        ("ImageNet", False, [2.2489, -0.25, -1.8044]),
        ("0.5,0.4,0/0.25,1,1", False, [2, 0, 0]),
    ],
)
def test_a_photo_is_normalised_as_named(orange, normalize, bgr, pixel):
    image = reader([1, 3, 8, 5], normalize, bgr=bgr).read(orange)
    assert (image.shape, image.dtype) == ((1, 3, 8, 5), np.float32)
    assert image[0, :, 2, 2] == pytest.approx(pixel, abs=1e-4)


def test_the_layout_follows_the_input(orange):
    assert reader(["n", 8, 5, 3], "none", "uint8").read(orange)[0, 7, 4].tolist() == [255, 102, 0]
    assert reader([1, 3, "h", "w"], "unit").read(orange).shape == (1, 3, 4, 6)
    assert reader([1, 2, 2], "unit").read(orange).shape == (1, 2, 2)


def test_a_rotated_photo_is_set_upright_and_a_deep_one_is_scaled(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (6, 4)).save(tmp_path / "turned.jpg", exif=exif)
    Image.fromarray(np.full((2, 2), 128 * 257, np.uint16)).save(tmp_path / "deep.png")
    read = reader([1, 3, "h", "w"], "none").read
    assert read(tmp_path / "turned.jpg").shape == (1, 3, 6, 4)
    assert (read(tmp_path / "deep.png") == 128).all()
    (tmp_path / "deep.pgm").write_bytes(b"P5 2 1 65535 " + bytes([61, 0, 61, 255]))
    assert (read(tmp_path / "deep.pgm") == 61).all()


def test_pixels_of_no_known_range_are_refused(tmp_path):
    Image.fromarray(np.full((2, 2), 0.5, np.float32)).save(tmp_path / "float.tif")
    with pytest.raises(InputError, match=r"float\.tif has 32-bit pixels"):
        reader([1, 3, "h", "w"], "unit").read(tmp_path / "float.tif")


@pytest.mark.parametrize(
    ("shape", "normalize", "kind", "words"),
    [
        ([1, 3, 8, 8], None, "float", "--normalize: imagenet"),
        ([1, 3, 8, 8], "yolo", "float", "use imagenet"),
        ([1, 3, 8, 8], "127/127", "float", "from 0 to 1"),
        ([1, 1, 8, 8], "imagenet", "float", "1 channels"),
        ([1, 3, 8, 8], "unit", "uint8", "only --normalize none"),
        ([1, 16], "unit", "float", "does not take one image"),
    ],
)
def test_normalisation_is_never_guessed(shape, normalize, kind, words):
    with pytest.raises(InputError, match=words):
        reader(shape, normalize, kind)


def test_a_folder_gives_its_inputs_in_order_and_names_a_bad_one(tmp_path, orange, caplog):
    caplog.set_level("INFO", "tiercut")
    path, (feed, *_) = models.classifier(tmp_path)
    np.save(tmp_path / "a2.npy", feed["image"])
    np.savez(tmp_path / "a10.npz", **feed)
    np.save(tmp_path / "x.npy", np.zeros(3, np.float32))
    np.save(tmp_path / "y.npy", np.array([{}]))
    (tmp_path / "z.jpg").write_text("no image")
    (tmp_path / "IMG_1.HEIC").touch()
    (tmp_path / "._a.npy").write_text("what macOS leaves")
    feeds = FileFeeds(onnxruntime.InferenceSession(path), [tmp_path], "unit")
    assert [each.name for each in feeds.paths] == [
        "a2.npy",
        "a10.npz",
        orange.name,
        "x.npy",
        "y.npy",
        "z.jpg",
    ]
    assert "such as IMG_1.HEIC" in caplog.text
    assert (feeds[0]["image"] == feeds[1]["image"]).all()
    for index, words in ((3, r"x\.npy: .*shape"), (4, r"y\.npy .*plain NumPy"), (5, r"z\.jpg .*as an image")):
        with pytest.raises(InputError, match=words):
            feeds[index]


def test_outputs_keep_their_names(tmp_path):
    save_outputs(tmp_path / "out.npz", {"file": np.arange(3), "/head/Conv:0": np.array(["é"], object)})
    with np.load(tmp_path / "out.npz") as saved:
        assert {name: array.tolist() for name, array in saved.items()} == {
            "file": [0, 1, 2],
            "/head/Conv:0": ["é"],
        }

import sys

import numpy as np
import pytest
from PIL import Image, ImageOps
from skimage import data

from tests.model.test_same_answers import check_splits, unsplit
from tests.models import Case
from tiercut.demo.resnet import class_names, resnet18
from tiercut.errors import TiercutError


@pytest.fixture(scope="module")
def resnet(need):
    try:
        return resnet18()
    except TiercutError as error:
        need(False, f"the Hugging Face hub: {error}")


def feed_of(photo):
    pixels = np.asarray(ImageOps.fit(Image.fromarray(photo), (224, 224))) / 255
    normalised = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"image": normalised.transpose(2, 0, 1)[None].astype(np.float32)}


def test_it_recognises_a_cat_and_a_coffee(resnet):
    session, names = unsplit(resnet), class_names()
    cat, coffee = (
        names[session.run(None, feed_of(photo))[0].argmax()] for photo in (data.chelsea(), data.coffee())
    )
    assert cat in ("tabby", "tiger cat", "Egyptian cat")
    assert coffee in ("espresso", "cup")


def test_its_splits_give_the_same_answers(resnet):
    cuts = check_splits(Case(resnet, [feed_of(data.chelsea())]), all_fused=False)
    assert cuts[-1].mflop_before == pytest.approx(2 * 1820, rel=0.01)  # the model card's 1.8 GMACs
    assert {f"layer{layer}.0" for layer in (1, 2, 3, 4)} <= {
        cut.tensors[0] for cut in cuts if len(cut.tensors) == 1
    }


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(TiercutError, match=r"pip install 'tiercut\[demo\]'"):
        class_names()


def test_without_the_hub_it_says_so(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(TiercutError, match="a model of your own"):
        class_names()

"""Every split of the real models through two workers, against the unsplit model."""

from itertools import combinations_with_replacement

import numpy as np

import tiercut
from benchmarks.harness import SHARED, bare_session
from benchmarks.live import UNSLOWED, on_split, photos, session_on
from tests import models
from tiercut.demo.resnet import resnet18


def errors(path, feeds):
    bare = bare_session(path)
    with (
        tiercut.Testbed(path, edge_link="loopback", cloud_link="loopback", rtt_ms=0, **UNSLOWED) as testbed,
        session_on(path, testbed, feeds) as session,
    ):
        expected = [bare.run(None, feed) for feed in feeds]
        for number, split in enumerate(combinations_with_replacement(range(len(session.cuts)), 2)):
            outputs, wanted = (
                on_split(session, split)(feeds[number % len(feeds)]),
                expected[number % len(feeds)],
            )
            yield max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(outputs, wanted, strict=True))


if __name__ == "__main__":
    resnet = models.Case(resnet18(), photos(resnet18()))
    for case in (
        resnet,
        models.yolo(SHARED),
        models.yolo(SHARED, True),
        models.ocr_detector(),
        models.ocr_recogniser(),
    ):
        found = list(errors(*case))
        print(f"{case.path.name}: {len(found)} splits, none rescued, largest relative error {max(found):.1e}")

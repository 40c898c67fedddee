"""ResNet-18 with a tolerance: calibrated on half of the photos, and judged live on the other half."""

import numpy as np
from PIL import Image

import tiercut
from benchmarks.harness import SHARED, Row, bare_session
from tiercut.demo.resnet import resnet18
from tiercut.profiles.actions import list_actions

TOLERANCE = 0.05
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
CROPS = ((0, 0, 1, 1), (0, 0, 0.7, 0.7), (0.3, 0.3, 1, 1), (0.3, 0, 1, 0.7), (0, 0.3, 0.7, 1))  # as shares


def view(path, crop):
    photo = Image.open(path).convert("RGB")
    pixels = np.asarray(photo.resize((224, 224), box=tuple(np.multiply(crop, photo.size * 2))))
    return {"image": np.ascontiguousarray(((pixels / np.float32(255) - MEAN) / STD).transpose(2, 0, 1)[None])}


class Told:
    """A policy that takes the row that it is given."""

    row = 0

    def choose(self, situation):
        return self.row


def smallest_rows(profile):
    """At each inner cut, the admitted action that sends the fewest bytes, and the lossless one."""
    actions = list_actions(profile, cloud=False)
    for cut in range(1, len(profile.blocks)):
        (rows,) = np.nonzero(actions.device_cut == cut)
        yield int(rows[actions.edge_link_bits[rows].argmin()]), int(rows[0])


def measure():
    photos = sorted((SHARED / "data" / "photos" / "coco-cc-by").glob("*.jpg"))
    samples = [view(photo, CROPS[0]) for photo in photos[::2]]
    unseen = [view(photo, crop) for photo in photos[1::2] for crop in CROPS]
    unseen += [{"image": feed["image"][..., ::-1].copy()} for feed in unseen]  # and in a mirror
    exact = bare_session(resnet18())
    best = [exact.run(None, feed)[0].argmax() for feed in unseen]
    policy, ratios, agreements = Told(), [], []
    with (
        tiercut.Testbed(
            resnet18(), edge_link="1000Mbps", cloud_link=None, slowdown=(1, 1, 1), threads=1
        ) as testbed,
        tiercut.Session(
            resnet18(), edge=testbed.edge, samples=samples, tolerance=TOLERANCE, policy=policy, threads=1
        ) as session,
    ):
        testbed.set_link("edge", "100Mbps")  # slow enough for the wire to pack tightly
        for lossy_row, lossless_row in smallest_rows(session.profile):
            policy.row, same, sent_bytes = lossy_row, [], []
            for feed, expected in zip(unseen, best, strict=True):
                same.append(session.run(None, feed)[0].argmax() == expected)
                sent_bytes.append(session.last.sent_bytes)
                assert not session.last.rescued
            policy.row = lossless_row
            lossless_bytes = [session.run(None, feed) and session.last.sent_bytes for feed in unseen[::10]]
            ratios.append(np.sum(lossless_bytes) / np.sum(sent_bytes[::10]))
            agreements.append(100 * np.mean(same))
    what = f"ResNet-18, tolerance {TOLERANCE}, {len(unseen)} unseen views, {len(ratios)} inner cuts"
    yield Row(f"{what}: fewer bytes than lossless, worst cut", min(ratios), "x", target=">= 3x")
    yield Row(f"{what}: fewer bytes than lossless, median cut", np.median(ratios), "x", target=">= 3x")
    yield Row(f"{what}: same top-1, worst cut", min(agreements), "%", target=">= 98%")

"""Whether a detector still finds the same objects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiercut.errors import InputError
from tiercut.wire.reader import Array

MIN_IOU = 0.5
CONFIDENT = 0.25


class _Boxes(NamedTuple):
    corners: Array  # x1, y1, x2, y2
    scores: Array
    classes: Array
    images: Array  # the place in the batch


def box_disagreement(exact: Sequence[Array], approximate: Sequence[Array]) -> float:
    """The share of both sides' confident boxes that have no partner of the same class at an IoU of 0.5.

    A partner need not be confident, so that a score which slips across the threshold is no disagreement.
    """
    first, second = _read_boxes(exact), _read_boxes(approximate)
    confident = np.count_nonzero(first.scores >= CONFIDENT) + np.count_nonzero(second.scores >= CONFIDENT)
    return float((_unmatched(first, second) + _unmatched(second, first)) / confident) if confident else 0.0


def _read_boxes(outputs: Sequence[Array]) -> _Boxes:
    for output in outputs:
        if output.ndim in (2, 3) and output.shape[-1] == 6:
            return _flattened(output[..., :4], output[..., 4], output[..., 5])
    for output in outputs:
        if output.ndim in (2, 3) and output.shape[-1] == 4:
            return _from_separate_outputs(output, outputs)
    raise InputError(
        "The measure boxes needs a detector that ends in non-maximum suppression: an output with rows of "
        "x1, y1, x2, y2, score, class, or separate outputs of corners, scores and classes."
    )


def _from_separate_outputs(corners: Array, outputs: Sequence[Array]) -> _Boxes:
    """Of the outputs with one value a box, classes are the one in whole numbers."""
    scores, classes = np.ones(corners.shape[:-1]), np.zeros(corners.shape[:-1])
    for output in outputs:
        if output.shape == corners.shape[:-1]:
            is_whole = output.dtype.kind != "f" or np.array_equal(output, np.rint(output))
            scores, classes = (scores, output) if is_whole else (output, classes)
    return _flattened(corners, scores, classes)


def _flattened(corners: Array, scores: Array, classes: Array) -> _Boxes:
    has_area = (corners[..., 2] != corners[..., 0]) & (corners[..., 3] != corners[..., 1])
    found = (scores > 0) & has_area  # the others are padding
    images = np.nonzero(np.atleast_2d(found))[0]
    return _Boxes(corners[found].astype(np.float64), scores[found], classes[found], images)


def _unmatched(boxes: _Boxes, others: _Boxes) -> int:
    """Pair boxes off, the most confident first, and count the confident ones that are left."""
    free = np.ones(len(others.scores), bool)
    unmatched = 0
    for box in np.argsort(-boxes.scores)[: np.count_nonzero(boxes.scores >= CONFIDENT)]:
        eligible = free & (others.classes == boxes.classes[box]) & (others.images == boxes.images[box])
        overlaps = np.where(eligible, _iou(boxes.corners[box], others.corners), 0)
        if overlaps.max(initial=0) >= MIN_IOU:
            free[overlaps.argmax()] = False
        else:
            unmatched += 1
    return unmatched


def _iou(box: Array, others: Array) -> Array:
    low, high = np.minimum(box[:2], box[2:]), np.maximum(box[:2], box[2:])
    lows, highs = np.minimum(others[:, :2], others[:, 2:]), np.maximum(others[:, :2], others[:, 2:])
    shared = np.clip(np.minimum(high, highs) - np.maximum(low, lows), 0, None).prod(axis=1)
    return np.asarray(shared / ((high - low).prod() + (highs - lows).prod(axis=1) - shared))

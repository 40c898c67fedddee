import math

import numpy as np
import pytest

from tiercut.errors import InputError
from tiercut.wire import MEASURES, box_disagreement, relative_error, top1_disagreement

CAT, DOG = [0, 0, 10, 10, 0.9, 1], [20, 20, 30, 40, 0.8, 2]


@pytest.mark.parametrize(
    ("exact", "approximate", "error"),
    [
        ([[1.0, -4.0], [100.0]], [[1.5, -4.0], [101.0]], 0.125),
        ([[np.nan, np.inf, 2.0]], [[np.nan, np.inf, 1.0]], 0.5),
        ([[1.0]], [[np.nan]], math.inf),
        ([[0.0]], [[0.0]], 0),
        ([[0.0]], [[0.1]], math.inf),
        ([[1.0]], [[1.0, 1.0]], math.inf),
        ([[]], [[]], 0),
        ([np.uint8([10])], [np.uint8([11])], 0.1),
        ([2.0], [3.0], 0.5),
        ([[True, False]], [[True, True]], 1),
        ([["cat"]], [["cat"]], 0),
        ([["cat"]], [["dog"]], math.inf),
    ],
)
def test_relative_error(exact, approximate, error):
    assert relative_error(list(map(np.array, exact)), list(map(np.array, approximate))) == error


def test_top1_counts_rows_whose_best_class_changed():
    exact = np.array([[1.0, 2, 0], [3, 2, 1], [0, 0, 1], [5, 0, 0]])
    moved = exact + np.array([[0, 0, 0], [0, 1.5, 0], [0.5, 0, 0], [0, 0, 0]])
    assert top1_disagreement([np.arange(4), exact], [np.arange(4), moved]) == 0.25
    assert top1_disagreement([exact[..., None, None]], [moved[..., None, None]]) == 0.25


@pytest.mark.parametrize(
    ("found", "disagreement"),
    [
        ([DOG, CAT], 0),
        ([[0, 0, 10, 5.1, 0.9, 1], DOG], 0),
        ([[0, 0, 10, 4.9, 0.9, 1], DOG], 2 / 4),
        ([[0, 0, 10, 10, 0.9, 3], DOG], 2 / 4),
        ([[0, 0, 10, 10, 0.2, 1], DOG, [50, 50, 60, 60, 0.1, 1], [0] * 6], 0),
        ([CAT], 1 / 3),
        ([CAT, CAT, DOG], 1 / 5),
        ([], 1),
    ],
)
def test_boxes_pair_off_by_overlap_and_class(found, disagreement):
    exact, approximate = np.array([CAT, DOG]), np.array(found).reshape(-1, 6)
    assert box_disagreement([exact], [approximate]) == disagreement
    apart = [[rows[:, 5].astype(int), rows[:, :4], rows[:, 4]] for rows in (exact, approximate)]
    assert box_disagreement(*apart) == disagreement


def test_boxes_do_not_pair_across_a_batch():
    assert box_disagreement([np.array([[CAT], [DOG]])], [np.array([[DOG], [CAT]])]) == 1
    assert box_disagreement([np.zeros((0, 6))], [np.zeros((0, 6))]) == 0


@pytest.mark.parametrize("measure", [top1_disagreement, box_disagreement])
def test_a_measure_refuses_outputs_that_it_cannot_judge(measure):
    with pytest.raises(InputError, match="needs"):
        measure([np.zeros((5, 1))], [np.ones((5, 1))])


def test_samples_combine_by_worst_case_or_mean():
    combined = {name: measure.combine([0, 0, 0, 1]) for name, measure in MEASURES.items()}
    assert combined == {"relative": 1, "top1": 0.25, "boxes": 0.25}

import math

import numpy as np
import pytest

from tiercut.intervals import mean_interval


def test_a_large_sample_gives_the_textbook_interval():
    values = np.random.default_rng(1).normal(10, 2, 400)
    mean, low, high = mean_interval(values)
    half = 1.96 * values.std(ddof=1) / 20
    assert (mean - low, high - mean) == pytest.approx((half, half), rel=0.1)


def test_a_few_runs_cover_the_true_mean_as_often_as_promised():
    intervals = [mean_interval(values) for values in np.random.default_rng(2).normal(0, 1, (400, 4))]
    assert 0.92 <= np.mean([each.low < 0 < each.high for each in intervals]) <= 0.98


def test_one_value_has_no_interval():
    assert mean_interval([3]).mean == 3
    assert math.isnan(mean_interval([3]).low)

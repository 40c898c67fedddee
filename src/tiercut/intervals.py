"""Means with 95% intervals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 2000
_NORMAL_975 = 1.96
_STUDENT_975 = (12.706, 4.303, 3.182, 2.776)  # by degrees of freedom, from 1


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def mean_interval(values: ArrayLike) -> Interval:
    """The bootstrap interval of a mean of independent values. One value has no interval: NaN."""
    sample = np.asarray(values, dtype=float)
    mean, count = float(sample.mean()), len(sample)
    if count < 2:
        return Interval(mean, np.nan, np.nan)
    rng = np.random.default_rng(0)
    means = np.concatenate([rng.choice(sample, (RESAMPLES // 50, count)).mean(axis=1) for _ in range(50)])
    # Resampling a few values gives too narrow an interval, by the ratio of Student's to the normal one.
    widening = _student_975(count - 1) / _NORMAL_975 * (count / (count - 1)) ** 0.5
    low, high = mean + widening * (np.percentile(means, [2.5, 97.5]) - mean)
    return Interval(mean, float(low), float(high))


def _student_975(freedom: int) -> float:
    if freedom <= len(_STUDENT_975):
        return _STUDENT_975[freedom - 1]
    return _NORMAL_975 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3  # Fisher's expansion

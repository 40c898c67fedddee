"""What a reading says of the rate that a transfer will get. It is learned, as readings are noisy and biased.

The last frame's rate, a probe and the start of a transfer are all such cues. Each sharpens the belief
held before it by a mixture of four forecasts, weighted by how well they have done (online EM).
"""

import numpy as np

from tiercut.policies.adaptive.rates import BINS, bin_at, fade_in
from tiercut.policies.adaptive.records import Floats, Record, part, record_type

# The forecasts: Bayes' rule with a bell-shaped error; the belief as it was; the errors seen so far; and
# the rates that have followed readings like this one.
BAYES, UNMOVED, ERRORS, LIKE_THIS = range(4)
FORECASTS = 4
FIRST_WEIGHTS = (0.8, 0.04, 0.12, 0.04)
LEAST_WEIGHT = 0.003
# Which forecast is best depends on whether the reading is silence, or lower or higher than expected.
SILENT, LOWER, EXPECTED, HIGHER = range(4)
MOODS = 4
BINS_ALIKE = 4
FIRST_SIGMA, LEAST_SIGMA = 3.0, 0.3  # in bins
# Each table averages over about so many of its latest outcomes.
BIAS_MEMORY, WEIGHT_MEMORY, TABLE_MEMORY = 50, 200, 400
PRIOR_COUNT = 4.0  # what is assumed at the start counts as so many outcomes
NO_OUTCOME = -1.0

CUE = record_type(
    "count",
    "bias",
    "sigma",
    mood_counts=(MOODS,),
    weights=(MOODS, FORECASTS),
    errors=(2 * BINS - 1,),  # by outcome - reading + BINS - 1
    like_counts=(BINS // BINS_ALIKE,),
    like=(BINS // BINS_ALIKE, BINS),
)


def start_cue(cue: Record) -> None:
    cue.sigma = FIRST_SIGMA
    cue.weights[:] = FIRST_WEIGHTS
    errors = np.exp(-abs(np.arange(2 * BINS - 1) - (BINS - 1)) / (1.5 * FIRST_SIGMA))
    cue.errors[:] = errors / errors.sum()


@part
def sharpen(cue: Record, reading: float, belief: Floats, forecasts: Floats, outcome: float) -> None:
    """Update `belief` by a reading. Given the outcome that followed, the cue then learns from it."""
    mood = _mood(cue, reading, belief)
    _by_bayes(cue, reading, belief, forecasts[BAYES])
    _by_errors(cue, int(reading + 0.5), forecasts[ERRORS])
    row, weights = int(reading) // BINS_ALIKE, cue.weights[mood]
    like, trust = cue.like[row], cue.like_counts[row] / (cue.like_counts[row] + PRIOR_COUNT)
    for k in range(BINS):
        forecasts[UNMOVED, k] = belief[k]
        forecasts[LIKE_THIS, k] = trust * like[k] + (1 - trust) * forecasts[BAYES, k]
        belief[k] = 0.0
    for forecast in range(FORECASTS):
        for k in range(BINS):
            belief[k] += weights[forecast] * forecasts[forecast, k]
    if outcome >= 0:
        _learn_weights(cue, mood, forecasts, belief, int(outcome + 0.5))
        _learn_tables(cue, reading, outcome)


@part
def _mood(cue: Record, reading: float, belief: Floats) -> int:
    if reading == 0:
        return SILENT
    surprise = (reading - cue.bias - bin_at(belief, 0.5)) / (cue.sigma + 1)
    return LOWER if surprise < -1.5 else HIGHER if surprise > 1.5 else EXPECTED


@part
def _by_bayes(cue: Record, reading: float, belief: Floats, forecast: Floats) -> None:
    middle, width, total = reading - cue.bias, 7 * cue.sigma * cue.sigma, 0.0
    for k in range(BINS):
        root = width / (width + (k - middle) * (k - middle))  # Student's t with 7 degrees of freedom
        forecast[k] = belief[k] * (root * root) * (root * root)
    for k in range(BINS):
        total += forecast[k]
    for k in range(BINS):
        forecast[k] *= 1 / total


@part
def _by_errors(cue: Record, reading: int, forecast: Floats) -> None:
    errors, first = cue.errors, BINS - 1 - reading
    for k in range(BINS):
        forecast[k] = errors[first + k]
    for k in range(first):
        forecast[0] += errors[k]
    for k in range(first + BINS, 2 * BINS - 1):
        forecast[BINS - 1] += errors[k]


@part
def _learn_weights(cue: Record, mood: int, forecasts: Floats, belief: Floats, outcome: int) -> None:
    cue.mood_counts[mood] += cue.mood_counts[mood] < WEIGHT_MEMORY
    weights, gain = cue.weights[mood], 1 / (cue.mood_counts[mood] + PRIOR_COUNT)
    for forecast in range(FORECASTS):
        credit = weights[forecast] * forecasts[forecast, outcome] / belief[outcome]
        weights[forecast] += gain * (
            LEAST_WEIGHT + (1 - FORECASTS * LEAST_WEIGHT) * credit - weights[forecast]
        )


@part
def _learn_tables(cue: Record, reading: float, outcome: float) -> None:
    row, outcome_bin = int(reading) // BINS_ALIKE, int(outcome + 0.5)
    reach = int(abs(reading - cue.bias - outcome) / 4)  # large errors are rare, so each speaks for more
    cue.like_counts[row] += cue.like_counts[row] < TABLE_MEMORY
    fade_in(cue.like[row], outcome_bin, reach, 1 / cue.like_counts[row])
    if reading > 0:
        cue.count += cue.count < TABLE_MEMORY
        fade_in(cue.errors, outcome_bin - int(reading + 0.5) + BINS - 1, reach, 1 / (cue.count + PRIOR_COUNT))
        _learn_bell(cue, reading - outcome)


@part
def _learn_bell(cue: Record, error: float) -> None:
    """Outliers are clipped: the other forecasts see to them."""
    gain = 1 / (cue.count + 1 if cue.count < BIAS_MEMORY else BIAS_MEMORY)
    off, limit = error - cue.bias, 2.5 * cue.sigma
    off = limit if off > limit else -limit if off < -limit else off
    cue.bias += gain * off
    sigma = cue.sigma + gain * (1.25 * abs(off) - cue.sigma)  # a bell's sigma is 1.25 mean deviations
    cue.sigma = sigma if sigma > LEAST_SIGMA else LEAST_SIGMA

"""What a reading says of the rate that a transfer will get. It is learned, as readings are noisy and biased.

The last frame's rate, a probe and the start of a transfer are all such cues. Each sharpens the belief
held before it by a mixture of four forecasts. Their weights and tables are fitted by online EM.
"""

import numpy as np

from tiercut.compiled import outlined
from tiercut.policies.adaptive.rates import BINS, bin_at, fade_in
from tiercut.policies.adaptive.records import Floats, Record, record_type

# The forecasts: Bayes' rule with a bell-shaped error; the belief as it was; the errors seen so far; and
# the rates that have followed readings like this one.
BAYES, UNMOVED, ERRORS, LIKE_THIS = range(4)
FORECASTS = 4
FIRST_WEIGHTS = (0.8, 0.04, 0.12, 0.04)
LEAST_WEIGHT = 0.003
# Which forecast is best depends on whether the reading is silence, or lower or higher than expected.
SILENT, LOWER, EXPECTED, HIGHER = range(4)
MOODS = 4
SURPRISING_SIGMAS = 1.5
BINS_ALIKE = 4
FIRST_SIGMA, LEAST_SIGMA = 3.0, 0.3  # in bins
SIGMA_A_DEVIATION = 1.25  # of a bell curve: its sigma over its mean deviation
# Each table averages over about so many of its latest outcomes.
BIAS_MEMORY, WEIGHT_MEMORY, TABLE_MEMORY = 50, 200, 400
PRIOR_COUNT = 4.0  # what is assumed at the start counts as so many outcomes
MOST_GAIN = 1 / (PRIOR_COUNT + 1)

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
# Chances by bin, and how the last cue arrived at them.
BELIEF = record_type("reading", mood=np.int64, chances=(BINS,), forecasts=(FORECASTS, BINS))


def start_cue(cue: Record) -> None:
    cue.sigma = FIRST_SIGMA
    cue.weights[:] = FIRST_WEIGHTS
    errors = np.exp(-abs(np.arange(2 * BINS - 1) - (BINS - 1)) / (1.5 * FIRST_SIGMA))
    cue.errors[:] = errors / errors.sum()


@outlined
def sharpen(belief: Record, cue: Record, reading: float) -> None:
    """Update a belief by a reading, given as its place on the grid."""
    belief.reading, belief.mood = reading, _mood(cue, reading, belief.chances)
    chances, forecasts, weights = belief.chances, belief.forecasts, cue.weights[belief.mood]
    row, first_error = int(reading) // BINS_ALIKE, BINS - 1 - int(reading + 0.5)
    like, trust = cue.like[row], cue.like_counts[row] / (cue.like_counts[row] + PRIOR_COUNT)
    by_bayes = 1 / _likely(chances, reading - cue.bias, cue.sigma, forecasts[BAYES])
    for k in range(BINS):
        forecasts[BAYES, k] *= by_bayes
        forecasts[UNMOVED, k] = chances[k]
        forecasts[ERRORS, k] = cue.errors[first_error + k]
        forecasts[LIKE_THIS, k] = trust * like[k] + (1 - trust) * forecasts[BAYES, k]
    _pile_up_at_ends(cue.errors, first_error, forecasts[ERRORS])
    for k in range(BINS):
        mixed = weights[BAYES] * forecasts[BAYES, k] + weights[UNMOVED] * forecasts[UNMOVED, k]
        mixed += weights[ERRORS] * forecasts[ERRORS, k] + weights[LIKE_THIS] * forecasts[LIKE_THIS, k]
        chances[k] = mixed


@outlined
def _mood(cue: Record, reading: float, chances: Floats) -> int:
    if reading == 0:
        return SILENT
    surprise = (reading - cue.bias - bin_at(chances, 0.5)) / (cue.sigma + 1)
    return LOWER if surprise < -SURPRISING_SIGMAS else HIGHER if surprise > SURPRISING_SIGMAS else EXPECTED


@outlined
def _likely(chances: Floats, middle: float, sigma: float, joint: Floats) -> float:
    """Each chance times the reading's likelihood, a Student's t with 7 degrees of freedom; and their sum."""
    width, total = 7 * sigma * sigma, 0.0
    for k in range(len(chances)):
        root = width / (width + (k - middle) * (k - middle))
        joint[k] = chances[k] * (root * root) * (root * root)
        total += joint[k]
    return total


@outlined
def _pile_up_at_ends(errors: Floats, first: int, forecast: Floats) -> None:
    """Errors that would lead off the grid count for its first or last bin."""
    below = above = 0.0
    for k in range(first):
        below += errors[k]
    for k in range(first + BINS, len(errors)):
        above += errors[k]
    forecast[0] += below
    forecast[BINS - 1] += above


@outlined
def teach(cue: Record, belief: Record, outcome: float) -> None:
    """Learn from the rate that followed. `belief` is as this cue has just sharpened it."""
    reading, outcome_bin = belief.reading, int(outcome + 0.5)
    row = int(reading) // BINS_ALIKE
    reach = int(abs(reading - cue.bias - outcome) / 4)  # large errors are rare, so each speaks for more
    _learn_weights(cue, belief, outcome_bin)
    cue.like_counts[row] += cue.like_counts[row] < TABLE_MEMORY
    fade_in(cue.like[row], outcome_bin, reach, _gain(belief, LIKE_THIS, outcome_bin, cue.like_counts[row]))
    if reading > 0:
        cue.count += cue.count < TABLE_MEMORY
        gain = _gain(belief, ERRORS, outcome_bin, cue.count + PRIOR_COUNT)
        fade_in(cue.errors, outcome_bin - int(reading + 0.5) + BINS - 1, reach, gain)
        _learn_bell(cue, reading - outcome)


@outlined
def _gain(belief: Record, forecast: int, outcome: int, count: float) -> float:
    """A table learns most from the outcomes that it alone foresaw.

    Were it taught by all alike, a rare drop would be a small part of a table with a small weight.
    """
    if count <= PRIOR_COUNT:
        return 1 / count
    return float(min(belief.forecasts[forecast, outcome] / belief.chances[outcome] / count, MOST_GAIN))


@outlined
def _learn_weights(cue: Record, belief: Record, outcome: int) -> None:
    cue.mood_counts[belief.mood] += cue.mood_counts[belief.mood] < WEIGHT_MEMORY
    weights, gain = cue.weights[belief.mood], 1 / (cue.mood_counts[belief.mood] + PRIOR_COUNT)
    for forecast in range(FORECASTS):
        credit = weights[forecast] * belief.forecasts[forecast, outcome] / belief.chances[outcome]
        deserved = LEAST_WEIGHT + (1 - FORECASTS * LEAST_WEIGHT) * credit
        weights[forecast] += gain * (deserved - weights[forecast])


@outlined
def _learn_bell(cue: Record, error: float) -> None:
    """Outliers are clipped: the other forecasts see to them."""
    gain = 1 / min(cue.count + 0.5, BIAS_MEMORY)
    off = min(max(error - cue.bias, -2.5 * cue.sigma), 2.5 * cue.sigma)
    cue.bias += gain * off
    cue.sigma = max(cue.sigma + gain * (SIGMA_A_DEVIATION * abs(off) - cue.sigma), LEAST_SIGMA)

"""The paper's random applications: most of a model's splits, on tiers that are a little faster or slower."""

from itertools import combinations_with_replacement

import numpy as np

from tiercut.profiles.profile import PerTier, Profile

FEWEST_SPLITS_SHARE = 80 / 104
TIME_SPREAD = 0.2


def random_application(
    profile: Profile, rng: np.random.Generator
) -> tuple[Profile, frozenset[tuple[int, int]]]:
    """A profile with scaled times, and the splits that it allows beside all-local."""
    *offloading, _ = combinations_with_replacement(range(len(profile.cuts)), 2)
    count = rng.integers(round(FEWEST_SPLITS_SHARE * len(offloading)), len(offloading), endpoint=True)
    splits = frozenset(offloading[index] for index in rng.permutation(len(offloading))[:count])
    factors = {tier: rng.uniform(1 - TIME_SPREAD, 1 + TIME_SPREAD) for tier in PerTier.model_fields}
    blocks = tuple(
        block.model_copy(update={"ms": PerTier(**{tier: ms * factors[tier] for tier, ms in block.ms})})
        for block in profile.blocks
    )
    return profile.model_copy(update={"blocks": blocks}), splits

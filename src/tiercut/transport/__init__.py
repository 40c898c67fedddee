"""Moving named tensors between tiers: the worker, the hop to it, keys and the testbed."""

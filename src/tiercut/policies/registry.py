"""Policies by name."""

from collections.abc import Callable
from typing import TypeAlias

from tiercut.files.disk import PathLike
from tiercut.plugins import make
from tiercut.policies.contract import Policy, Recipe
from tiercut.policies.fixed import Fixed, Local
from tiercut.policies.neurosurgeon import LeastEnergy, LeastLatency

PolicyLike: TypeAlias = PathLike | Policy | Recipe

POLICIES: dict[str, Callable[..., Policy | Recipe]] = {
    "local": Local,
    "fixed": Fixed,
    "neurosurgeon-latency": LeastLatency,
    "neurosurgeon-energy": LeastEnergy,
}


def make_policy(policy: PolicyLike) -> Policy | Recipe:
    """A policy object as it is, or what a text such as `fixed:0,5` or `mine.py:Mine` names."""
    return make(str(policy), POLICIES, "policy") if isinstance(policy, PathLike) else policy

"""A profile of round numbers, whose prices can be worked out on paper."""

from tiercut.policies.contract import Setting
from tiercut.policies.goal import make_goal
from tiercut.profiles.actions import list_actions
from tiercut.profiles.profile import Block, CutProfile, Link, Packing, PerTier, Power, Profile

# The rows of its actions.
ALL_CLOUD, EDGE_THEN_CLOUD, ALL_EDGE, DEVICE_THEN_CLOUD, DEVICE_THEN_EDGE, LOCAL = range(6)


def cut(tensor, megabits, **handling):
    size = megabits * 125_000
    return CutProfile(
        tensors=(tensor,), raw_bytes=size, packings={"lossless": Packing(bytes=size, **handling)}
    )


def toy_profile(**changes):
    middle = cut("middle", 2, pack_ms=PerTier(device=4, edge=2), unpack_ms=PerTier(edge=3, cloud=1))
    fields = {
        "name": "toy",
        "cuts": (cut("input", 8), middle, cut("output", 1)),
        "blocks": (
            Block(mflop=1, ms=PerTier(device=100, edge=20, cloud=5)),
            Block(mflop=3, ms=PerTier(device=300, edge=60, cloud=15)),
        ),
        "device_power": Power(compute_watts=5, radio_watts=2),
        "edge_power": Power(compute_watts=10, radio_watts=1),
        "edge_link": Link(rtt_ms=10),
        "cloud_link": Link(rtt_ms=30),
    }
    return Profile(**fields | changes)


def toy_setting(profile=None, deadline_ms=500, cloud=True, **changes):
    profile = profile or toy_profile()
    return Setting(profile, list_actions(profile, cloud), make_goal(deadline_ms), **changes)
